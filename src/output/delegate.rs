//! One output's committer, with its retries and with its panics caught.

use std::sync::Arc;

use crate::fail_point::fail_point;
use crate::host::Backoff;
use crate::output::{GroupMember, JobContext, OutputCommitter, OutputFormat, Plan, Receipt};
use crate::{Error, ErrorKind, Output, Place, Result};

pub(super) struct Delegate {
    pub(super) context: JobContext,
    /// An error where the job no longer has an output that can serve the recorded one.
    sink: Result<(Arc<dyn OutputFormat>, Box<dyn OutputCommitter>)>,
    /// A later load may be refused for a row of these.
    preloaded: Vec<Receipt>,
}

/// The calls that reach every member of a group.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Setup,
    Abort,
    Cleanup,
    Sweep,
}

impl Delegate {
    pub(super) fn new(context: JobContext, format: Result<Arc<dyn OutputFormat>>) -> Self {
        Self { context, sink: format.map(|format| (format.clone(), format.committer())), preloaded: Vec::new() }
    }

    pub(super) fn format(&self) -> Result<Arc<dyn OutputFormat>> {
        self.sink.as_ref().map(|(format, _)| format.clone()).map_err(Error::clone)
    }

    pub(super) async fn call(&mut self, call: Call, mut backoff: Backoff<'_>) -> Result<()> {
        let (committer, job, place) = self.parts()?;
        loop {
            let (step, result) = match call {
                Call::Setup => ("output.set_up", job.waiting(committer.setup_job(job)).await),
                Call::Abort => ("output.aborted", job.waiting(committer.abort_job(job)).await),
                Call::Cleanup => ("output.cleaned", job.waiting(committer.cleanup_job(job)).await),
                Call::Sweep => ("output.swept", job.waiting(committer.sweep(job)).await),
            };
            fail_point(step);
            if !backoff.wait_to_retry(&result).await {
                return result.map_err(|error| error.at(place));
            }
        }
    }

    pub(super) async fn preload(&mut self, receipts: &[Receipt]) -> Result<()> {
        let receipts = of_group(&self.context, receipts);
        if !receipts.is_empty() {
            self.preloaded.extend_from_slice(&receipts);
            let (committer, job, place) = self.parts()?;
            let loaded = job.waiting(committer.preload(job, &receipts)).await;
            loaded.map_err(|error| with_origin(error.at(place), &self.preloaded))?;
            fail_point("output.preloaded");
        }
        Ok(())
    }

    /// Prepares this output's group, with the receipts that are its own.
    pub(super) async fn prepare(&mut self, receipts: &[Receipt], mut backoff: Backoff<'_>) -> Result<Plan> {
        let (committer, job, place) = self.parts()?;
        let receipts = of_group(job, receipts);
        let mut plan = loop {
            let result = job.waiting(committer.prepare_job(job, &receipts)).await;
            if !backoff.wait_to_retry(&result).await {
                break result.map_err(|error| with_origin(error.at(place), &receipts))?;
            }
        };
        (plan.sink, plan.output) = (job.member.sink.clone(), job.output().to_owned());
        fail_point("output.prepared");
        Ok(plan)
    }

    pub(super) async fn publish(&mut self, plan: &Plan, mut backoff: Backoff<'_>) -> Result<()> {
        let (committer, job, place) = self.parts()?;
        loop {
            let result = job.waiting(committer.commit_job(job, plan)).await;
            fail_point("output.published");
            if !backoff.wait_to_retry(&result).await {
                return result.map_err(|error| error.at(place));
            }
        }
    }

    fn parts(&mut self) -> Result<(&mut dyn OutputCommitter, &JobContext, Place)> {
        let place = Place::Output(self.context.output().to_owned());
        match &mut self.sink {
            Ok((_, committer)) => Ok((committer.as_mut(), &self.context, place)),
            Err(missing) => Err(missing.clone().at(place)),
        }
    }
}

fn with_origin(error: Error, receipts: &[Receipt]) -> Error {
    let place = error.place().cloned();
    error.showing_row(|row, attempt| {
        let is_it = |receipt: &&Receipt| {
            Some(receipt.attempt_id()) == attempt && place == Some(Place::Output(receipt.output.clone()))
        };
        Some(format!("the row is at {}", receipts.iter().find(is_it)?.origins.place_of(row)?))
    })
}

fn of_group(job: &JobContext, receipts: &[Receipt]) -> Vec<Receipt> {
    let in_group = |receipt: &&Receipt| job.group().iter().any(|member| member.name == receipt.output);
    receipts.iter().filter(in_group).cloned().collect()
}

/// The output of the same name, or else another of the same sink: a committer acts on the recorded destination.
pub(super) fn format_for(member: &GroupMember, outputs: &[Output]) -> Result<Arc<dyn OutputFormat>> {
    let sink = member.sink.name();
    let named = Output::find(outputs, &member.name);
    let Some(output) = named.iter().chain(outputs).find(|output| output.format.sink().name() == sink) else {
        return Err(Error::refused(format!(
            "the job no longer has a `{sink}` output to reach {}",
            member.destination.location()
        ))
        .with_help("put the output back in the job"));
    };
    if output.format.sink().version() < member.sink.version() {
        let message = format!("the run was written by a newer version of the `{sink}` sink");
        return Err(Error::new(ErrorKind::Damaged, message).with_help("recover it with that version or a later one"));
    }
    Ok(output.format.clone())
}
