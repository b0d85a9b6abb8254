//! Settles the names that DataFusion would resolve to another column than PostgreSQL.
//!
//! The key of `using` or `natural` is that of the side that has the row, so those joins become joins with `on`. And
//! inside an expression of `order by` or `having`, a name is the table's column before it is an alias.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Ident, JoinConstraint, JoinOperator as Join, OrderBy, OrderByKind, Query,
    Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, TableWithJoins, VisitMut,
    VisitorMut,
};
use fanfold::{Error, Result};

use super::Names;
use super::chains::balanced;
use super::scope::{Part, Scope, dropped, named_item};
use super::syntax::{call, last_name, template};
use super::visit::{flow, walk};

pub(super) fn resolve(tree: &mut impl VisitMut, names: &Names) -> Result<()> {
    Resolver { names, tables: Vec::new(), scopes: Vec::new(), unnamed: 0 }.exprs(tree, &[])
}

struct Resolver<'a> {
    names: &'a Names,
    /// The common table expressions in sight, with their columns.
    tables: Vec<(String, Vec<String>)>,
    /// The nearest last.
    scopes: Vec<Scope>,
    unnamed: usize,
}

impl Resolver<'_> {
    /// Gives the names of its columns.
    fn query(&mut self, query: &mut Query) -> Result<Vec<String>> {
        let known = self.tables.len();
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        for table in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            if is_recursive && let SetExpr::SetOperation { left, .. } = &*table.query.body {
                let columns = renamed(self.body(&mut left.clone(), None)?, Some(&table.alias));
                self.tables.push((table.alias.name.value.clone(), columns));
            }
            let columns = renamed(self.query(&mut table.query)?, Some(&table.alias));
            self.tables.push((table.alias.name.value.clone(), columns));
        }
        let columns = self.body(&mut query.body, query.order_by.as_mut());
        self.tables.truncate(known);
        columns
    }

    fn body(&mut self, body: &mut SetExpr, order: Option<&mut OrderBy>) -> Result<Vec<String>> {
        match body {
            SetExpr::Select(select) => self.select(select, order),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, right, .. } => self.body(right, None).and(self.body(left, None)),
            SetExpr::Values(values) => {
                self.exprs(values, &[])?;
                Ok((1..=values.rows.first().map_or(0, |row| row.len()))
                    .map(|number| format!("column{number}"))
                    .collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    fn select(&mut self, select: &mut Select, order: Option<&mut OrderBy>) -> Result<Vec<String>> {
        let (mut scope, merges) = (Scope::default(), select.from.iter().any(merges_keys));
        for tables in &mut select.from {
            let joined = self.joined(tables, &scope, merges)?;
            scope.0.extend(joined.0);
        }
        let columns = Vec::from_iter(select.projection.iter().flat_map(|item| item_names(item, &scope)));
        let aliases = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { alias, expr } if own_name(expr) != alias.value => Some(alias.value.clone()),
            _ => None,
        });
        // After grouping, only a key is still a column.
        let hidden = Vec::from_iter(aliases.filter(|alias| match &select.group_by {
            GroupByExpr::Expressions(keys, _) => keys.is_empty() || keys.iter().any(|key| own_name(key) == *alias),
            GroupByExpr::All(_) => false,
        }));

        self.scopes.push(scope.clone());
        for mut item in std::mem::take(&mut select.projection) {
            let name = item_names(&item, &scope).pop().unwrap_or_default();
            self.exprs(&mut item, &[])?;
            match item {
                SelectItem::Wildcard(options) if scope.has_keys() => select.projection.extend(scope.star(&options)?),
                SelectItem::UnnamedExpr(expr) if own_name(&expr) != name => {
                    select.projection.push(named_item(expr, &name))
                }
                other => select.projection.push(other),
            }
        }
        self.exprs(&mut select.distinct, &[])?;
        self.exprs(&mut select.selection, &[])?;
        self.exprs(&mut select.group_by, &[])?;
        let is_grouped = matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if !keys.is_empty());
        self.exprs(&mut select.having, if is_grouped { &hidden } else { &[] })?;
        self.exprs(&mut select.named_window, &[])?;
        self.exprs(&mut select.qualify, &[])?;
        if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = order {
            for key in keys {
                if !matches!(&key.expr, Expr::Identifier(name) if columns.contains(&name.value)) {
                    self.exprs(&mut key.expr, &hidden)?;
                }
            }
        }
        self.scopes.pop();
        Ok(columns)
    }

    /// `before` holds the earlier tables of the same `from`, which a lateral subquery can name.
    fn joined(&mut self, tables: &mut TableWithJoins, before: &Scope, merges: bool) -> Result<Scope> {
        let mut left = self.table(&mut tables.relation, before, merges)?;
        for join in &mut tables.joins {
            let mut right = self.table(&mut join.relation, &Scope([&before.0[..], &left.0].concat()), merges)?;
            let kind = join.join_operator.clone();
            let mut keys = Vec::new();
            self.scopes.push(Scope([&left.0[..], &right.0].concat()));
            self.exprs(&mut join.join_operator, &[])?;
            self.scopes.pop();
            if let Some(constraint) = constraint(&mut join.join_operator) {
                let names = match constraint {
                    JoinConstraint::Using(names) => Some(
                        names
                            .iter()
                            .flat_map(|name| name.0.last()?.as_ident())
                            .map(|name| name.value.clone())
                            .collect(),
                    ),
                    JoinConstraint::Natural => Some(Vec::from_iter(
                        left.names().into_iter().filter(|name| !name.is_empty() && !right.find(name).is_empty()),
                    )),
                    _ => None,
                };
                let mut equal = Vec::new();
                for name in names.iter().flatten() {
                    let (a, b) = (left.take(name)?, right.take(name)?);
                    equal.push(template("$1 = $2", &[&a, &b])?);
                    let value = match kind {
                        Join::FullOuter(_) => call("coalesce", [a, b]),
                        Join::Right(_) | Join::RightOuter(_) | Join::RightSemi(_) | Join::RightAnti(_) => b,
                        _ => a,
                    };
                    keys.push(Part::Key { name: name.clone(), value: Box::new(value) });
                }
                if names.is_some() {
                    let on =
                        if equal.is_empty() { template("true", &[])? } else { balanced(equal, &BinaryOperator::And) };
                    *constraint = JoinConstraint::On(on);
                }
            }
            left = Scope(match kind {
                Join::LeftSemi(_) | Join::LeftAnti(_) => [keys, left.0].concat(),
                Join::RightSemi(_) | Join::RightAnti(_) => [keys, right.0].concat(),
                _ => [keys, left.0, right.0].concat(),
            });
        }
        Ok(left)
    }

    fn table(&mut self, table: &mut TableFactor, before: &Scope, merges: bool) -> Result<Scope> {
        let (own_name, columns, alias) = match table {
            TableFactor::Table { name, alias, .. } => {
                let parts = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()).cloned());
                let name = Vec::from_iter(parts.iter().map(|part| part.value.as_str())).join(".");
                let columns = match (self.tables.iter().rfind(|(own, _)| *own == name), self.names.find_table(&name)) {
                    (Some((_, columns)), _) => columns.clone(),
                    (_, Some(input)) => {
                        self.names.folded_schema(input).fields().iter().map(|field| field.name().clone()).collect()
                    }
                    _ if merges => return Err(self.names.unknown_table(&name)),
                    _ => Vec::new(),
                };
                (parts, columns, alias)
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                self.scopes.push(if *lateral { before.clone() } else { Scope::default() });
                let columns = self.query(subquery)?;
                self.scopes.pop();
                if merges && alias.is_none() {
                    self.unnamed += 1;
                    let name = Ident::new(format!("subquery_{}", self.unnamed));
                    *alias = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
                }
                (Vec::new(), columns, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                match self.joined(table_with_joins, before, merges)? {
                    scope if alias.is_none() => return Ok(scope),
                    scope if scope.has_keys() => {
                        return Err(Error::invalid("not supported: an alias for a join with `using`")
                            .with_help("write it as a subquery"));
                    }
                    scope => (Vec::new(), scope.names(), alias),
                }
            }
            _ => return Ok(Scope::default()),
        };
        let name = alias.as_ref().map_or(own_name, |alias| vec![alias.name.clone()]);
        Ok(Scope::table(name, renamed(columns, alias.as_ref())))
    }

    /// Replaces the merged keys in a clause, and qualifies the columns that an alias has `hidden`.
    fn exprs(&mut self, clause: &mut impl VisitMut, hidden: &[String]) -> Result<()> {
        walk(clause, &mut Clause { resolver: self, hidden, depth: 0 })
    }
}

