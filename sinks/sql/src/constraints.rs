//! What a table demands of its rows beside their types, as its catalog has it. Expressions are in its own dialect.

use fanfold_database::TableName;

use crate::session::Row;
use crate::settings::listed;
use crate::target::{Column, Target};

#[derive(Default)]
pub(crate) struct Constraints {
    pub(crate) columns: Vec<Storage>,
    pub(crate) checks: Vec<Check>,
    pub(crate) uniques: Vec<Unique>,
    pub(crate) foreign_keys: Vec<ForeignKey>,
    /// Those of any table that point at this one, and keep its rows from being deleted.
    pub(crate) referenced_by: Vec<ForeignKey>,
}

/// How a temporary table holds a column, so that its values compare as they do in the table.
#[derive(Default)]
pub(crate) struct Storage {
    pub(crate) name: String,
    /// A type that takes whatever the encoder gives.
    pub(crate) loaded_as: String,
    /// The column's own type, where that may refuse some of those values.
    pub(crate) conversion: Option<Conversion>,
    /// What it gets where the rows lack it, unless that is null or comes from a sequence.
    pub(crate) default: Option<String>,
    pub(crate) is_generated: bool,
}

pub(crate) struct Conversion {
    /// As in "type `inet`".
    pub(crate) what: String,
    /// It is false, or raises an error, for a value that the type refuses.
    pub(crate) test: String,
    /// The rest of an ALTER TABLE.
    pub(crate) alteration: String,
}

pub(crate) struct Check {
    /// As in "check constraint `positive`".
    pub(crate) what: String,
    pub(crate) expression: String,
}

#[derive(Default)]
pub(crate) struct Unique {
    pub(crate) name: String,
    pub(crate) parts: Vec<UniquePart>,
    /// The rows that a partial index covers.
    pub(crate) predicate: Option<String>,
    pub(crate) nulls_are_equal: bool,
}

pub(crate) struct UniquePart {
    pub(crate) expression: String,
    /// Set if it is a whole column.
    pub(crate) column: Option<String>,
    /// Whether only the same text is equal, if it is text.
    pub(crate) is_exact: bool,
}

pub(crate) struct ForeignKey {
    pub(crate) name: String,
    pub(crate) child: TableName,
    pub(crate) columns: Vec<String>,
    pub(crate) parent: TableName,
    pub(crate) parent_columns: Vec<String>,
}

impl Constraints {
    /// Those of the table that the run will create.
    pub(crate) fn of_new_table(target: &Target) -> Self {
        let part = |column: Column| UniquePart {
            expression: target.dialect.quote(&column.name),
            column: Some(column.name),
            is_exact: true,
        };
        let key = Unique { parts: target.key_columns().into_iter().map(part).collect(), ..Unique::default() };
        Self { uniques: Vec::from_iter((!target.key.is_empty()).then_some(key)), ..Self::default() }
    }

    pub(crate) fn storage(&self, column: &str) -> Option<&Storage> {
        self.columns.iter().find(|storage| storage.name == column)
    }
}

impl Unique {
    pub(crate) fn expressions(&self) -> impl Iterator<Item = &String> {
        self.parts.iter().map(|part| &part.expression).chain(&self.predicate)
    }

    /// Whether it is an upsert's own key.
    pub(crate) fn is_on(&self, key: &[Column]) -> bool {
        let is_in_key = |part: &UniquePart| key.iter().any(|column| part.column.as_ref() == Some(&column.name));
        self.predicate.is_none() && self.parts.len() == key.len() && self.parts.iter().all(is_in_key)
    }

    pub(crate) fn describe(&self) -> String {
        let parts = self.parts.iter().map(|part| part.column.as_ref().unwrap_or(&part.expression));
        format!("{} on {}", named("unique key", &self.name), listed(parts))
    }

    pub(crate) fn only_column(&self) -> Option<&str> {
        if let [only] = &self.parts[..] { only.column.as_deref() } else { None }
    }
}

impl ForeignKey {
    pub(crate) fn describe(&self) -> String {
        format!("{} on {}", named("foreign key", &self.name), listed(&self.columns))
    }

    /// Gathers rows of an id, a name, the child's schema, name and column, and the same of the parent.
    pub(crate) fn all(rows: &[Row]) -> Vec<Self> {
        let key = |rows: &[Row]| {
            let table = |at| TableName {
                schema: Some(rows[0].text(at).to_owned()).filter(|schema| !schema.is_empty()),
                name: rows[0].text(at + 1).to_owned(),
            };
            let columns = |at| rows.iter().map(|row| row.text(at).to_owned()).collect();
            Self {
                name: rows[0].text(1).to_owned(),
                child: table(2),
                columns: columns(4),
                parent: table(5),
                parent_columns: columns(7),
            }
        };
        rows.chunk_by(|a, b| a.text(0) == b.text(0)).map(key).collect()
    }
}

fn named(kind: &str, name: &str) -> String {
    if name.is_empty() { format!("the {kind}") } else { format!("{kind} `{name}`") }
}

/// Whether an expression may use a column. Saying yes in doubt only costs sending that column to the server.
pub(crate) fn mentions(expression: &str, column: &str) -> bool {
    let (expression, column) = (expression.to_lowercase(), column.to_lowercase());
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let stands_alone =
        |(at, _)| !expression[..at].ends_with(is_word) && !expression[at + column.len()..].starts_with(is_word);
    column.contains(['"', '`', '\'']) || expression.match_indices(&column).any(stands_alone)
}
