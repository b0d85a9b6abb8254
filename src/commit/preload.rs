//! Lets one slow output start on the accepted tasks' rows while other tasks still run.

use std::pin::pin;

use tokio_util::sync::CancellationToken;

use crate::output::MultipleOutputsCommitter;
use crate::runtime::Accepted;
use crate::{Error, ErrorKind, Result};

/// Runs `tasks` to their end, feeding the committer the receipts that they send, and stops them if it refuses.
pub(super) async fn preload_during<T>(
    tasks: impl Future<Output = Result<T>>,
    accepted: Accepted,
    committer: &mut MultipleOutputsCommitter,
    stop_tasks: &CancellationToken,
) -> Result<T> {
    let (mut tasks, mut feeding) = (pin!(tasks), pin!(feed(accepted, committer)));
    tokio::select! {
        biased;
        done = &mut tasks => {
            let done = done?;
            stop_tasks.run_until_cancelled(feeding).await.unwrap_or_else(|| Err(Error::stopped())).map(|()| done)
        }
        fed = &mut feeding => {
            if fed.is_err() {
                stop_tasks.cancel();
            }
            let done = tasks.await;
            fed.and(done)
        }
    }
}

/// Ends once the tasks have, leaving what it has not got to for `prepare_job`.
async fn feed(mut accepted: Accepted, committer: &mut MultipleOutputsCommitter) -> Result<()> {
    while let Some(receipts) = accepted.next_load().await {
        match committer.preload(&receipts).await {
            // Preparing starts again from the first receipt, with retries.
            Err(error) if error.kind() == ErrorKind::Transient => break,
            result => result?,
        }
    }
    Ok(())
}
