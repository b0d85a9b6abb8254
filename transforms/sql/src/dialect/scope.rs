//! The columns that a `from` offers, with those that `using` has merged.

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, ReplaceSelectItem, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};
use fanfold::{Error, Result};

use super::syntax::last_name;

#[derive(Clone, Default)]
pub(super) struct Scope(pub(super) Vec<Part>);

#[derive(Clone)]
pub(super) enum Part {
    Key {
        name: String,
        value: Box<Expr>,
    },
    /// A computed column's name is empty. The `merged` ones are only reached through the table's name.
    Table {
        name: Vec<Ident>,
        columns: Vec<String>,
        merged: Vec<String>,
    },
}

impl Part {
    fn names(&self) -> Vec<&String> {
        match self {
            Self::Key { name, .. } => vec![name],
            Self::Table { columns, merged, .. } => columns.iter().filter(|name| !merged.contains(name)).collect(),
        }
    }

    pub(super) fn value(&self, column: &str) -> Expr {
        let column = Ident::with_quote('"', column);
        match self {
            Self::Key { value, .. } => (**value).clone(),
            Self::Table { name, .. } if name.is_empty() => Expr::Identifier(column),
            Self::Table { name, .. } => Expr::CompoundIdentifier([&name[..], &[column]].concat()),
        }
    }
}

impl Scope {
    pub(super) fn table(name: Vec<Ident>, columns: Vec<String>) -> Self {
        Self(vec![Part::Table { name, columns, merged: Vec::new() }])
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.0.iter().flat_map(Part::names).cloned().collect()
    }

    /// What `table.*` gives.
    pub(super) fn names_of(&self, table: &str) -> Vec<String> {
        let of_table = |part: &Part| match part {
            Part::Table { name, columns, .. } if name.last()?.value == table => Some(columns.clone()),
            _ => None,
        };
        self.0.iter().find_map(of_table).unwrap_or_default()
    }

    pub(super) fn find(&self, name: &str) -> Vec<&Part> {
        self.0.iter().filter(|part| part.names().iter().any(|own| *own == name)).collect()
    }

    /// Takes a column out, for `using` to merge.
    pub(super) fn take(&mut self, key: &str) -> Result<Expr> {
        let value = match self.find(key)[..] {
            [only] => only.value(key),
            [] => return Err(Error::invalid(format!("there is no column `{key}` on one side of `using`"))),
            _ => {
                return Err(Error::invalid(format!("more than one table on one side of `using` has a column `{key}`")));
            }
        };
        self.0.retain_mut(|part| match part {
            Part::Key { name, .. } => name != key,
            Part::Table { merged, .. } => {
                merged.push(key.to_owned());
                true
            }
        });
        Ok(value)
    }

    pub(super) fn has_keys(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Key { .. }))
    }

    /// What `*` stands for: the merged keys, and then each table's other columns.
    pub(super) fn star(&self, options: &WildcardAdditionalOptions) -> Result<Vec<SelectItem>> {
        let dropped = dropped(options);
        let replaced = options.opt_replace.iter().flat_map(|replace| &replace.items);
        let mut mentioned = dropped.iter().chain(replaced.clone().map(|item| &item.column_name.value));
        if let Some(unknown) = mentioned.find(|name| self.find(name).is_empty()) {
            return Err(Error::invalid(format!("there is no column `{unknown}`")));
        }
        let item = |part: &Part| {
            let shown = Vec::from_iter(part.names().into_iter().filter(|name| !dropped.contains(name)));
            let items =
                Vec::from_iter(replaced.clone().filter(|item| shown.contains(&&item.column_name.value)).cloned());
            match part {
                _ if shown.is_empty() => None,
                Part::Key { name, value } => {
                    Some(named_item(items.first().map_or(&**value, |item| &item.expr).clone(), name))
                }
                Part::Table { name, columns, .. } => {
                    let hidden = columns.iter().filter(|name| !shown.contains(name));
                    let hidden = Vec::from_iter(hidden.map(|name| vec![Ident::with_quote('"', name)].into()));
                    let options = WildcardAdditionalOptions {
                        opt_exclude: (!hidden.is_empty()).then_some(ExcludeSelectItem::Multiple(hidden)),
                        opt_except: None,
                        opt_replace: (!items.is_empty()).then_some(ReplaceSelectItem { items }),
                        ..options.clone()
                    };
                    Some(SelectItem::QualifiedWildcard(
                        SelectItemQualifiedWildcardKind::ObjectName(name.clone().into()),
                        options,
                    ))
                }
            }
        };
        Ok(self.0.iter().filter_map(item).collect())
    }
}

/// The columns that `except` or `exclude` takes from a star.
pub(super) fn dropped(options: &WildcardAdditionalOptions) -> Vec<String> {
    let excepted = options
        .opt_except
        .iter()
        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    excepted.map(|name| name.value.clone()).chain(excluded.iter().map(last_name)).collect()
}

pub(super) fn named_item(expr: Expr, name: &str) -> SelectItem {
    match &expr {
        Expr::CompoundIdentifier(parts) if parts.last().is_some_and(|own| own.value == name) => {
            SelectItem::UnnamedExpr(expr)
        }
        _ => SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) },
    }
}
