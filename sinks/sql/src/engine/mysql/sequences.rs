//! MariaDB's sequences, on which a column's default may draw. `AUTO_INCREMENT` moves by itself.

use fanfold::Result;
use fanfold_database::{Dialect, TableName};

use super::catalog::{THIS_TABLE, parts};
use crate::sequences::Sequence;
use crate::session::Session;
use crate::target::Target;

pub(super) async fn find_all(session: &mut Session, target: &Target) -> Result<Vec<Sequence>> {
    let sql = format!(
        "SELECT column_name, column_default FROM information_schema.columns WHERE {THIS_TABLE} \
         AND column_default LIKE 'nextval(%' AND version() LIKE '%MariaDB%' ORDER BY ordinal_position"
    );
    let mut sequences = Vec::new();
    for row in session.query(sql, &parts(&target.table)).await? {
        let (Some(column), Some(name)) = (target.position(row.text(0)), drawn_on(row.text(1))) else { continue };
        let sql = format!(
            "SELECT CAST(increment AS char), CAST(minimum_value AS char), CAST(maximum_value AS char) FROM {}",
            name.quoted(Dialect::MySql)
        );
        let help =
            format!("grant SELECT and INSERT on `{name}`, to move it past the rows' values of `{}`", row.text(0));
        let row = session.query_one(sql, &[]).await.map_err(|error| error.with_help(help))?;
        // With an increment of 0, the server keeps to its own `auto_increment_increment`.
        let increment = row.number(0).filter(|increment| *increment != 0).unwrap_or(1);
        let (min, max) = (row.number(1).unwrap_or(i64::MIN), row.number(2).unwrap_or(i64::MAX));
        sequences.push(Sequence { name, column, increment, min, max });
    }
    Ok(sequences)
}

/// SETVAL ignores a value that the sequence has passed.
pub(super) async fn advance(session: &mut Session, sequence: &Sequence, furthest: i64) -> Result<()> {
    let name = sequence.name.quoted(Dialect::MySql);
    let row = session.query_one(format!("SELECT CAST(next_not_cached_value AS char) FROM {name}"), &[]).await?;
    let (_, value) = sequence.steps(row.number(0).unwrap_or_default(), furthest);
    session.execute(format!("SELECT SETVAL({name}, {value})")).await
}

/// The sequence in a default that is exactly ``nextval(`shop`.`ids`)``.
fn drawn_on(default: &str) -> Option<TableName> {
    let (schema, name) = default.strip_prefix("nextval(`")?.strip_suffix("`)")?.split_once("`.`")?;
    let name = TableName { schema: Some(schema.replace("``", "`")), name: name.replace("``", "`") };
    (default == format!("nextval({})", name.quoted(Dialect::MySql))).then_some(name)
}
