//! Selects, joins, set operations and subqueries.

use super::Type::{self, Bool, Decimal, Int, Text};
use super::{Generator, Scope, TABLES, TYPES};

impl Generator {
    /// Its columns are named `c0`, `c1` and so on.
    pub(super) fn set_operation(&mut self, types: &[Type], outer: &Scope) -> String {
        let mut sql = self.select(types, outer);
        while self.takes_room(7) {
            let widened =
                Vec::from_iter(types.iter().map(|&kind| if kind == Decimal && self.one_in(3) { Int } else { kind }));
            let operator = self.pick(&["union", "union all", "except", "except all", "intersect", "intersect all"]);
            sql = format!("{sql} {operator} {}", self.select(&widened, outer));
        }
        sql
    }

    pub(super) fn order_and_limit(&mut self, columns: usize) -> String {
        let keys = Vec::from_iter((1..=columns).map(|column| format!("{column}{}", self.direction())));
        format!(
            " order by {}{}",
            keys.join(", "),
            self.pick(&["", " limit 1", " limit 3", " limit 2 offset 1", " offset 2"])
        )
    }

    fn select(&mut self, types: &[Type], outer: &Scope) -> String {
        let (from, own) = self.joins(outer);
        let condition = self.condition(&own, outer);
        let (mut grouping, mut scope, mut has_window) = (String::new(), own.clone(), false);
        if self.one_in(4) {
            (grouping, scope) = self.grouping(&own, types);
        } else if self.one_in(4) {
            scope.extend(outer.iter().cloned());
        }
        // PostgreSQL would take an aggregate inside a subquery for the outer query's.
        let room = if grouping.is_empty() { 0 } else { std::mem::take(&mut self.room) };
        let items = Vec::from_iter(types.iter().enumerate().map(|(index, &kind)| {
            let is_window = !has_window && grouping.is_empty() && self.one_in(8);
            has_window |= is_window;
            let item = match is_window {
                true => self.window(kind, &own),
                false => self.expression(kind, &scope, if grouping.is_empty() { 2 } else { index % 2 }),
            };
            format!("{item} as c{index}")
        }));
        self.room += room;
        let distinct = if self.one_in(8) { "distinct " } else { "" };
        format!("select {distinct}{} from {from}{condition}{grouping}", items.join(", "))
    }

    fn condition(&mut self, own: &Scope, outer: &Scope) -> String {
        let mut terms = Vec::from_iter(self.link(own, outer).filter(|_| !self.one_in(4)));
        if self.one_in(3) {
            let scope = if self.one_in(3) { [&own[..], outer].concat() } else { own.clone() };
            terms.push(self.expression(Bool, &scope, 2));
        }
        let word = if self.one_in(6) { " or " } else { " and " };
        if terms.is_empty() { String::new() } else { format!(" where {}", terms.join(word)) }
    }

    /// Compares a column of each scope.
    fn link(&mut self, left: &Scope, right: &Scope) -> Option<String> {
        let kind = self.pick(&[Int, Int, Int, Text]);
        let operator = self.pick(&["=", "=", "=", "=", "=", "<", ">=", "<>", "is not distinct from"]);
        Some(format!("{} {operator} {}", self.column(kind, left)?, self.column(kind, right)?))
    }

    /// The clauses, and the keys and aggregates that the select list may then name.
    fn grouping(&mut self, rows: &Scope, types: &[Type]) -> (String, Scope) {
        let mut scope = Scope::from_iter((0..self.random.usize(..3)).map(|_| self.pick(rows)));
        scope.dedup();
        let keys = Vec::from_iter(scope.iter().map(|(key, _)| key.as_str())).join(", ");
        let mut clauses = match self.random.usize(..8) {
            _ if keys.is_empty() => " ".to_owned(),
            0 => format!(" group by rollup ({keys})"),
            1 => format!(" group by cube ({keys})"),
            _ => format!(" group by {keys}"),
        };
        for &kind in types {
            scope.push((self.aggregate(kind, rows, false).replace("{}", ""), kind));
        }
        if self.one_in(4) {
            clauses += &format!(" having count(*) {}", self.pick(&["> 1", "= 0", "< 3"]));
        }
        (clauses, scope)
    }

