//! Lends the cores that have no task to the sources of tasks that still run.
//!
//! A task's vertices take turns on one thread, which keeps a batch in one core's cache. But tasks seldom end together,
//! and a compressed file is one task. A source that moves to a spare core reads while the rest of its stage works.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::engine::on_own_thread;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct SpareCores {
    spare: AtomicUsize,
    lent: AtomicUsize,
}

struct BorrowedCore(Arc<SpareCores>);

impl SpareCores {
    pub(super) fn set(&self, count: usize) {
        self.spare.store(count, Relaxed);
    }

    fn lend(self: &Arc<Self>) -> Option<BorrowedCore> {
        let one_more = |lent| (lent < self.spare.load(Relaxed)).then_some(lent + 1);
        self.lent.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| BorrowedCore(self.clone()))
    }
}

impl Drop for BorrowedCore {
    fn drop(&mut self) {
        self.0.lent.fetch_sub(1, Relaxed);
    }
}

/// The thread that one attempt may borrow.
#[derive(Default)]
pub(super) struct SideThread {
    ended: CancellationToken,
    running: TaskTracker,
}

impl SideThread {
    /// Runs `work` in place until it is worth moving and a core is spare, and from then on there.
    pub(super) async fn run(
        &self,
        mut work: BoxFuture<'static, Result<()>>,
        cores: &Arc<SpareCores>,
        is_worth_moving: impl Fn() -> bool,
    ) -> Result<()> {
        let in_place = poll_fn(|context| match is_worth_moving().then(|| cores.lend()).flatten() {
            Some(loan) => Poll::Ready(Err(loan)),
            None => work.as_mut().poll(context).map(Ok),
        });
        let loan = match in_place.await {
            Ok(result) => return result,
            Err(loan) => loan,
        };
        let (ended, running) = (self.ended.clone(), self.running.token());
        let moved = async move {
            let _held = (loan, running);
            ended.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::stopped()))
        };
        on_own_thread("source".to_owned(), moved).await
    }

    /// Returns once the work has been dropped, so that it can stage nothing more.
    pub(super) async fn end(&self) {
        self.ended.cancel();
        self.running.close();
        self.running.wait().await;
    }
}
