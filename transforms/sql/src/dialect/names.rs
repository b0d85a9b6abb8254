//! Names match regardless of case. DataFusion sees them all in lower case, and results get their spelling back.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, SelectItem, VisitMut, VisitorMut};
use fanfold::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use fanfold::{Error, Result};

use super::visit::walk;
use crate::errors::known_names;
use crate::query::InputTable;

/// A vertex's tables, as their owners spell them.
pub(crate) struct Names {
    tables: Vec<(String, SchemaRef)>,
    /// In lower case, the names that must be written exactly, such as when one table has both `id` and `ID`.
    exact: HashSet<String>,
}

/// What one piece of SQL called things before its names were folded.
#[derive(Default)]
pub(super) struct Spellings {
    aliases: HashMap<String, String>,
    written: HashMap<String, String>,
    pub(super) unknown_tables: Vec<String>,
    pub(super) unknown_columns: Vec<String>,
    pub(super) has_subquery: bool,
}

impl Names {
    pub(super) fn new<'a>(tables: impl IntoIterator<Item = (&'a str, &'a SchemaRef)>) -> Self {
        let tables: Vec<_> = tables.into_iter().map(|(name, schema)| (name.to_owned(), schema.clone())).collect();
        let mut exact = HashSet::new();
        for name in clashes(tables.iter().map(|(name, _)| name)) {
            exact.extend(name.split('.').map(str::to_owned).chain([name.clone()]));
        }
        for (_, schema) in &tables {
            exact.extend(clashes(schema.fields().iter().map(|field| field.name())));
            note_nested_names(schema.fields(), false, &mut exact);
        }
        Self { tables, exact }
    }

    fn fold(&self, name: &str) -> String {
        let lower = name.to_lowercase();
        if self.exact.contains(&lower) { name.to_owned() } else { lower }
    }

    pub(super) fn find_table(&self, name: &str) -> Option<usize> {
        let names = || self.tables.iter().map(|(table, _)| table);
        names()
            .position(|table| table == name)
            .or_else(|| names().position(|table| self.fold(table) == self.fold(name)))
    }

    pub(super) fn unknown_table(&self, name: &str) -> Error {
        let tables = known_names(name, "tables", self.tables.iter().map(|(table, _)| table.as_str()));
        Error::invalid(format!("there is no table `{name}`"))
            .with_help(format!("{tables}, one for each of the transform's `inputs`"))
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().flat_map(|(_, schema)| schema.fields()).map(|field| field.name().as_str())
    }

    /// An input's schema as SQL sees it.
    pub(crate) fn folded_schema(&self, input: usize) -> SchemaRef {
        let fold =
            |field: &Arc<Field>| Field::new(self.fold(field.name()), field.data_type().clone(), field.is_nullable());
        Arc::new(Schema::new(self.tables[input].1.fields().iter().map(fold).collect::<Fields>()))
    }

    /// The aliases of the outermost select list, by folded name. One that only changes case leaves no trace in a plan.
    pub(super) fn result_aliases(&self, statement: &ast::Statement) -> HashMap<String, String> {
        let ast::Statement::Query(query) = statement else { return HashMap::new() };
        let mut body = &*query.body;
        let select = loop {
            match body {
                ast::SetExpr::Select(select) => break select,
                ast::SetExpr::Query(inner) => body = &*inner.body,
                ast::SetExpr::SetOperation { left, .. } => body = &**left,
                _ => return HashMap::new(),
            }
        };
        let alias = |item: &SelectItem| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some((self.fold(&alias.value), alias.value.clone())),
            _ => None,
        };
        select.projection.iter().filter_map(alias).collect()
    }

    /// Folds every name in a syntax tree.
    pub(super) fn fold_all(&self, tree: &mut impl VisitMut) -> Result<Spellings> {
        let (spellings, uses, columns, tables) = Default::default();
        let mut folder = Folder { names: self, spellings, uses, columns, tables };
        walk(tree, &mut folder)?;
        let Folder { mut spellings, uses, columns, tables, .. } = folder;

        // A name that also appears where nothing refers to it is defined there, as an alias.
        let is_only_referred_to = |name: &String, references: &[String]| {
            let folded = self.fold(name);
            let references = references.iter().filter(|other| self.fold(other) == folded).count();
            uses.get(&folded).is_none_or(|uses| *uses <= references)
        };
        let is_column = |name: &String| self.columns().any(|column| self.fold(column) == self.fold(name));
        let is_table = |name: &String| self.find_table(name).is_some();
        spellings.unknown_columns =
            columns.iter().filter(|name| !is_column(name) && is_only_referred_to(name, &columns)).cloned().collect();
        spellings.unknown_tables =
            tables.iter().filter(|name| !is_table(name) && is_only_referred_to(name, &tables)).cloned().collect();
        Ok(spellings)
    }

    /// A folded name as a person would know it.
    pub(super) fn spell<'a>(&'a self, folded: &'a str, spellings: &'a Spellings) -> &'a str {
        let column = self.columns().find(|column| self.fold(column) == folded);
        column.or_else(|| spellings.written.get(folded).map(String::as_str)).unwrap_or(folded)
    }

    /// Follows one of a plan's columns back to the table or the alias that named it.
    pub(super) fn spell_output(&self, plan: &LogicalPlan, index: usize, spellings: &Spellings) -> String {
        let (table, field) = plan.schema().qualified_field(index);
        let from_input = match plan {
            LogicalPlan::TableScan(scan) => match InputTable::of(scan) {
                Some(table) => return self.tables[table.input].1.field(index).name().clone(),
                None => None,
            },
            LogicalPlan::Projection(projection) => match &projection.expr[index] {
                Expr::Column(column) => {
                    projection.input.schema().maybe_index_of_column(column).map(|index| (&*projection.input, index))
                }
                _ => None,
            },
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => plan.inputs().first().map(|input| (*input, index)),
            _ => plan.inputs().into_iter().find_map(|input| {
                input.schema().index_of_column_by_name(table, field.name()).map(|index| (input, index))
            }),
        };
        match from_input {
            Some((input, index)) => self.spell_output(input, index, spellings),
            None => match spellings.aliases.get(field.name()) {
                Some(alias) => alias.clone(),
                None => self.spell(field.name(), spellings).to_owned(),
            },
        }
    }
}

