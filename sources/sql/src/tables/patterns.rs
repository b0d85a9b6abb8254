//! Which tables `tables` and `exclude` name.

use fanfold::{Error, Result};
use fanfold_database::{Dialect, TableName};
use globset::{GlobBuilder, GlobMatcher};

pub(crate) struct Patterns {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

struct Pattern {
    text: String,
    schema: Option<GlobMatcher>,
    name: GlobMatcher,
}

impl Patterns {
    pub(crate) fn new(included: &[String], excluded: &[String], dialect: Dialect) -> Result<Self> {
        if included.is_empty() {
            return Err(Error::invalid("`tables` is empty")
                .with_help("write [\"*\"] for all of them")
                .with_setting("tables"));
        }
        let parse = |texts: &[String], setting| {
            let parsed = texts.iter().map(|text| Pattern::new(text, dialect)).collect::<Result<_>>();
            parsed.map_err(|error| Error::invalid(error.message()).with_setting(setting))
        };
        Ok(Self { included: parse(included, "tables")?, excluded: parse(excluded, "exclude")? })
    }

    /// A pattern with no schema includes from the default one, and excludes from any.
    pub(crate) fn has(&self, table: &TableName, default_schema: &str) -> bool {
        !table.name.starts_with("_fanfold_")
            && self.included.iter().any(|pattern| pattern.matches(table, Some(default_schema)))
            && !self.excluded.iter().any(|pattern| pattern.matches(table, None))
    }

    /// Refuses a pattern that matches nothing, since it is likely misspelt.
    pub(super) fn check_all_match(&self, all: &[TableName], default_schema: &str) -> Result<()> {
        let unmatched = self
            .included
            .iter()
            .filter(|pattern| !all.iter().any(|table| pattern.matches(table, Some(default_schema))));
        Error::all(unmatched.map(|pattern| {
            let some = Vec::from_iter(all.iter().take(5).map(|table| format!("`{table}`"))).join(", ");
            let help = if all.is_empty() {
                "the database shows this user no tables".to_owned()
            } else {
                format!("names keep their case, and views are left out; there are tables such as {some}")
            };
            Error::refused(format!("no table matches `{}`", pattern.text)).with_help(help).with_setting("tables")
        }))
    }
}

impl Pattern {
    fn new(text: &str, dialect: Dialect) -> Result<Self> {
        let glob = |part: &str| {
            let pieces = Vec::from_iter(part.split('*').map(globset::escape)).join("*").replace("**", "*");
            let glob = GlobBuilder::new(&pieces).backslash_escape(false).build();
            glob.map(|glob| glob.compile_matcher())
                .map_err(|cause| Error::invalid(format!("`{text}` is no pattern: {}", cause.kind())))
        };
        let TableName { schema, name } = TableName::parse(text, dialect)?;
        Ok(Self { text: text.to_owned(), schema: schema.as_deref().map(glob).transpose()?, name: glob(&name)? })
    }

    fn matches(&self, table: &TableName, default_schema: Option<&str>) -> bool {
        let is_in_schema = match (&self.schema, &table.schema) {
            (_, None) => true,
            (Some(wanted), Some(own)) => wanted.is_match(own),
            (None, Some(own)) => default_schema.is_none_or(|default| default == own),
        };
        is_in_schema && self.name.is_match(&table.name)
    }
}