    fn joins(&mut self, outer: &Scope) -> (String, Scope) {
        let (mut sql, mut scope, mut has_keys) = self.table(outer);
        while self.takes_room(3) {
            if self.one_in(8) {
                let (derived, columns) = self.derived(&[&scope[..], outer].concat());
                sql += &self.pick(&[" cross join lateral §", " left join lateral § on true"]).replace('§', &derived);
                scope.extend(columns);
                continue;
            }
            let (table, columns, is_plain) = self.table(outer);
            let join = self.pick(&["join", "join", "left join", "left join", "right join", "full join"]);
            if has_keys && is_plain && self.one_in(2) {
                // A second `using` needs each name to stand once on its left.
                let (keys, both) = self.pick(&[("k", false), ("k", false), ("k, s", true), ("s, k", true)]);
                sql += &format!(" {join} {table} using ({keys})");
                scope.extend(columns);
                // Inner queries have tables with these names too, so the bare key is only offered at the top.
                has_keys = both;
                if outer.is_empty() && (self.room == 0 || self.one_in(2)) {
                    scope.extend(std::iter::repeat_n(("k".to_owned(), Int), 4));
                    self.room = 0;
                }
                continue;
            }
            let equal = self.column(Int, &scope).zip(self.column(Int, &columns)).map(|(a, b)| format!("{a} = {b}"));
            // PostgreSQL needs an equality for a full join.
            let mut on = if join == "full join" { equal } else { self.link(&scope, &columns) };
            scope.extend(columns);
            if on.is_some() && self.one_in(4) {
                on = on.map(|on| format!("{on} and {}", self.expression(Bool, &scope, 1)));
            }
            sql += &on.map_or(format!(" cross join {table}"), |on| format!(" {join} {table} on {on}"));
            has_keys = false;
        }
        (sql, scope)
    }

    /// Also tells whether it is a plain table.
    fn table(&mut self, outer: &Scope) -> (String, Scope, bool) {
        if self.takes_room(6) {
            let (sql, columns) = self.derived(outer);
            return (sql, columns, false);
        }
        let ((table, columns), alias) = (self.pick(&TABLES), self.alias());
        (format!("{table} {alias}"), columns.map(|(name, _, kind)| (format!("{alias}.{name}"), kind)).into(), true)
    }

    fn derived(&mut self, outer: &Scope) -> (String, Scope) {
        let types = [vec![Int], self.types()].concat();
        let (sql, alias) = (self.limited(&types, outer), self.alias());
        let columns = types.iter().enumerate().map(|(index, &kind)| (format!("{alias}.c{index}"), kind));
        (format!("({sql}) {alias}"), columns.collect())
    }

    fn limited(&mut self, types: &[Type], outer: &Scope) -> String {
        let sql = self.set_operation(types, outer);
        if self.one_in(5) { sql + &self.order_and_limit(types.len()) } else { sql }
    }

    pub(super) fn subquery(&mut self, kind: Type, scope: &Scope) -> String {
        let outer = if self.one_in(4) { Scope::new() } else { scope.clone() };
        let compared = self.pick(&TYPES);
        let value = self.expression(compared, scope, 0);
        match self.random.usize(..if kind == Bool { 8 } else { 2 }) {
            0 => format!("({} order by 1{} limit 1)", self.set_operation(&[kind], &outer), self.direction()),
            1 => {
                let (from, own) = self.joins(&outer);
                let aggregate = self.aggregate(kind, &own, false).replace("{}", "");
                format!("(select {aggregate} from {from}{})", self.condition(&own, &outer))
            }
            2..=4 => format!("({}exists ({}))", self.pick(&["", "not "]), self.limited(&[Int], &outer)),
            _ => {
                let test = self.pick(&["in", "in", "not in", "not in", "> any", "<= all", "= all", "<> any"]);
                format!("({value} {test} ({}))", self.limited(&[compared], &outer))
            }
        }
    }
}
