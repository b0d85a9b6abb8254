//! What one task reads of a table or a query.

use fanfold::{Error, Result};
use fanfold_database::{DatabaseUrl, Dialect, Locale, TableName};
use serde::{Deserialize, Serialize};

use crate::column::{Column, columns_changed};
use crate::cursor::CursorRange;
use crate::origin::Origin;
use crate::selection::Selection;
use crate::session::{Receiver, Session};
use crate::snapshot::{Access, SharedSnapshot};

/// A range is worth its connection and its files from 16 MiB on, in the usual pages of 8 KiB.
const PAGES_PER_RANGE: u64 = 2048;
/// From 1 MiB on, a faster form of the rows is worth the query that asks whether there is one.
const BULK_PAGES: u64 = 128;
/// More than a page holds, so that a range's rows are numbered after those of the ranges before it.
const ROWS_PER_PAGE: i64 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scan {
    /// A task on another machine may have another value of a variable in the URL or the query.
    pub(crate) origin: Origin,
    pub(crate) columns: Vec<Column>,
    pub(crate) locale: Locale,
    /// `None` reads every row, in no particular order.
    pub(crate) stretch: Option<CursorRange>,
    /// Set for one of a source's `tables`.
    pub(crate) table: Option<ListedTable>,
    /// The size of a PostgreSQL table that can be read in ranges, or zero.
    pub(crate) pages: u64,
    /// The first page, and the one after the last unless that is the end.
    pub(crate) range: Option<(u64, Option<u64>)>,
    pub(crate) access: Access,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListedTable {
    pub(crate) name: TableName,
    /// PostgreSQL's, as it follows FROM.
    pub(crate) relation: Option<String>,
}

impl Scan {
    pub(crate) fn new(origin: Origin, columns: Vec<Column>, locale: Locale) -> Self {
        Self { origin, columns, locale, stretch: None, table: None, pages: 0, range: None, access: Access::Own }
    }

    /// Cuts it into at most so many, and begins the snapshot if it is not to be alone in it.
    pub(crate) async fn split(
        mut self,
        url: &DatabaseUrl,
        shared: &SharedSnapshot,
        most: usize,
        is_shared: bool,
    ) -> Result<Vec<Self>> {
        let ranges = (self.pages / PAGES_PER_RANGE).min(most as u64);
        if ranges > 1 || is_shared {
            self.access = shared.access(url).await?;
        }
        if ranges < 2 || self.access == Access::Lent {
            return Ok(vec![self]);
        }
        let start = |range: u64| self.pages * range / ranges;
        let range = |range| Self {
            range: Some((start(range), (range + 1 < ranges).then(|| start(range + 1)))),
            ..self.clone()
        };
        Ok((0..ranges).map(range).collect())
    }

    pub(crate) fn rows_before(&self) -> i64 {
        self.range.map_or(0, |(first, _)| first as i64 * ROWS_PER_PAGE)
    }

    pub(crate) fn selection(&self, dialect: Dialect) -> Option<Selection> {
        let ListedTable { name, relation } = self.table.as_ref()?;
        let selection = Selection::of_table(name.clone(), dialect);
        if let Some(relation) = relation {
            let columns = Vec::from_iter(self.columns.iter().map(|column| dialect.quote(&column.name))).join(", ");
            selection.in_full.get_or_init(|| format!("SELECT {columns} FROM {relation}"));
        }
        Some(selection)
    }

    /// Refuses other rows or columns than were planned.
    pub(crate) async fn check(&self, session: &mut Session<'_>) -> Result<()> {
        let origin = Origin::of(session).await?;
        if origin.database != self.origin.database || (self.table.is_none() && origin != self.origin) {
            return Err(Error::refused("a task reaches another database, or has another query, than the driver")
                .with_help("give the executors the same values of the job's variables"));
        }
        // Naming the columns is enough where the catalog is asked for all tables at once.
        let names_columns = self.table.as_ref().is_some_and(|table| table.relation.is_some());
        if names_columns || session.describe(&self.columns).await? == self.columns {
            Ok(())
        } else {
            Err(columns_changed())
        }
    }

    /// Reads every row of its range.
    pub(crate) async fn read(&self, session: &mut Session<'_>, out: &mut impl Receiver) -> Result<()> {
        let filter = match self.range {
            None => String::new(),
            Some((first, None)) => format!(" WHERE ctid >= '({first},0)'"),
            Some((first, Some(end))) => format!(" WHERE ctid >= '({first},0)' AND ctid < '({end},0)'"),
        };
        let sql = format!("{}{filter}", session.selection.statement());
        if self.pages < BULK_PAGES {
            session.scan(&sql, out).await
        } else {
            session.scan_in_bulk(&sql, &self.columns, out).await
        }
    }
}
