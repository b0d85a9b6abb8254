//! Reading only what is new, by a column that never falls.
//!
//! A [`Position`] has a floor, and the fingerprints of the rows that were read at or above it. A run reads from the
//! floor in cursor order, passes over those rows, and raises the floor to the last value less the lookback. Rows whose
//! cursor has no place in the order, such as null, are always read and always told apart by their fingerprints.
//!
//! Below the floor lies the late range, which is searched for rows that were committed after higher ones. It reaches
//! down as far as an open transaction may have written. Below that, every row counts as read.

mod catalog;
mod holds;
mod horizon;
mod ids;
mod late;
mod position;
mod restart;
mod scale;
mod seen;
mod seen_filter;
mod statements;
mod stretch;
mod transactions;

use std::time::Duration;

use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::catalog::primary_key;
pub(crate) use self::position::Position;
use self::position::{Identity, Progress};
use self::scale::Scale;
pub(crate) use self::stretch::CursorRange;
use crate::column::Column;
use crate::origin::Origin;
use crate::session::Session;

/// How far behind the highest cursor value a row may still turn up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Lookback {
    /// For a cursor of dates or timestamps.
    Time(Duration),
    /// For a cursor of numbers.
    Number(u64),
}

impl From<Duration> for Lookback {
    fn from(time: Duration) -> Self {
        Self::Time(time)
    }
}

impl From<u64> for Lookback {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

/// The settings as they were given.
#[derive(Debug, Clone, Default)]
pub(crate) struct Cursor {
    pub(crate) column: Option<String>,
    pub(crate) lookback: Option<Lookback>,
    pub(crate) key: Option<Vec<String>>,
}

impl Cursor {
    pub(crate) fn check(&self) -> Result<()> {
        let given = [("lookback", self.lookback.is_some()), ("key", self.key.is_some())];
        Error::all(given.into_iter().filter(|(_, is_given)| *is_given && self.column.is_none()).map(|(key, _)| {
            Error::invalid(format!("`{key}` needs a `cursor`"))
                .with_help("name a column that never falls, such as an id or the time of the last change")
                .with_setting(key)
        }))
    }

    /// The position to read from, or `None` without a cursor. One that was reached in other rows is refused.
    pub(crate) async fn resume(
        &self,
        session: &mut Session<'_>,
        origin: &Origin,
        columns: &[Column],
        committed: Option<Position>,
    ) -> Result<Option<Position>> {
        let Some(name) = &self.column else { return Ok(None) };
        let cursor = find(columns, name, "cursor")?;
        Error::all(self.key.iter().flatten().filter_map(|name| find(columns, name, "key").err()))?;
        let scale = Scale::of(cursor, session.dialect(), self.lookback)?;
        let identity = Identity {
            database: origin.database.clone(),
            selection: origin.selection.clone(),
            cursor: name.clone(),
            key: self.key.clone(),
            columns: columns.to_vec(),
            scale,
        };
        if let Some(committed) = committed {
            identity.check_same(&committed.identity, session.selection)?;
            return Ok(Some(Position { identity, ..committed }));
        }
        if scale == Scale::Text {
            catalog::check_is_text(session, name).await?;
        }
        let mut primary_key = catalog::primary_key(session).await?;
        if !primary_key.iter().all(|name| columns.iter().any(|column| column.name == *name)) {
            primary_key.clear();
        }
        Ok(Some(Position { identity, primary_key, locale: session.locale.clone(), progress: Progress::default() }))
    }
}

fn find<'a>(columns: &'a [Column], name: &str, setting: &str) -> Result<&'a Column> {
    columns.iter().find(|column| column.name == name).ok_or_else(|| {
        let names: Vec<_> = columns.iter().map(|column| format!("`{}`", column.name)).collect();
        Error::invalid(format!("the source has no column `{name}`"))
            .with_help(format!("its columns are {}", names.join(", ")))
            .with_setting(setting)
    })
}
