//! The job's lock. It spares two processes from spoiling each other's runs; safety does not rest on it.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use crate::host::Host;
use crate::store::{Store, local};
use crate::{Error, ErrorKind, Place, Result};

/// `status` holds the lock for an instant to see whether it is free, so one refusal proves nothing.
const TRIES: u32 = 5;
const BETWEEN_TRIES: Duration = Duration::from_millis(20);

pub(crate) enum JobLock {
    /// The operating system frees it when the process dies.
    File(File),
    Lease(Lease),
}

impl JobLock {
    /// `stop` ends a wait for a dead process's lease, and is cancelled if this process loses its own.
    pub(crate) async fn take(store: &Store, host: &Host, lease: Duration, stop: &CancellationToken) -> Result<Self> {
        let taken = match store.local_path() {
            Some(folder) => lock_file(&folder.join("lock")).await.map(|file| file.map(Self::File)),
            None => Lease::take(store.child("lease"), host, lease, stop).await.map(|lease| lease.map(Self::Lease)),
        };
        taken.map_err(|error| error.at(Place::Journal))?.ok_or_else(|| {
            Error::new(
                ErrorKind::Busy,
                format!("another process is running this job: it holds the lock on {}", store.location()),
            )
            .with_help("wait for it to end, or stop it")
        })
    }

    /// Whether some process seems to hold the lock.
    pub(crate) async fn is_held(store: &Store, host: &Host) -> Result<bool> {
        match store.local_path() {
            Some(folder) => Ok(File::open(folder.join("lock")).is_ok_and(|file| {
                matches!(file.try_lock_shared().map(|()| file.unlock()), Err(TryLockError::WouldBlock))
            })),
            None => Lease::is_held(&store.child("lease"), host).await,
        }
    }

    pub(crate) async fn release(self) {
        match self {
            // Closing alone would not free it while a child that was just forked shares the descriptor.
            Self::File(file) => drop(file.unlock()),
            Self::Lease(lease) => lease.release().await,
        }
    }
}

async fn lock_file(path: &Path) -> Result<Option<File>> {
    let failed = |cause| Error::io(format!("cannot lock {}", path.display()), cause);
    let file = local::open_lock_file(path).map_err(failed)?;
    for _ in 0..TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(BETWEEN_TRIES).await,
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }
    }
    Ok(None)
}
