//! The one write that decides a run, and what its driver does when that write fails or loses.

use super::Driver;
use super::run::OpenRun;
use crate::journal::{Commit, Decision, RunRecords, Verdict};
use crate::{Error, ErrorKind, Outcome, Report};

impl Driver<'_> {
    pub(super) async fn commit(&self, run: &mut OpenRun, commit: Commit) -> Report {
        let sequence = run.records.sequence;
        let (decision, cause) = match self.journal.decide(sequence, Verdict::Commit(commit)).await {
            Ok(decision) => (Ok(decision), taken_over()),
            // The commit may have landed, or may yet. Only an abort that wins the same key rules that out.
            Err(cause) => {
                without!(ReadBackAfterError, return self.abort(run, Some(cause)).await);
                (self.journal.decide(sequence, abort_for(Some(&cause))).await, cause)
            }
        };
        match decision {
            Ok(Decision::Stands(verdict)) => {
                run.records.outcome = Some(verdict);
                self.finish(run, &[]).await.or_failed_by(cause)
            }
            Ok(Decision::Forgotten) => {
                self.undo_unrecorded(run).await;
                let cause = "this process was paused for so long that the journal has forgotten its run";
                self.unknown(
                    run,
                    Error::refused(cause),
                    "another process has finished or undone it; look at the outputs",
                )
            }
            Err(_) => {
                without!(NoUndoWhileUnknown, self.undo_unrecorded(run).await);
                self.unknown(run, cause, "nothing was undone; recover the job when the journal can be reached")
            }
        }
    }

    /// Only a run's own driver proposes to commit it, so one that never did knows the outcome without the journal.
    pub(super) async fn abort(&self, run: &mut OpenRun, cause: Option<Error>) -> Report {
        let cause = if self.has_lost_lock() { Some(taken_over()) } else { cause };
        let proposal = abort_for(cause.as_ref());
        let mut decision = self.journal.decide(run.records.sequence, proposal.clone()).await;
        if decision.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused) {
            // The journal's disk may be full of what this run staged.
            self.undo_unrecorded(run).await;
            decision = self.journal.decide(run.records.sequence, proposal.clone()).await;
        }
        let mut report = if let Ok(Decision::Stands(_)) = decision {
            run.records.outcome = Some(proposal);
            self.finish(run, &[]).await
        } else {
            self.undo_unrecorded(run).await;
            Report::of(&self.job.name, &RunRecords { outcome: Some(proposal), ..run.records.clone() })
        };
        report.error = cause;
        report
    }

    fn unknown(&self, run: &OpenRun, cause: Error, help: &str) -> Report {
        let error = cause.prefixed("the run's outcome is unknown").with_kind(ErrorKind::Unfinished).with_help(help);
        Report {
            outcome: Outcome::Unfinished,
            error: Some(error),
            note: None,
            ..Report::of(&self.job.name, &run.records)
        }
    }
}

fn abort_for(cause: Option<&Error>) -> Verdict {
    Verdict::Abort { reason: cause.map(Error::headline) }
}

fn taken_over() -> Error {
    Error::refused("another process took this one for dead, and aborted its run")
        .with_help("if this process was only slow or paused, give the job a longer `lease`")
}