fn clashes<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.map(|name| name.to_lowercase()).filter(|name| !seen.insert(name.clone())).collect()
}

/// A struct's fields are part of its type, so they cannot be renamed.
fn note_nested_names(fields: &Fields, is_nested: bool, exact: &mut HashSet<String>) {
    for field in fields {
        if is_nested && field.name().to_lowercase() != *field.name() {
            exact.insert(field.name().to_lowercase());
        }
        if let DataType::Struct(inner) = field.data_type() {
            note_nested_names(inner, true, exact);
        }
    }
}

struct Folder<'a> {
    names: &'a Names,
    spellings: Spellings,
    uses: HashMap<String, usize>,
    columns: Vec<String>,
    tables: Vec<String>,
}

impl VisitorMut for Folder<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.spellings.has_subquery = true;
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.spellings.aliases.entry(self.names.fold(&alias.value)).or_insert_with(|| alias.value.clone());
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, relation: &mut ObjectName) -> ControlFlow<Error> {
        let parts = relation.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.as_str());
        self.tables.push(parts.collect::<Vec<_>>().join("."));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        match expr {
            ast::Expr::Identifier(name) => self.columns.push(name.value.clone()),
            ast::Expr::CompoundIdentifier(parts) => self.columns.extend(parts.last().map(|name| name.value.clone())),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    /// A number with an exponent is approximate in SQL, and may be far outside any decimal's range.
    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        if let ast::Expr::Value(literal) = expr
            && let ast::Value::Number(digits, _) = &literal.value
            && digits.contains(['e', 'E'])
        {
            let value = ast::Value::SingleQuotedString(digits.clone()).into();
            let data_type = ast::DataType::DoublePrecision;
            *expr = ast::Expr::TypedString(ast::TypedString { data_type, value, uses_odbc_syntax: false });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_ident(&mut self, name: &mut Ident) -> ControlFlow<Error> {
        let folded = self.names.fold(&name.value);
        *self.uses.entry(folded.clone()).or_default() += 1;
        let written = std::mem::replace(&mut name.value, folded.clone());
        self.spellings.written.entry(folded).or_insert(written);
        ControlFlow::Continue(())
    }
}
