//! What the job's state keeps of the log. Later versions must be able to read it.

use std::collections::BTreeSet;
use std::time::SystemTime;

use fanfold_database::Locale;
use serde::{Deserialize, Serialize};

/// Which transactions the outputs have: those whose commit record starts before `lsn`, and those that `ahead` shows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LogPosition {
    pub(super) lsn: u64,
    /// Transactions become visible in another order than they are logged, so a snapshot is no place in the log.
    pub(super) ahead: Option<Visibility>,
}

/// The transactions that a snapshot shows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Visibility {
    /// None from this one on had ended.
    next: u64,
    open: Vec<u64>,
    /// The commit records of all that it shows start before this.
    pub(super) until: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SourceMemory {
    pub(super) slot: String,
    pub(super) publication: String,
    pub(super) position: LogPosition,
    pub(super) time: SystemTime,
    /// As it was at the first read, so that a value keeps its spelling.
    pub(super) locale: Locale,
    /// The tables that have a memory, but whose changes have been passed over since.
    pub(super) left: BTreeSet<String>,
}

impl LogPosition {
    /// All that a snapshot shows, given that it shows every transaction before `lsn`.
    pub(super) fn at(lsn: u64, snapshot: &Visibility) -> Self {
        Self { lsn, ahead: Some(snapshot.clone()).filter(|snapshot| lsn < snapshot.until) }
    }

    pub(super) fn has(&self, commit: u64, xid: u32) -> bool {
        commit < self.lsn || self.ahead.as_ref().is_some_and(|ahead| ahead.shows(commit, xid))
    }

    /// After every transaction before `lsn` too.
    pub(super) fn advanced_to(&self, lsn: u64) -> Self {
        let lsn = lsn.max(self.lsn);
        Self { lsn, ahead: self.ahead.clone().filter(|ahead| lsn < ahead.until) }
    }
}

impl Visibility {
    /// Reads `txid_current_snapshot()`, as in `10:20:12,15`.
    pub(super) fn parse(text: &str, until: u64) -> Option<Self> {
        let (next, open) = text.split_once(':')?.1.split_once(':')?;
        let open = open.split_terminator(',').map(|xid| xid.parse().ok()).collect::<Option<_>>()?;
        Some(Self { next: next.parse().ok()?, open, until })
    }

    /// The log has only the low half of an id, which is within 2^31 of any other that is in use.
    pub(super) fn shows(&self, commit: u64, xid: u32) -> bool {
        let has_ended = xid.wrapping_sub(self.next as u32).cast_signed() < 0;
        commit < self.until && has_ended && self.open.iter().all(|open| *open as u32 != xid)
    }
}

/// As PostgreSQL writes a place in its log.
pub(super) fn spell(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_shows_the_ended_transactions_across_the_wrap_of_their_ids() {
        let epoch = 1_u64 << 32;
        let snapshot =
            Visibility::parse(&format!("{}:{}:{},{}", epoch - 9, epoch + 5, epoch - 9, epoch + 3), 100).unwrap();
        let shown = [u32::MAX - 9, u32::MAX - 8, u32::MAX, 3, 4, 5, 6].map(|xid| snapshot.shows(50, xid));
        assert_eq!(shown, [true, false, true, false, true, false, false]);
        assert!(!snapshot.shows(100, 4));
    }

    #[test]
    fn a_position_keeps_its_snapshot_until_it_has_passed_it() {
        let position = LogPosition::at(40, &Visibility::parse("7:9:7", 100).unwrap());
        assert_eq!(
            [(39, 7), (40, 7), (60, 8), (60, 9)].map(|(commit, xid)| position.has(commit, xid)),
            [true, false, true, false]
        );
        assert!(position.advanced_to(99).has(99, 8));
        assert_eq!(position.advanced_to(100), LogPosition { lsn: 100, ahead: None });
    }
}
