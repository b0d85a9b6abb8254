//! Adds columns to a table and widens their types, for `new_columns = "add"`.
//!
//! PostgreSQL and SQLite do that inside the loading transaction. MySQL commits at every ALTER, so there it comes just
//! before. Each step is skipped once it is done, so a recovery can take them all again.

use fanfold::arrow::datatypes::DataType;
use fanfold::schema::wider_type;
use fanfold::{Error, Result, fail_point};
use fanfold_database::Dialect;

use crate::columns::find_column;
use crate::engine::{self, Server, Table};
use crate::session::Session;
use crate::target::{Column, Target};
use crate::types::{ColumnType, Kind, plain};

/// Any other name, such as a domain's or `int unsigned`, promises more than a range.
const PLAIN_NUMBERS: [&str; 10] =
    ["tinyint", "smallint", "mediumint", "int", "integer", "bigint", "numeric", "decimal", "real", "float"];

/// The column with a type that also holds every number of the rows' type, if it needs one and there is one.
pub(crate) fn widened(column: &Column, rows: &DataType, dialect: Dialect, server: &Server) -> Option<Column> {
    if dialect == Dialect::Sqlite {
        // Its integer columns store fractions as they are.
        let gains_fractions =
            matches!(column.holds, ColumnType::Integer { .. }) && Kind::of(rows) == Some(Kind::Decimal);
        return gains_fractions.then(|| Column { holds: ColumnType::Numeric, ..column.clone() });
    }
    let own = number_type(column)?;
    let wider = wider_type(&own, plain(rows)).filter(|wider| *wider != own)?;
    let (declared, holds) = engine::catalog(dialect).declare(&wider, None, server)?;
    Some(Column { declared, holds, ..column.clone() }).filter(|wider| is_narrower(column, wider))
}

fn number_type(column: &Column) -> Option<DataType> {
    let declared = column.declared.to_lowercase();
    let is_plain = PLAIN_NUMBERS.contains(&declared.split('(').next()?) && !declared.contains(' ');
    Some(match column.holds {
        ColumnType::Float { bytes: 8, scale: None, .. } => DataType::Float64,
        _ if !is_plain => return None,
        ColumnType::Integer { max: ..=0x7f, .. } => DataType::Int8,
        ColumnType::Integer { max: ..=0x7fff, .. } => DataType::Int16,
        ColumnType::Integer { max: ..=0x7fff_ffff, .. } => DataType::Int32,
        ColumnType::Integer { .. } => DataType::Int64,
        ColumnType::Decimal { limits: Some((precision @ ..=38, scale)) } => {
            DataType::Decimal128(precision.try_into().ok()?, scale.try_into().ok()?)
        }
        ColumnType::Float { scale: None, .. } => DataType::Float32,
        _ => return None,
    })
}

pub(crate) fn is_narrower(column: &Column, other: &Column) -> bool {
    let holds_more =
        |own: &Option<u64>, other: &Option<u64>| own.is_some_and(|own| other.is_none_or(|other| own < other));
    match (&column.holds, &other.holds) {
        (ColumnType::Text { max_chars: own, .. }, ColumnType::Text { max_chars: other, .. }) => {
            return holds_more(own, other);
        }
        (ColumnType::Enum { labels: own }, ColumnType::Enum { labels: other }) => {
            return own.len() < other.len() && own.iter().all(|label| other.contains(label));
        }
        _ => {}
    }
    let types = number_type(column).zip(number_type(other));
    column.holds != other.holds && types.is_some_and(|(own, other)| wider_type(&own, &other) == Some(other))
}

/// The columns that the table has yet to gain, and those that it has yet to widen, each with its type as it is now.
fn pending<'a>(target: &'a Target, table: &'a Table) -> Vec<(&'a Column, Option<&'a Column>)> {
    let now = |column: &Column| {
        find_column(table, &column.name).map(|found| &found.column).filter(|now| !target.dropped.contains(&now.name))
    };
    let columns = |indexes: &'a [usize]| {
        indexes.iter().filter_map(|index| target.columns.get(*index)).map(|column| (column, now(column)))
    };
    let added = columns(&target.added).filter(|(_, now)| now.is_none());
    added
        .chain(columns(&target.widened).filter(|(column, now)| now.is_some_and(|now| is_narrower(now, column))))
        .collect()
}

pub(crate) fn is_pending(target: &Target, table: &Table) -> bool {
    !pending(target, table).is_empty() || target.dropped.iter().any(|name| table.column(name).is_some())
}

/// Gives the table the target's columns.
pub(crate) async fn alter(session: &mut Session, target: &Target, table: &Table) -> Result<()> {
    let (dialect, name) = (target.dialect, target.quoted_table());
    let dropped = target.dropped.iter().filter(|name| table.column(name).is_some());
    let mut changes = Vec::from_iter(dropped.map(|name| format!("DROP COLUMN {}", dialect.quote(name))));
    for (column, now) in pending(target, table) {
        let (quoted, declared) = (dialect.quote(&column.name), &column.declared);
        changes.push(match (now, dialect) {
            // The table's own character set may not hold all of Unicode.
            (None, Dialect::MySql)
                if matches!(column.holds, ColumnType::Text { .. }) && !declared.contains("COLLATE") =>
            {
                format!("ADD COLUMN {quoted} {declared} CHARACTER SET utf8mb4")
            }
            (None, Dialect::MySql) => format!("ADD COLUMN {quoted} {declared} NULL"),
            (None, _) => format!("ADD COLUMN {quoted} {declared}"),
            (Some(now), Dialect::MySql) => {
                let declared = declared.split(" COLLATE ").next().unwrap_or(declared);
                format!("MODIFY COLUMN {quoted} {declared}{}", attributes(session, target, now).await?)
            }
            (Some(_), _) => format!("ALTER COLUMN {quoted} TYPE {declared}"),
        });
    }
    session.on_failure(format!("cannot change the columns of table `{}`", target.table));
    // SQLite takes one change at a time, and the others may copy the table for each statement.
    for changes in changes.chunks(if dialect == Dialect::Sqlite { 1 } else { usize::MAX }) {
        session.execute(format!("ALTER TABLE {name} {}", changes.join(", "))).await?;
        fail_point("sql.altered");
    }
    Ok(())
}

/// What follows a column's type in MySQL, such as its default, which MODIFY drops unless it is given again.
async fn attributes(session: &mut Session, target: &Target, column: &Column) -> Result<String> {
    let created = session.query_one(format!("SHOW CREATE TABLE {}", target.quoted_table()), &[]).await?;
    let start = format!("  {} {}", target.dialect.quote(&column.name), column.declared);
    let rest = created.text(1).lines().find_map(|line| line.strip_prefix(&start));
    // The server writes a backslash as an escape, and this connection reads it as a character.
    rest.filter(|rest| !rest.contains('\\')).map(|rest| rest.trim_end_matches(',').to_owned()).ok_or_else(|| {
        Error::refused(format!(
            "cannot widen column `{}` of table `{}` and keep its attributes",
            column.name, target.table
        ))
        .with_help("alter its type yourself")
    })
}
