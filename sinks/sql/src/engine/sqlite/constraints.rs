//! Reads a SQLite table's constraints.

use std::collections::HashMap;

use fanfold::Result;
use fanfold_database::{Dialect, TableName};

use super::catalog::FOREIGN_KEYS;
use super::definition::{Token, joined, tokens};
use crate::constraints::{Check, Constraints, ForeignKey, Storage, Unique, UniquePart};
use crate::engine::Table;
use crate::session::{Row, Session};
use crate::target::Column;
use crate::types::ColumnType;

const DIALECT: Dialect = Dialect::Sqlite;

/// The words that start a table's constraint, as opposed to a column.
const CONSTRAINT_WORDS: [&str; 5] = ["constraint", "primary", "unique", "check", "foreign"];

/// The name that a key was given, by whether it is foreign and by its columns in lower case.
type Names = HashMap<(bool, Vec<String>), String>;

pub(super) async fn read(session: &mut Session, name: &TableName, table: &Table) -> Result<Constraints> {
    let found = [name.name.as_str()];
    let created = session.query_one("SELECT sql FROM sqlite_schema WHERE name = ? AND type = 'table'", &found).await?;
    let defaults = session.query("SELECT name, dflt_value FROM pragma_table_xinfo(?)", &found).await?;
    let (mut constraints, mut names) = (Constraints::default(), Names::new());
    for item in tokens(created.text(0)).iter().find_map(Token::items).unwrap_or_default() {
        let first = item.first().filter(|first| !CONSTRAINT_WORDS.iter().any(|word| first.is(word)));
        let column = first.and_then(|first| table.column(&first.name())).map(|found| &found.column);
        note_constraints(&item, column, &mut constraints.checks, &mut names);
        if let Some(column) = column {
            let default = defaults.iter().find(|row| row.text(0) == column.name).map_or("", |row| row.text(1));
            constraints.columns.push(storage(&item, column, default));
        }
    }
    let name_of = |is_foreign: bool, columns: Vec<String>| {
        names.get(&(is_foreign, columns.iter().map(|name| name.to_lowercase()).collect())).cloned()
    };

    constraints.uniques = uniques(session, name).await?;
    for unique in constraints.uniques.iter_mut().filter(|unique| unique.name.is_empty()) {
        unique.name =
            name_of(false, unique.parts.iter().filter_map(|part| part.column.clone()).collect()).unwrap_or_default();
    }
    constraints.foreign_keys = foreign_keys(session, "child.name = ?", name).await?;
    for key in &mut constraints.foreign_keys {
        key.name = name_of(true, key.columns.clone()).unwrap_or_default();
    }
    constraints.referenced_by =
        foreign_keys(session, "parent.name = ? AND k.on_delete IN ('NO ACTION', 'RESTRICT')", name).await?;
    Ok(constraints)
}

fn storage(definition: &[Token<'_>], column: &Column, default: &str) -> Storage {
    let after = |word: &str| definition.windows(2).skip(1).find(|pair| pair[0].is(word)).map(|pair| pair[1].text);
    let collation = after("collate").map(|name| format!(" COLLATE {name}")).unwrap_or_default();
    Storage {
        name: column.name.clone(),
        loaded_as: format!("{}{collation}", affinity_name(&column.holds)),
        conversion: None,
        default: after("as").or(Some(default).filter(|default| !default.is_empty())).map(str::to_owned),
        is_generated: after("as").is_some(),
    }
}

fn affinity_name(holds: &ColumnType) -> &'static str {
    match holds {
        ColumnType::Integer { .. } => "INT",
        ColumnType::Text { .. } => "TEXT",
        ColumnType::Float { .. } => "REAL",
        ColumnType::Numeric => "NUMERIC",
        _ => "BLOB",
    }
}

fn note_constraints(item: &[Token<'_>], column: Option<&Column>, checks: &mut Vec<Check>, names: &mut Names) {
    for (at, token) in item.iter().enumerate() {
        let name = at.checked_sub(2).filter(|&before| item[before].is("constraint")).map(|_| item[at - 1].name());
        if token.is("check")
            && let Some(condition) = item.get(at + 1)
        {
            let what = format!(
                "check constraint `{}`",
                name.unwrap_or_else(|| joined(&condition.items().unwrap_or_default().concat()))
            );
            checks.push(Check { what, expression: condition.text.to_owned() });
        } else if let Some(name) = name {
            let listed = || {
                item[at..]
                    .iter()
                    .find_map(Token::items)
                    .unwrap_or_default()
                    .iter()
                    .filter_map(|item| Some(item.first()?.name()))
                    .collect()
            };
            let columns: Vec<String> = column.map_or_else(listed, |column| vec![column.name.clone()]);
            let is_foreign = token.is("foreign") || token.is("references");
            if is_foreign || token.is("unique") || token.is("primary") {
                names.insert((is_foreign, columns.iter().map(|name| name.to_lowercase()).collect()), name);
            }
        }
    }
}

async fn uniques(session: &mut Session, table: &TableName) -> Result<Vec<Unique>> {
    // A primary key with no index of its own is the row id.
    let sql = "SELECT '', name, 'BINARY', '', 0, 0 FROM pragma_table_xinfo(?1) \
        WHERE pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk') \
        UNION ALL SELECT i.name, c.name, c.coll, (SELECT sql FROM sqlite_schema WHERE name = i.name), i.origin <> 'pk', c.seqno \
        FROM pragma_index_list(?1) i JOIN pragma_index_xinfo(i.name) c WHERE i.\"unique\" AND c.key ORDER BY 5, 1, 6";
    let unique = |rows: &[Row]| {
        let created = tokens(rows[0].text(3));
        let items = created.iter().find_map(Token::items).unwrap_or_default();
        let part = |(place, row): (usize, &Row)| {
            let column = Some(row.text(1).to_owned()).filter(|name| !name.is_empty());
            let written = || {
                let mut item = items.get(place).cloned().unwrap_or_default();
                item.pop_if(|last| last.is("asc") || last.is("desc"));
                format!("({})", joined(&item))
            };
            let expression = column.as_ref().map_or_else(written, |column| DIALECT.quote(column));
            UniquePart {
                expression: format!("{expression} COLLATE {}", DIALECT.quote(row.text(2))),
                column,
                is_exact: row.text(2).eq_ignore_ascii_case("binary"),
            }
        };
        Unique {
            name: if created.is_empty() { "" } else { rows[0].text(0) }.to_owned(),
            parts: rows.iter().enumerate().map(part).collect(),
            predicate: created.iter().position(|token| token.is("where")).map(|at| joined(&created[at + 1..])),
            nulls_are_equal: false,
        }
    };
    Ok(session.query(sql, &[&table.name]).await?.chunk_by(|a, b| a.text(0) == b.text(0)).map(unique).collect())
}

async fn foreign_keys(session: &mut Session, condition: &str, table: &TableName) -> Result<Vec<ForeignKey>> {
    let sql = format!(
        "SELECT child.name || k.id, '', '', child.name, k.\"from\", '', parent.name, (SELECT name FROM pragma_table_xinfo(parent.name) \
         WHERE name = k.\"to\" COLLATE NOCASE OR k.\"to\" IS NULL AND pk = k.seq + 1) FROM {FOREIGN_KEYS} WHERE {condition} ORDER BY 1, k.seq"
    );
    Ok(ForeignKey::all(&session.query(sql, &[&table.name]).await?))
}
