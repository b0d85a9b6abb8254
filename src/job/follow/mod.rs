//! A job as a loop of short runs, its epochs. Each goes through the same commit as any other run.

mod epochs;
mod follower;
mod handle;
mod outage;
mod scale;

use std::time::Duration;

use self::follower::Follower;
pub use self::handle::FollowHandle;
pub(super) use self::handle::Requests;
use crate::{Error, Job, Result, RunOptions};

/// A step that fails for longer is an outage, which the loop reports and outlasts.
const LONGEST_SILENT_RETRY: Duration = Duration::from_secs(5);

impl Job {
    /// Sets how often a [following](Job::follow) job looks at its sources and commits; by default, every second.
    pub fn epoch(mut self, length: Duration) -> Self {
        self.spec.epoch = length;
        self
    }

    /// How often the job commits when it follows its sources.
    pub fn epoch_length(&self) -> Duration {
        self.spec.epoch
    }

    /// Gives each epoch of a [following](Job::follow) job only as many tasks as its input calls for, from one up to
    /// the job's [parallelism](Job::parallelism). Vertices with a parallelism of their own keep it.
    pub fn auto_parallelism(mut self, is_auto: bool) -> Self {
        self.spec.is_auto_parallel = is_auto;
        self
    }

    /// A handle that ends or replaces this job while it follows its sources.
    pub fn follow_handle(&self) -> FollowHandle {
        self.requests.handle.clone()
    }

    /// Recovers any interrupted run, then commits what is new in every [epoch](Job::epoch), until it is told to
    /// [finish](FollowHandle::finish). The [observer](Job::on_event) gets each epoch's report.
    ///
    /// Transient errors are retried for as long as they last, and any other ends the job. Earlier epochs stay
    /// committed; of the last, nothing was published unless the error's kind is
    /// [`Unfinished`](crate::ErrorKind::Unfinished).
    pub async fn follow(self) -> Result<()> {
        self.follow_with(RunOptions::new()).await
    }

    /// As [`Job::follow`], with options that hold until the first commit. A key and a dry run are refused.
    pub async fn follow_with(mut self, mut options: RunOptions) -> Result<()> {
        if options.key.is_some() || options.dry_run {
            return Err(Error::invalid("a job that follows its sources takes no key, and has no dry run")
                .with_help("a key names one batch, and a dry run tries one; run the job once for either"));
        }
        let (mut requests, mut job) = (std::mem::take(&mut self.requests), self);
        loop {
            job.spec.host.retry_for = job.spec.host.retry_for.min(LONGEST_SILENT_RETRY);
            let Some(mut next) = Box::pin(Follower::new(&job, &mut requests, &mut options).follow()).await? else {
                return Ok(());
            };
            if !next.spec.observer.is_set() {
                next.spec.observer = job.spec.observer;
            }
            next.spec.stop = job.spec.stop;
            job = next;
        }
    }
}