struct Clause<'a, 'b> {
    resolver: &'a mut Resolver<'b>,
    hidden: &'a [String],
    /// In subqueries, which are resolved by themselves.
    depth: usize,
}

impl VisitorMut for Clause<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.depth += 1;
        flow(if self.depth == 1 { self.resolver.query(query).map(drop) } else { Ok(()) })
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let (0, Expr::Identifier(Ident { value: name, .. })) = (self.depth, &*expr) {
            let mut nearest =
                self.resolver.scopes.iter().rev().map(|scope| scope.find(name)).filter(|found| !found.is_empty());
            if let Some([part]) = nearest.next().as_deref()
                && (matches!(part, Part::Key { .. }) || self.hidden.contains(name))
            {
                *expr = part.value(name);
            }
        }
        ControlFlow::Continue(())
    }
}

fn constraint(join: &mut Join) -> Option<&mut JoinConstraint> {
    match join {
        Join::Join(constraint)
        | Join::Inner(constraint)
        | Join::Left(constraint)
        | Join::LeftOuter(constraint)
        | Join::Right(constraint)
        | Join::RightOuter(constraint)
        | Join::FullOuter(constraint)
        | Join::LeftSemi(constraint)
        | Join::RightSemi(constraint)
        | Join::LeftAnti(constraint)
        | Join::RightAnti(constraint)
        | Join::AsOf { constraint, .. } => Some(constraint),
        _ => None,
    }
}

