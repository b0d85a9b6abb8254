//! A source that stands for every table that some patterns match.

mod patterns;
mod postgres;

pub(crate) use self::patterns::Patterns;
pub(crate) use self::postgres::{Leaf, PostgresTable, describe_postgres, pages_of};

use std::collections::BTreeMap;

use fanfold::output::SourceTable;
use fanfold::source::Discovery;
use fanfold::{Error, Result};
use fanfold_database::{DeclaredType, DeclaredTypes, Dialect, TableName};

use crate::cell::Cell;
use crate::column::schema_of;
use crate::cursor::primary_key;
use crate::origin::Origin;
use crate::scan::{ListedTable, Scan};
use crate::selection::{Selection, text_literal};
use crate::session::Session;

/// The matching tables, in the order of their own names. `is_strict` refuses a pattern that matches none.
pub(crate) async fn list(session: &mut Session<'_>, patterns: &Patterns, is_strict: bool) -> Result<Vec<TableName>> {
    let sql = match session.dialect() {
        Dialect::Postgres => {
            r"SELECT nspname, relname, current_schema() FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
              WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname NOT LIKE 'pg!_%' ESCAPE '!' AND nspname <> 'information_schema'"
        }
        Dialect::MySql => {
            "SELECT table_schema, table_name, DATABASE() FROM information_schema.tables
             WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND table_schema NOT IN ('mysql', 'sys', 'performance_schema')"
        }
        Dialect::Sqlite => {
            "SELECT '', name, '' FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        }
    };
    let (mut all, mut default_schema) = (Vec::new(), String::new());
    let text = |cell: &Cell<'_>| match *cell {
        // MySQL's names have a binary collation.
        Cell::Bytes(bytes) => Cell::Text(bytes).to_string(),
        other => other.to_string(),
    };
    let note = |cells: &[Cell<'_>]| {
        if let [schema, name, default] = cells {
            all.push(TableName { schema: Some(text(schema)).filter(|schema| !schema.is_empty()), name: text(name) });
            default_schema = text(default);
        }
        Ok(())
    };
    session.for_each(sql, note).await?;
    all.sort_by(|a, b| (&a.name, &a.schema).cmp(&(&b.name, &b.schema)));
    if is_strict {
        patterns.check_all_match(&all, &default_schema)?;
    }
    all.retain(|table| patterns.has(table, &default_schema));
    if all.is_empty() {
        return Err(Error::refused("no table is left to read")
            .with_help("check `tables` and `exclude`")
            .with_setting("tables"));
    }
    let namesakes = all.windows(2).filter(|pair| pair[0].name == pair[1].name).map(|pair| {
        Error::refused(format!("tables {} and {} would both be the port `{}`", pair[0], pair[1], pair[0].name))
            .with_help("`exclude` one of them, and give it a source and outputs of its own")
            .with_setting("tables")
    });
    Error::all(namesakes).map(|()| all)
}

/// Describes each table, to be read whole.
pub(crate) async fn discover(mut session: Session<'_>, patterns: &Patterns) -> Result<Discovery> {
    let (url, locale, catalog) = (session.url, session.locale.clone(), session.selection);
    let (names, origin) = (list(&mut session, patterns, true).await?, Origin::of(&mut session).await?);
    let mut found = Vec::new();
    if url.dialect() == Dialect::Postgres {
        let tables = describe_postgres(&mut session, &names).await?;
        Error::all(tables.iter().filter_map(PostgresTable::denial))?;
        for (table, pages) in tables.iter().zip(pages_of(&mut session, &names).await?) {
            found.push((Scan { pages, ..table.scan(&origin, &locale) }, table.to_source_table(table.key.clone())?));
        }
    } else {
        for name in &names {
            let selection = Selection::of_table(name.clone(), url.dialect());
            let mut own = session.suspend().resume(url, &selection);
            let (columns, facts) = (own.describe(&[]).await?, source_table(&mut own).await?.unwrap_or_default());
            let table = Some(ListedTable { name: name.clone(), relation: None });
            found.push((Scan { table, ..Scan::new(origin.clone(), columns, locale.clone()) }, facts));
            session = own.suspend().resume(url, catalog);
        }
    }
    session.finish(None).await;
    let discovery = |(name, (scan, facts)): (&TableName, (Scan, SourceTable))| {
        let discovery = Discovery::new(schema_of(&scan.columns)).identified_by(&format!("{url}\n{name}"));
        Ok((name.name.clone(), discovery.with_table(facts).with_details(&scan)?))
    };
    let all = Discovery::of_tables(names.iter().zip(found).map(discovery).collect::<Result<_>>()?);
    Ok(match url.dialect() {
        Dialect::Postgres => all,
        _ => all.needing_driver("only PostgreSQL lets another process into a snapshot"),
    })
}

/// What a mirror needs to know of the session's table, unless it reads a query.
pub(crate) async fn source_table(session: &mut Session<'_>) -> Result<Option<SourceTable>> {
    let (dialect, Some(table)) = (session.dialect(), &session.selection.table) else { return Ok(None) };
    let sql = match dialect {
        Dialect::Postgres => {
            let described = describe_postgres(session, std::slice::from_ref(table)).await?.pop();
            return described.map(|table| table.to_source_table(table.key.clone())).transpose();
        }
        Dialect::MySql => format!("SHOW COLUMNS FROM {}", table.quoted(dialect)),
        Dialect::Sqlite => format!("SELECT name, type FROM pragma_table_xinfo({})", text_literal(&table.name, dialect)),
    };
    let mut columns = BTreeMap::new();
    let note = |cells: &[Cell<'_>]| {
        if let [Cell::Text(column) | Cell::Bytes(column), Cell::Text(name) | Cell::Bytes(name), ..] = *cells {
            columns.insert(
                Cell::Text(column).to_string(),
                DeclaredType { name: Cell::Text(name).to_string(), modifier: -1 },
            );
        }
        Ok(())
    };
    session.for_each(&sql, note).await?;
    // The SQL output adds this key where the server demands one, and the source leaves it out.
    let key = primary_key(session).await?.into_iter().filter(|column| column != "_fanfold_row").collect();
    SourceTable::new(key, &DeclaredTypes { dialect, columns }).map(Some)
}
