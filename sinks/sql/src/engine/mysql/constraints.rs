//! Reads the constraints of a table in MySQL or MariaDB.

use fanfold::Result;
use fanfold_database::{Dialect, TableName};

use super::catalog::{THIS_TABLE, folded, parts};
use crate::constraints::{Check, Constraints, Conversion, ForeignKey, Storage, Unique, UniquePart};
use crate::session::{Row, Session};

const DIALECT: Dialect = Dialect::MySql;

pub(super) async fn read(session: &mut Session, name: &TableName) -> Result<Constraints> {
    let (table, is_mariadb) =
        (parts(name), session.query_one("SELECT version()", &[]).await?.text(0).contains("MariaDB"));
    // MySQL's catalog escapes the quotes in an expression.
    let expression = |text: &str| if is_mariadb { text.to_owned() } else { unescaped(text) };

    let sql = format!(
        "SELECT column_name, column_type, character_set_name, collation_name, column_default, generation_expression, extra, \
         CAST(column_default IS NOT NULL AS char) FROM information_schema.columns WHERE {THIS_TABLE} ORDER BY ordinal_position"
    );
    let storage = |row: &Row| {
        let is_generated = !row.text(5).is_empty();
        let default = match row.text(4) {
            _ if is_generated => Some(expression(row.text(5))),
            default if !row.is_true(7) || default.contains("nextval(") => None,
            default if is_mariadb || row.text(6).contains("DEFAULT_GENERATED") => Some(expression(default)),
            default => Some(format!("'{}'", default.replace('\\', "\\\\").replace('\'', "''"))),
        };
        Storage { default, is_generated, ..storage(row) }
    };
    let columns = session.query(sql, &table).await?.iter().map(storage).collect();

    let sql = match is_mariadb {
        true => "SELECT constraint_name, check_clause FROM information_schema.check_constraints WHERE constraint_schema = ? AND table_name = ? ORDER BY 1".to_owned(),
        false => format!(
            "SELECT constraint_name, check_clause FROM information_schema.table_constraints \
             JOIN information_schema.check_constraints USING (constraint_schema, constraint_name) \
             WHERE {THIS_TABLE} AND constraint_type = 'CHECK' AND enforced = 'YES' ORDER BY 1"
        ),
    };
    let check =
        |row: &Row| Check { what: format!("check constraint `{}`", row.text(0)), expression: expression(row.text(1)) };
    let checks = session.query(sql, &table).await?.iter().map(check).collect();

    let sql = format!(
        "SELECT index_name, column_name, CAST(sub_part AS char), {} FROM information_schema.statistics \
         WHERE {THIS_TABLE} AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index",
        if is_mariadb { "''" } else { "expression" }
    );
    let part = |row: &Row| {
        let (expression, column) = match (row.text(1), row.text(2)) {
            ("", _) => (expression(row.text(3)), None),
            (column, "") => (DIALECT.quote(column), Some(column.to_owned())),
            (column, length) => (format!("LEFT({}, {length})", DIALECT.quote(column)), None),
        };
        UniquePart { expression, column, is_exact: false }
    };
    let unique = |rows: &[Row]| Unique {
        name: rows[0].text(0).to_owned(),
        parts: rows.iter().map(part).collect(),
        ..Unique::default()
    };
    let uniques = session.query(sql, &table).await?.chunk_by(|a, b| a.text(0) == b.text(0)).map(unique).collect();

    let restricting = "referenced_table_schema = ? AND referenced_table_name = ? AND (constraint_schema, constraint_name) NOT IN \
        (SELECT constraint_schema, constraint_name FROM information_schema.referential_constraints \
        WHERE delete_rule NOT IN ('RESTRICT', 'NO ACTION'))";
    let own = foreign_keys(session, THIS_TABLE, name).await?;
    Ok(Constraints {
        columns,
        checks,
        uniques,
        foreign_keys: own,
        referenced_by: foreign_keys(session, restricting, name).await?,
    })
}

fn storage(row: &Row) -> Storage {
    let (column, declared, charset) = (row.text(0), row.text(1), row.text(2));
    let name = DIALECT.quote(column);
    // An enum compares as its text does, and its labels may have escapes that a load's session does not read.
    let declared = if declared.starts_with("enum(") { "varchar(255)" } else { declared };
    let own = if charset.is_empty() {
        declared.to_owned()
    } else {
        format!("{declared} CHARACTER SET {charset} COLLATE {}", row.text(3))
    };
    let (loaded_as, limit) = match charset {
        "" if declared.starts_with("timestamp") => (
            "datetime(6)".to_owned(),
            Some(("the range".to_owned(), format!("{name} IS NULL OR coalesce(unix_timestamp({name}), 0) >= 1"))),
        ),
        "" | "utf8mb4" => (own.clone(), None),
        _ => {
            let test = format!(
                "CAST(CONVERT(CONVERT({name} USING {charset}) USING utf8mb4) AS binary) = CAST({name} AS binary)"
            );
            ("longtext CHARACTER SET utf8mb4".to_owned(), Some((format!("the character set `{charset}`"), test)))
        }
    };
    let conversion = limit.map(|(what, test)| Conversion {
        what: format!("{what} of column `{column}`"),
        test,
        alteration: format!("MODIFY {name} {own} NULL"),
    });
    Storage { name: column.to_owned(), loaded_as, conversion, ..Storage::default() }
}

async fn foreign_keys(session: &mut Session, condition: &str, name: &TableName) -> Result<Vec<ForeignKey>> {
    let [schema, table, parent_schema, parent] =
        ["table_schema", "table_name", "referenced_table_schema", "referenced_table_name"].map(folded);
    let sql = format!(
        "SELECT concat_ws('.', table_schema, table_name, constraint_name), constraint_name, {schema}, {table}, column_name, \
         {parent_schema}, {parent}, referenced_column_name FROM information_schema.key_column_usage \
         WHERE referenced_table_name IS NOT NULL AND {condition} ORDER BY 1, ordinal_position"
    );
    Ok(ForeignKey::all(&session.query(sql, &parts(name)).await?))
}

fn unescaped(text: &str) -> String {
    Vec::from_iter(text.split("\\\\").map(|piece| piece.replace("\\'", "'"))).join("\\")
}
