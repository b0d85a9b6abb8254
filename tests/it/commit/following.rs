//! The loop of epochs, with outputs that fail at each call.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Since, Source, Split};
use fanfold::{ErrorKind, Event, FollowHandle, Job, Outcome, Result, RunOptions, async_trait};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

use super::faulty::{Call, Fault};
use super::{Site, batch};

/// The numbers from zero up to an end that the test moves, at most three to an epoch.
#[derive(Clone, Default)]
struct Numbers(Arc<AtomicI64>);

#[async_trait]
impl Source for Numbers {
    async fn discover(&self) -> Result<Discovery> {
        self.discover_since(&Since::start()).await
    }

    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        let (start, available) = (since.memory()?.unwrap_or(0), self.0.load(Ordering::SeqCst));
        let end = available.min(start + 3);
        let found = Discovery::new(batch(&[]).schema()).resuming(end > start).with_backlog((available - end) as u64);
        found.with_details(&(start..end))?.with_memory(&end)
    }

    async fn splits(&self, discovery: &Discovery, _: usize) -> Result<Vec<Split>> {
        Ok(vec![Split::new(&discovery.details::<Range<i64>>()?, 1)?])
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        out.emit(batch(&Vec::from_iter(split.decode::<Range<i64>>()?))).await
    }
}

#[derive(Debug, PartialEq)]
enum Seen {
    Idle,
    Backlog(u64),
    Outage(u32),
    Resumed,
    Ended(Outcome),
}

struct Following {
    handle: FollowHandle,
    events: UnboundedReceiver<Seen>,
    task: JoinHandle<Result<()>>,
}

impl Following {
    fn start(job: Job) -> Self {
        Self::start_with(job, RunOptions::new())
    }

    fn start_with(job: Job, options: RunOptions) -> Self {
        let (sender, events) = unbounded_channel();
        let job = job.epoch(Duration::from_millis(5)).max_attempts(1).on_event(move |event| {
            let _ = sender.send(match event {
                Event::Idle { .. } => Seen::Idle,
                Event::Backlog { left, .. } => Seen::Backlog(*left),
                Event::Outage { failures, .. } => Seen::Outage(*failures),
                Event::Resumed { .. } => Seen::Resumed,
                Event::RunEnded(report) => Seen::Ended(report.outcome),
                _ => return,
            });
        });
        Self { handle: job.follow_handle(), events, task: tokio::spawn(job.follow_with(options)) }
    }

    /// Gives the events before that one.
    async fn until(&mut self, wanted: Seen) -> Vec<Seen> {
        let mut earlier = Vec::new();
        loop {
            match self.events.recv().await {
                Some(seen) if seen == wanted => return earlier,
                Some(seen) => earlier.push(seen),
                None => panic!("the job ended with {:?} after {earlier:?}", (&mut self.task).await),
            }
        }
    }

    async fn finish(self) -> Result<()> {
        self.handle.finish();
        self.task.await.unwrap()
    }
}

fn numbers(end: i64) -> Numbers {
    Numbers(Arc::new(end.into()))
}

#[tokio::test]
async fn backlog_is_told_before_each_epoch_that_leaves_one() {
    let site = Site::new();
    let mut job = Following::start(site.job_reading(numbers(7)));
    let committed = || Seen::Ended(Outcome::Committed);
    let expected = [Seen::Backlog(4), committed(), Seen::Backlog(1), committed(), committed()];
    assert_eq!(job.until(Seen::Idle).await, expected);
    job.finish().await.unwrap();
    site.assert_settled(&[0, 1, 2, 3, 4, 5, 6]).await;
}

#[tokio::test]
async fn outage_at_any_call_is_outlasted_with_each_row_once() {
    for call in [Call::SetupJob, Call::Write, Call::CommitTask, Call::PrepareJob, Call::CommitJob] {
        let site = Site::new();
        site.table.always(call, Fault::Fails(ErrorKind::Transient));
        let mut job = Following::start(site.job_reading(numbers(4)));
        let mut seen = job.until(Seen::Outage(2)).await;
        site.table.fix();
        seen.extend(job.until(Seen::Idle).await);
        job.finish().await.unwrap();
        assert!(seen.contains(&Seen::Resumed), "{call:?}: {seen:?}");
        assert_eq!(seen.iter().filter(|seen| **seen == Seen::Ended(Outcome::Committed)).count(), 2, "{call:?}");
        site.assert_settled(&[0, 1, 2, 3]).await;
    }
}

#[tokio::test]
async fn reset_is_spent_by_an_epoch_that_a_recovery_publishes() {
    let site = Site::new();
    site.table.always(Call::CommitJob, Fault::Fails(ErrorKind::Transient));
    let mut job = Following::start_with(site.job_reading(numbers(4)), RunOptions::new().reset_state(true).force(true));
    job.until(Seen::Outage(1)).await;
    site.table.fix();
    job.until(Seen::Idle).await;
    job.finish().await.unwrap();
    site.assert_settled(&[0, 1, 2, 3]).await;
}

#[tokio::test]
async fn refusal_ends_the_job_and_keeps_the_earlier_epochs() {
    let (site, source) = (Site::new(), numbers(2));
    let mut job = Following::start(site.job_reading(source.clone()));
    job.until(Seen::Idle).await;
    site.table.always(Call::PrepareJob, Fault::Fails(ErrorKind::Refused));
    source.0.store(4, Ordering::SeqCst);
    assert_eq!(job.task.await.unwrap().unwrap_err().kind(), ErrorKind::Refused);
    site.assert_settled(&[0, 1]).await;
}

#[tokio::test]
async fn epoch_that_can_never_be_published_ends_the_job_unfinished() {
    let site = Site::new();
    site.table.always(Call::CommitJob, Fault::Fails(ErrorKind::Refused));
    let error = site.job_reading(numbers(2)).follow().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unfinished);
    assert_eq!(site.outcomes().await, [Outcome::Unfinished]);
}

#[tokio::test]
async fn failed_cleanup_is_made_up_for_without_a_second_report() {
    let site = Site::new();
    site.table.once(Call::CleanupJob, Fault::Fails(ErrorKind::Refused));
    let mut job = Following::start(site.job_reading(numbers(2)));
    job.until(Seen::Idle).await;
    job.handle.finish();
    while let Some(seen) = job.events.recv().await {
        assert_eq!(seen, Seen::Idle);
    }
    site.assert_settled(&[0, 1]).await;
}

#[tokio::test]
async fn stop_undoes_the_epoch_of_a_reloaded_job() {
    let site = Site::new();
    let first = site.job_reading(numbers(1));
    let (stop, mut job) = (first.stop_handle(), Following::start(first));
    job.until(Seen::Idle).await;
    let gate = site.lake.hold(Call::PrepareJob);
    job.handle.reload(site.job_reading(numbers(2))).await.unwrap();
    gate.reached().await;
    stop.stop();
    gate.open();
    assert_eq!(job.task.await.unwrap().unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(job.handle.reload(site.bare_job()).await.unwrap_err().kind(), ErrorKind::Stopped);
    site.assert_settled(&[0]).await;
}
