//! A lock for stores that have none: a numbered object that its holder keeps rewriting.
//!
//! A newcomer watches the highest-numbered lease. If it changes, its holder is alive. If it stays the same for its
//! whole length, the newcomer takes the next number, which only one process can create.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::host::Host;
use crate::store::Store;
use crate::{Error, Result};

const RENEWALS_PER_LEASE: u32 = 5;
const LOOKS_PER_LEASE: u32 = 20;

pub(crate) struct Lease {
    stop_renewing: CancellationToken,
    keeper: AbortOnDropHandle<()>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Claim {
    holder: String,
    renewals: u64,
    time: DateTime<Utc>,
    length: Duration,
}

/// The highest-numbered lease. One that cannot be read has no claim, and counts as lapsed.
#[derive(PartialEq)]
struct Latest {
    number: u64,
    claim: Option<Claim>,
}

struct Holder {
    store: Store,
    host: Host,
    number: u64,
    claim: Claim,
}

impl Lease {
    /// Gives `None` if a live process holds the lease.
    pub(super) async fn take(
        store: Store,
        host: &Host,
        length: Duration,
        stop: &CancellationToken,
    ) -> Result<Option<Self>> {
        let Some(number) = wait_for_lapse(&store, host, stop).await? else { return Ok(None) };
        let claim = Claim { holder: host.new_id(), renewals: 0, time: host.now().into(), length };
        let holder = Holder { store, host: host.clone(), number, claim };
        let (name, bytes) = (name_of(number), holder.bytes());
        // Whatever the answer, the object says who won.
        let _ = host.retry(|| holder.store.put_if_absent(&name, bytes.clone())).await?;
        if !host.retry(|| holder.still_holds()).await? {
            return Ok(None);
        }
        let stop_renewing = CancellationToken::new();
        let keeper = AbortOnDropHandle::new(tokio::spawn(holder.keep(stop_renewing.clone(), stop.clone())));
        Ok(Some(Self { stop_renewing, keeper }))
    }

    pub(super) async fn is_held(store: &Store, host: &Host) -> Result<bool> {
        let claim = latest(store).await?.and_then(|latest| latest.claim);
        Ok(claim.is_some_and(|claim| claim.age(host) < claim.length))
    }

    pub(super) async fn release(self) {
        self.stop_renewing.cancel();
        let _ = self.keeper.await;
    }
}

impl Claim {
    fn age(&self, host: &Host) -> Duration {
        host.now().duration_since(self.time.into()).unwrap_or_default()
    }
}

impl Holder {
    /// Renews until told to stop, then frees the lease. If that fails, it lapses by itself.
    async fn keep(mut self, stop_renewing: CancellationToken, lost: CancellationToken) {
        while stop_renewing.run_until_cancelled(sleep(self.claim.length / RENEWALS_PER_LEASE)).await.is_some() {
            match self.renew().await {
                Ok(true) => {}
                Ok(false) => return lost.cancel(),
                Err(error) => tracing::info!("cannot renew the lease: {error}"),
            }
        }
        if let Err(error) = self.free().await {
            tracing::info!("cannot free the lease: {error}");
        }
    }

    async fn renew(&mut self) -> Result<bool> {
        if !self.still_holds().await? {
            return Ok(false);
        }
        self.claim.renewals += 1;
        self.claim.time = self.host.now().into();
        self.store.put(&name_of(self.number), self.bytes()).await.map(|()| true)
    }

    async fn free(&self) -> Result<()> {
        if self.still_holds().await? {
            for number in numbers(&self.store).await?.into_iter().filter(|&number| number <= self.number) {
                self.store.delete(&name_of(number)).await?;
            }
        }
        Ok(())
    }

    async fn still_holds(&self) -> Result<bool> {
        let claim = latest(&self.store).await?.and_then(|latest| latest.claim);
        Ok(claim.is_some_and(|claim| claim.holder == self.claim.holder))
    }

    fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&self.claim).unwrap_or_default()
    }
}

/// The number to claim, or `None` if the holder is alive.
async fn wait_for_lapse(store: &Store, host: &Host, stop: &CancellationToken) -> Result<Option<u64>> {
    let Some(first) = host.retry(|| latest(store)).await? else { return Ok(Some(1)) };
    let Some(claim) = &first.claim else { return Ok(Some(first.number + 1)) };
    // The holder's clock only shortens the wait. Were it far behind, its run would be aborted, and no harm done.
    let wait = claim.length.min((claim.length * 2).saturating_sub(claim.age(host)));
    if !wait.is_zero() {
        tracing::warn!(
            "waiting up to {} s to see whether the process that holds the job's lease is alive",
            wait.as_secs() + 1
        );
    }
    let deadline = Instant::now() + wait;
    while Instant::now() < deadline {
        stop.run_until_cancelled(sleep(claim.length / LOOKS_PER_LEASE)).await.ok_or_else(Error::stopped)?;
        match host.retry(|| latest(store)).await? {
            // It was freed, so every other newcomer starts from the first number too.
            None => return Ok(Some(1)),
            Some(now) if now != first => return Ok(None),
            Some(_) => {}
        }
    }
    Ok(Some(first.number + 1))
}

async fn latest(store: &Store) -> Result<Option<Latest>> {
    let Some(number) = numbers(store).await?.pop() else { return Ok(None) };
    let bytes = store.get(&name_of(number)).await?;
    Ok(bytes.map(|bytes| Latest { number, claim: serde_json::from_slice(&bytes).ok() }))
}

async fn numbers(store: &Store) -> Result<Vec<u64>> {
    Ok(store.list().await?.iter().filter_map(|object| object.key.strip_suffix(".json")?.parse().ok()).collect())
}

fn name_of(number: u64) -> String {
    format!("{number:012}.json")
}
