//! Takes the journal past run numbers that an output has seen from a later copy of it.

use super::Driver;
use crate::Result;
use crate::journal::{Begin, Decision, Kind, RunRecords, Verdict, overtaken};

impl Driver<'_> {
    /// Sinks tell a stale driver by its lower number, so the next run must have at least this one. The number in turn
    /// is claimed first, by an empty run that names its successor, so that no other driver can come between.
    pub(super) async fn skip_to(&mut self, next: u64) -> Result<()> {
        let sequence = self.history.next_sequence();
        if next <= sequence {
            return Ok(());
        }
        let (run, time) = (self.job.host.new_id(), self.job.host.now().into());
        let begin = Begin { run, time, key: None, dry_run: false, outputs: Vec::new(), next: Some(next) };
        self.journal.begin(sequence, &begin).await?;
        let reason = Some(format!("an output has seen the run numbers below {next}, so they are passed over"));
        let Decision::Stands(verdict) = self.journal.decide(sequence, Verdict::Abort { reason }).await? else {
            return Err(overtaken());
        };
        self.journal.mark(Kind::Done, sequence).await?;
        let records = RunRecords { outcome: Some(verdict), done: true, ..RunRecords::begun(sequence, begin) };
        self.history.runs.insert(sequence, records);
        Ok(())
    }
}
