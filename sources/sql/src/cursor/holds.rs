//! How far below the floor the transactions that are open may still commit rows.
//!
//! Each run finds a [safe](Horizon::safe) mark, then lists the open transactions, and only then takes its snapshot.
//! So a transaction that is not listed is either in the snapshot, or writes nothing below that mark. One that is listed
//! for the first time began after the last commit's list, and holds the range open from that commit's safe mark.

use std::time::Duration;

use fanfold::Result;
use serde::{Deserialize, Serialize};

use super::horizon::{HOUR, Horizon};
use super::position::Position;
use super::scale::{Mark, Scale};
use super::statements::Statements;
use super::transactions::{ASKING_PAUSE, OpenTransactions, Transaction, Writers};
use crate::cell::Cell;
use crate::session::Session;

/// How long a transaction is taken to last where the server cannot list them.
const LONGEST_UNLISTED: i64 = HOUR;

/// Holds that end within this of each other are kept as one.
const HOLD_STEP: i64 = HOUR / 12;

/// A first run has no earlier mark to go by. It allows this for a listed transaction's times.
const FIRST_LOOKBACK: i64 = 24 * HOUR;

/// And this many rows for an unlisted transaction's other values.
const FIRST_LOOKBACK_ROWS: u64 = 50_000;

/// Most transactions end in this time, which spares keeping a fingerprint of each row of the run.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Holds {
    /// The lowest mark that a transaction may write if it is not among `open`.
    safe: Option<Mark>,
    open: Vec<Hold>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Hold {
    /// The lowest mark that may be written. `None` is below them all.
    from: Option<Mark>,
    #[serde(flatten)]
    end: End,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum End {
    Transaction(String),
    /// By the server's clock, in microseconds since 1970.
    Until(i64),
}

/// Brings a position's holds up to date.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct HoldUpdater {
    pub(super) horizon: Horizon,
    pub(super) writers: Writers,
}

impl Holds {
    pub(super) fn at(safe: Option<Mark>) -> Self {
        Self { safe, open: Vec::new() }
    }

    /// No row below this can be missing from a snapshot that is taken from now on.
    pub(super) fn settled(&self) -> Option<Mark> {
        self.open.iter().map(|hold| &hold.from).fold(&self.safe, Ord::min).clone()
    }

    fn of(&self, transaction: &Transaction) -> Option<&Hold> {
        let is_its = |hold: &&Hold| matches!(&hold.end, End::Transaction(id) if transaction.continues(id));
        self.open.iter().filter(is_its).min_by_key(|hold| &hold.from)
    }
}

impl HoldUpdater {
    /// The holds for the next snapshot. The session must be in no transaction, and is left in none.
    pub(super) async fn holds(&self, session: &mut Session<'_>, position: &Position, may_wait: bool) -> Result<Holds> {
        let scale = position.identity.scale;
        let before = position.progress.holds();
        let mut holds = Holds { safe: before.safe.clone().max(self.horizon.safe.clone()), open: Vec::new() };
        let listed = match self.writers.ask(session).await? {
            OpenTransactions::Open(listed) => listed,
            OpenTransactions::Unknown { clock } => {
                holds.open = self.unlisted(session, position, &before, clock).await?;
                return Ok(holds);
            }
        };
        let timed = before.open.iter().filter(|hold| matches!(hold.end, End::Until(_)));
        let unlisted_from = timed.map(|hold| &hold.from).fold(&before.safe, Ord::min);
        let hold = |transaction: Transaction, known: &Holds| {
            let from = match known.of(&transaction) {
                Some(hold) => hold.from.clone(),
                // It was listed under another id, if at all.
                None if transaction.is_prepared => self.lowest(&transaction, before.settled(), scale),
                None => self.lowest(&transaction, unlisted_from.clone(), scale),
            };
            Hold { from, end: End::Transaction(transaction.id) }
        };
        let mut has_newcomers = listed.iter().any(|transaction| before.of(transaction).is_none());
        holds.open = listed.into_iter().map(|transaction| hold(transaction, &before)).collect();

        let mut waited = Duration::ZERO;
        while has_newcomers && (may_wait || before.safe.is_none()) && waited < PATIENCE {
            tokio::time::sleep(ASKING_PAUSE).await;
            waited += ASKING_PAUSE;
            let OpenTransactions::Open(mut listed) = self.writers.ask(session).await? else { break };
            listed.retain(|transaction| transaction.is_prepared || holds.of(transaction).is_some());
            has_newcomers = listed.iter().any(|transaction| before.of(transaction).is_none());
            holds.open = listed.into_iter().map(|transaction| hold(transaction, &holds)).collect();
        }
        Ok(holds)
    }

    /// The lowest mark that a newly listed transaction may write, given one that was safe before it began.
    fn lowest(&self, transaction: &Transaction, safe: Option<Mark>, scale: Scale) -> Option<Mark> {
        let Horizon { newest, lag, .. } = &self.horizon;
        let start = transaction.start.and_then(|start| scale.at(start - lag));
        match start {
            Some(_) if !transaction.writes_source => safe.max(start),
            _ if safe.is_none() && scale.is_time() => {
                newest.iter().chain(&start).min().map(|mark| scale.earlier(mark, FIRST_LOOKBACK))
            }
            _ => safe,
        }
    }

    /// Holds that run out, for a server that does not list its transactions.
    async fn unlisted(
        &self,
        session: &mut Session<'_>,
        position: &Position,
        before: &Holds,
        clock: i64,
    ) -> Result<Vec<Hold>> {
        let scale = position.identity.scale;
        let mut from = before.safe.clone();
        if scale.is_time() {
            from = from.max(self.horizon.newest.as_ref().map(|newest| scale.earlier(newest, LONGEST_UNLISTED)));
        } else if from.is_none() {
            let statements = Statements::new(session.dialect(), session.selection, position);
            let take = |cells: &[Cell<'_>]| cells.iter().try_for_each(|at| scale.mark(*at).map(|at| from = Some(at)));
            session.begin().await?;
            session.for_each(&statements.newest_places(None, 1, FIRST_LOOKBACK_ROWS), take).await?;
            session.end().await?;
        }
        let end = End::Until(((clock + LONGEST_UNLISTED) / HOLD_STEP + 1) * HOLD_STEP);
        let mut holds = Vec::new();
        for hold in &before.open {
            match hold.end {
                End::Until(time) if time <= clock => {}
                End::Until(_) if hold.end != end => holds.push(hold.clone()),
                _ => from = from.min(hold.from.clone()),
            }
        }
        holds.push(Hold { from, end });
        Ok(holds)
    }
}