fn merges_keys(tables: &TableWithJoins) -> bool {
    let is_inside = |table: &TableFactor| matches!(table, TableFactor::NestedJoin { table_with_joins, .. } if merges_keys(table_with_joins));
    let merges = |mut join| matches!(constraint(&mut join), Some(JoinConstraint::Using(_) | JoinConstraint::Natural));
    is_inside(&tables.relation)
        || tables.joins.iter().any(|join| is_inside(&join.relation) || merges(join.join_operator.clone()))
}

fn renamed(mut columns: Vec<String>, alias: Option<&TableAlias>) -> Vec<String> {
    for (name, given) in columns.iter_mut().zip(alias.iter().flat_map(|alias| &alias.columns)) {
        name.clone_from(&given.name.value);
    }
    columns
}

fn own_name(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()).unwrap_or_default(),
        Expr::Nested(inner) => own_name(inner),
        _ => String::new(),
    }
}

fn item_names(item: &SelectItem, scope: &Scope) -> Vec<String> {
    let (mut names, options) = match item {
        SelectItem::UnnamedExpr(expr) => return vec![own_name(expr)],
        SelectItem::ExprWithAlias { alias, .. } => return vec![alias.value.clone()],
        SelectItem::Wildcard(options) => (scope.names(), options),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            (scope.names_of(&last_name(table)), options)
        }
        _ => return Vec::new(),
    };
    let dropped = dropped(options);
    names.retain(|name| !dropped.contains(name));
    names
}
