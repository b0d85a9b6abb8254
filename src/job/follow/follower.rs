//! Holds the job's lock, paces the epochs, and decides what a failure means.

use tokio::time::{Instant, sleep_until};

use super::epochs::{Epochs, Turn};
use super::handle::{Reload, Requests};
use super::outage::Outage;
use crate::commit::Driver;
use crate::{Error, ErrorKind, Job, Result, RunOptions};

pub(super) struct Follower<'a> {
    job: &'a Job,
    requests: &'a mut Requests,
    options: &'a mut RunOptions,
    driver: Option<Driver<'a>>,
    epochs: Epochs<'a>,
    outage: Outage,
}

impl<'a> Follower<'a> {
    pub(super) fn new(job: &'a Job, requests: &'a mut Requests, options: &'a mut RunOptions) -> Self {
        let epochs = Epochs::new(&job.spec, requests.handle.finishing.clone());
        Self { job, requests, options, driver: None, epochs, outage: Outage::default() }
    }

    /// Gives the job that is to take this one's place, if any.
    pub(super) async fn follow(mut self) -> Result<Option<Job>> {
        let result = self.until_finished_or_replaced().await;
        if let Some(driver) = self.driver {
            self.epochs.leave(driver).await;
        }
        result
    }

    async fn until_finished_or_replaced(&mut self) -> Result<Option<Job>> {
        let finishing = self.requests.handle.finishing.clone();
        let mut next_turn = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = self.job.spec.stop.cancelled() => return self.epochs.ending(Err(Error::stopped())),
                () = finishing.cancelled() => return self.epochs.ending(Ok(None)),
                Some(Reload { job, verdict }) = self.requests.reloads.recv() => {
                    let fit = self.check_successor(&job).await;
                    // A caller that has stopped waiting would not know which job runs.
                    if verdict.send(fit.clone()).is_ok() && fit.is_ok() {
                        self.options.accepts_changes = true;
                        return Ok(Some(job));
                    }
                }
                () = sleep_until(next_turn) => next_turn = self.take_turn().await?,
            }
        }
    }

    /// Gives the time of the next.
    async fn take_turn(&mut self) -> Result<Instant> {
        let started = Instant::now();
        let error = match self.try_turn().await {
            Ok(Turn::CutShort) => return Ok(started),
            Ok(turn) => {
                self.outage.end(&self.job.spec);
                return Ok(if turn == Turn::Behind { started } else { started + self.job.spec.epoch });
            }
            Err(error) => error,
        };
        // While the lock is held, a record that seems to be another's is this process's own, which arrived late.
        let is_own_record = error.kind() == ErrorKind::Busy && self.driver.is_some();
        if self.driver.as_ref().is_some_and(Driver::has_lost_lock) {
            self.epochs.ending(Err(lost_lock()))
        } else if error.is_outage() || is_own_record {
            Ok(Instant::now() + self.outage.note(&self.job.spec, &error))
        } else {
            self.epochs.failing(error)
        }
    }

    async fn try_turn(&mut self) -> Result<Turn> {
        let driver = match &mut self.driver {
            Some(driver) if driver.has_lost_lock() => return Err(lost_lock()),
            Some(driver) => driver,
            None => {
                let Some(driver) = self.requests.handle.finishing.run_until_cancelled(drive(self.job)).await else {
                    return Ok(Turn::CutShort);
                };
                self.driver.insert(driver?)
            }
        };
        self.epochs.take_turn(driver, self.options).await
    }

    async fn check_successor(&mut self, next: &Job) -> Result<()> {
        if next.spec.journal_store()?.location() != self.job.spec.journal_store()?.location() {
            let setting = if next.spec.name == self.job.spec.name { "journal" } else { "name" };
            return Err(Error::invalid(format!("the job's {setting} cannot change while it follows its sources"))
                .with_help("that would make it another job, which has committed nothing")
                .with_setting(setting));
        }
        match &mut self.driver {
            Some(driver) => self.epochs.try_out(&next.spec, driver, self.options).await,
            None => Err(Error::transient("the journal cannot be reached, so the new job cannot be checked")),
        }
    }
}

/// A job that is wrong in itself makes no new journal. Its input may not exist yet, so nothing else can be asked of it.
async fn drive(job: &Job) -> Result<Driver<'_>> {
    let store = job.spec.journal_store()?;
    if let Some(driver) = Driver::take_over_if_exists(&job.spec, &store).await? {
        return Ok(driver);
    }
    if let Err(errors) = job.check_offline().await {
        Error::all(errors.iter().filter(|error| error.kind() == ErrorKind::Invalid).cloned())?;
    }
    Driver::take_over(&job.spec, &store).await
}

fn lost_lock() -> Error {
    Error::new(ErrorKind::Busy, "another process took this one for dead, and now runs the job")
        .with_help("if this process was only slow or paused, give the job a longer `lease`")
}
