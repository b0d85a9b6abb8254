//! What the history says that one output should hold.

use crate::Result;
use crate::journal::RunRecords;
use crate::output::{Finding, GroupMember, Mode, Plan, ReadBack};

pub(super) struct Account {
    name: String,
    ledger_name: String,
    sink: String,
    /// Where its latest commit went.
    last_place: Option<String>,
    /// `None` once some change was not counted.
    rows: Option<u64>,
    /// Why the count may lack earlier rows.
    doubt: Option<&'static str>,
    /// The first commit that counts, while the history may have begun after the output.
    first: Option<u64>,
    is_settled: bool,
    /// The commits that gave it rows.
    pub(super) loads: u64,
    abandoned: Vec<u64>,
}

impl Account {
    pub(super) fn new(member: &GroupMember) -> Self {
        let (name, ledger_name) = (member.name.clone(), member.ledger_name());
        Self {
            name,
            ledger_name,
            sink: member.sink.name().to_owned(),
            last_place: None,
            rows: Some(0),
            doubt: None,
            first: None,
            is_settled: false,
            loads: 0,
            abandoned: Vec::new(),
        }
    }

    /// An output that was renamed is known by its place, and one that was moved by its name.
    pub(super) fn enter(&mut self, run: &RunRecords, reader: &mut dyn ReadBack) -> Result<()> {
        let members = &run.begin.outputs;
        let by_place = members.iter().find(|member| member.ledger_name() == self.ledger_name);
        let (Some(member), Some(commit)) =
            (by_place.or(members.iter().find(|member| member.name == self.name)), run.commit())
        else {
            return Ok(());
        };
        self.first.get_or_insert(run.sequence);
        let has_moved = self.last_place.replace(member.ledger_name()).is_some_and(|last| last != member.ledger_name());
        let restart = commit.provenance.as_ref().and_then(|provenance| provenance.restarts.get(&member.name)).copied();
        match restart {
            Some(true) => self.start_again(None, FIRST_RUN, reader),
            Some(false) => self.start_again(Some("it or the journal was restored or reset"), run.sequence, reader),
            None if has_moved => self.start_again(Some("it was moved"), run.sequence, reader),
            None => {}
        }
        if run.has_abandoned(&member.name) {
            self.start_again(Some("a run gave it up"), run.sequence + 1, reader);
            self.abandoned.push(run.sequence);
            return Ok(());
        }
        if member.mode == Mode::Replace {
            self.start_again(None, FIRST_RUN, reader);
        }
        let (written, deleted) =
            (commit.rows.get(&member.name).copied().unwrap_or(0), commit.deleted.get(&member.name));

        self.loads += u64::from(written > 0);
        self.rows = match member.mode {
            Mode::Replace => Some(written),
            Mode::Append => self.rows.map(|rows| rows + written),
            Mode::ReplacePartitions => self
                .rows
                .zip(deleted.and_then(|deleted| deleted.rows))
                .and_then(|(rows, gone)| (rows + written).checked_sub(gone)),
            Mode::Upsert | Mode::Mirror => None,
        };
        let of_group =
            |plan: &&Plan| members.iter().any(|first| first.name == plan.output && first.shares_group_with(member));
        commit
            .plans
            .iter()
            .find(of_group)
            .filter(|plan| plan.sink.name() == self.sink)
            .map_or(Ok(()), |plan| reader.expect(member.mode, plan))
    }

    /// `start` is the first run that the history covers.
    pub(super) fn close(&mut self, start: u64, reader: &mut dyn ReadBack) {
        if start > FIRST_RUN && !self.is_settled {
            self.doubt = Some("the history starts after its first run");
            reader.excuse_before(self.first.unwrap_or(start).min(start));
        }
    }

    /// Whether all its rows came in one commit, after which every mode holds the same ones.
    pub(super) fn has_one_load(&self) -> bool {
        self.loads <= 1 && self.doubt.is_none()
    }

    pub(super) fn abandonment(&self) -> Option<Finding> {
        let sequence = self.abandoned.first()?;
        Some(Finding::Differs(format!("run #{sequence} gave it up, so it lacks some or all of that run's rows")))
    }

    pub(super) fn compare_count(&self, found: u64) -> Finding {
        match (self.rows, self.doubt) {
            (_, Some(doubt)) => {
                Finding::Unchecked(format!("its {} cannot be counted against the history, since {doubt}", rows(found)))
            }
            (None, _) => Finding::Unchecked(format!(
                "its {} cannot be counted against the history, which does not say how many were new",
                rows(found)
            )),
            (Some(expected), _) if expected == found => {
                Finding::Agrees(format!("it has {}, as the history says", rows(found)))
            }
            (Some(expected), _) => Finding::Differs(format!(
                "it has {}, and the history says {expected}; something else has changed it",
                rows(found)
            )),
        }
    }

    fn start_again(&mut self, doubt: Option<&'static str>, unknown_before: u64, reader: &mut dyn ReadBack) {
        (self.rows, self.doubt, self.is_settled) = (Some(0), doubt, true);
        if doubt.is_none() {
            self.abandoned.clear();
        }
        reader.forget();
        reader.excuse_before(unknown_before);
    }
}

const FIRST_RUN: u64 = 1;

pub(super) fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}
