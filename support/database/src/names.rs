//! Names of tables and columns, kept as text in SQL.

use std::fmt;

use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::Dialect;

impl Dialect {
    /// Quotes one name, so that any text stands for itself.
    pub fn quote(self, name: &str) -> String {
        // SQLite reads an unknown name in double quotes as a string; backticks make it an error.
        let quote = if self == Self::Postgres { "\"" } else { "`" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }
}

/// A `table` setting: `name` or `schema.name`, each taken literally, case included.
///
/// A part that holds a dot goes in double quotes, as in `sales."v1.2"`. SQLite has no schemas, so there a dot is part
/// of the name, except in a leading `main.`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The schema, which MySQL calls a database.
    pub schema: Option<String>,
    /// The table's own name.
    pub name: String,
}

impl TableName {
    /// Parses the setting. Errors name the setting `table`.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        let invalid = |why: &str| Error::invalid(format!("the table name `{text}` {why}")).with_setting("table");
        let mut parts = Vec::new();
        let mut rest = Some(text);
        while let Some(remaining) = rest {
            let (part, after) = quoted_part(remaining).unwrap_or_else(|| match remaining.split_once('.') {
                Some((part, after)) => (part.to_owned(), Some(after)),
                None => (remaining.to_owned(), None),
            });
            parts.push(part);
            rest = after;
        }
        if dialect == Dialect::Sqlite {
            let skipped = usize::from(parts.len() > 1 && parts[0] == "main");
            parts = vec![parts[skipped..].join(".")];
        }
        if parts.iter().any(|part| part.is_empty() || part.contains('\0')) {
            return Err(invalid("is empty, has an empty part, or holds a NUL character"));
        }
        match (parts.pop(), parts.pop(), parts.is_empty()) {
            (Some(name), schema, true) => Ok(Self { schema, name }),
            _ => Err(invalid("has more parts than `schema.table`").with_help("put a name with dots in double quotes")),
        }
    }

    /// The name as it goes into SQL.
    pub fn quoted(&self, dialect: Dialect) -> String {
        match &self.schema {
            Some(schema) => format!("{}.{}", dialect.quote(schema), dialect.quote(&self.name)),
            None => dialect.quote(&self.name),
        }
    }
}

/// A leading part in double quotes, and what follows its dot. Quotes anywhere else are ordinary characters.
fn quoted_part(text: &str) -> Option<(String, Option<&str>)> {
    let mut rest = text.strip_prefix('"')?;
    let mut part = String::new();
    loop {
        let (before, after) = rest.split_once('"')?;
        part.push_str(before);
        match after.strip_prefix('"') {
            Some(more) => rest = more,
            None if after.is_empty() => return Some((part, None)),
            None => return Some((part, Some(after.strip_prefix('.')?))),
        }
        part.push('"');
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |name: &str| if name.contains(['.', '"']) { Dialect::Postgres.quote(name) } else { name.to_owned() };
        match &self.schema {
            Some(schema) => write!(f, "{}.{}", part(schema), part(&self.name)),
            None => f.write_str(&part(&self.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_split_at_an_unquoted_dot_and_stay_text() {
        let quoted = |text, dialect| TableName::parse(text, dialect).unwrap().quoted(dialect);
        assert_eq!(quoted("Sales.Order Lines", Dialect::Postgres), r#""Sales"."Order Lines""#);
        assert_eq!(quoted(r#"sales."v1.""2""#, Dialect::Postgres), r#""sales"."v1.""2""#);
        assert_eq!(quoted(r#"a"; drop table b"#, Dialect::Postgres), r#""a""; drop table b""#);
        assert_eq!(quoted("a`b", Dialect::MySql), "`a``b`");
        assert_eq!(quoted("main.v1.2", Dialect::Sqlite), "`v1.2`");
        for bad in ["", "a.", "a.b.c", "a\0"] {
            assert_eq!(TableName::parse(bad, Dialect::Postgres).unwrap_err().setting(), Some("table"));
        }
    }
}
