//! The way from the scheduler to an output that loads rows while tasks still run.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::output::Receipt;

/// With this many tasks waiting behind a load, the output is what the run waits for.
const BEHIND: usize = 2;
const IDLE: usize = usize::MAX;

/// How many tasks have been sent since the load under way began, or `IDLE`.
type Backlog = Arc<AtomicUsize>;

pub(crate) struct EarlyReceipts(UnboundedSender<Vec<Receipt>>, Backlog);

pub(crate) struct Accepted(UnboundedReceiver<Vec<Receipt>>, Backlog);

pub(crate) fn early_receipts() -> (EarlyReceipts, Accepted) {
    let ((sender, receiver), backlog) = (unbounded_channel(), Arc::new(AtomicUsize::new(IDLE)));
    (EarlyReceipts(sender, backlog.clone()), Accepted(receiver, backlog))
}

impl EarlyReceipts {
    /// Hands on one task's receipts.
    pub(super) fn send(&self, receipts: Vec<Receipt>) {
        let _ = self.1.fetch_update(Relaxed, Relaxed, |waiting| waiting.checked_add(1));
        let _ = self.0.send(receipts);
    }

    pub(super) fn is_output_behind(&self) -> bool {
        (BEHIND..IDLE).contains(&self.1.load(Relaxed))
    }
}

impl Accepted {
    /// The receipts for the next load, which lasts until this is called again. Gives none once the tasks have ended.
    pub(crate) async fn next_load(&mut self) -> Option<Vec<Receipt>> {
        self.1.store(IDLE, Relaxed);
        let mut tasks = Vec::new();
        if self.0.recv_many(&mut tasks, usize::MAX).await == 0 || self.0.is_closed() {
            return None;
        }
        self.1.store(0, Relaxed);
        Some(tasks.concat())
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        self.1.store(IDLE, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_output_is_behind_only_while_tasks_wait_for_a_load_to_end() {
        let (sender, mut accepted) = early_receipts();
        let is_behind_after = |tasks: usize| {
            (0..tasks).for_each(|_| sender.send(Vec::new()));
            sender.is_output_behind()
        };
        assert!(!is_behind_after(5));
        assert!(accepted.next_load().now_or_never().is_some());
        assert_eq!([is_behind_after(1), is_behind_after(1)], [false, true]);
        assert!(accepted.next_load().now_or_never().is_some());
        assert_eq!([is_behind_after(0), is_behind_after(2)], [false, true]);
        drop(accepted);
        assert!(!is_behind_after(2));
    }
}
