//! How many tasks an epoch gets when its parallelism follows the backlog.

use std::time::Duration;

/// Less input than this does not pay for another task, and for the files that it writes.
const BYTES_PER_TASK: u64 = 4 << 20;
/// With fewer rows than this, a slow epoch is slow in its commit, which more tasks do not help.
const ROWS_PER_TASK: u64 = 1000;

#[derive(Default)]
pub(super) struct Scale {
    /// What the last epoch called for.
    wanted: usize,
}

impl Scale {
    /// `bytes` counts the sources that know their size beforehand.
    pub(super) fn tasks_for(&self, most: usize, bytes: u64, has_backlog: bool) -> usize {
        let by_size = usize::try_from(bytes / BYTES_PER_TASK).unwrap_or(usize::MAX);
        if has_backlog { most } else { self.wanted.max(by_size).max(1).min(most) }
    }

    /// An epoch that outlasts the interval has let input gather, and one that needs under half of it has tasks to spare.
    pub(super) fn learn(&mut self, tasks: usize, rows: u64, took: Duration, interval: Duration) {
        let by_time = match took {
            _ if took > interval => tasks.saturating_mul(2),
            _ if took < interval / 2 => tasks / 2,
            _ => tasks,
        };
        let by_rows = usize::try_from(rows / ROWS_PER_TASK).unwrap_or(usize::MAX);
        self.wanted = by_time.min(by_rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks_after(scale: &mut Scale, rows: u64, milliseconds: u64) -> usize {
        scale.learn(scale.tasks_for(6, 0, false), rows, Duration::from_millis(milliseconds), Duration::from_secs(1));
        scale.tasks_for(6, 0, false)
    }

    #[test]
    fn tasks_double_while_epochs_are_late_and_halve_once_they_are_early() {
        let mut scale = Scale::default();
        let tasks = [3000, 2000, 1500, 700, 300, 100].map(|took| tasks_after(&mut scale, 1_000_000, took));
        assert_eq!(tasks, [2, 4, 6, 6, 3, 1]);
    }

    #[test]
    fn slow_commit_of_few_rows_gets_no_more_tasks() {
        assert_eq!(tasks_after(&mut Scale::default(), 50, 5000), 1);
    }

    #[test]
    fn backlog_or_large_input_gets_its_tasks_at_once() {
        let scale = Scale::default();
        let tasks = [(100, false), (12 << 20, false), (1 << 40, false), (100, true)];
        assert_eq!(tasks.map(|(bytes, has_backlog)| scale.tasks_for(8, bytes, has_backlog)), [1, 3, 8, 8]);
    }
}
