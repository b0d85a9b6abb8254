//! Expressions of a given type, from templates.

use super::Type::{self, Bool, Date, Decimal, Double, Int, Text, Timestamp};
use super::{Generator, Scope, TYPES};

/// In a template, `$i`, `$n`, `$x`, `$s`, `$b`, `$d` and `$t` stand for an expression of each type in turn, and `$$`
/// for one type throughout. `$c` is one integer column, and `«a|b»` a choice.
fn templates(kind: Type) -> &'static [&'static str] {
    match kind {
        Int => &[
            "($i «+|-|*» $i)",
            "($i «/|%» nullif($i, 0))",
            "«abs|-»($i)",
            "length($s)",
            "strpos($s, $s)",
            "($d - $d)",
            "cast(«round|floor|ceil|trunc»(«$n|$x») as bigint) % 1000",
            "cast($b as int)",
            "extract(«year|month|day|dow|doy|week|quarter» from «$d|$t»)::int",
            "extract(«day|hour|minute» from $t - $t)::int",
            "extract(«year|month|day» from age($t, $t))::int",
            "case when $c <> 0 then 12 / $c else $i end",
        ],
        Decimal => &[
            "($n «+|-» «$n|$i»)",
            "round($n * «$n|$i», 2)",
            "round($n / nullif(«$n|$i», 0), 2)",
            "«round|trunc»($n, «0|1»)",
            "«abs|-|floor»($n)",
            "cast(«$i|$x|$n» as numeric(14,1))",
        ],
        Double => &[
            "($x «+|-|*» «$x|$i»)",
            "($x / «2|4»)",
            "cast($i as float)",
            "«abs|floor|round»($x)",
            "date_part('«epoch|second»', $t)",
            "date_part('epoch', $t - $t)",
        ],
        Text => &[
            "($s || «$s|$i|$d|$t|$b»)",
            "concat($s, «$i|$b|$t|$s»)",
            "«upper|lower|trim|md5|reverse»($s)",
            "«left|right|substr»($s, cast($i as int))",
            "replace($s, $s, $s)",
            "split_part($s, ' ', «1|2»)",
            "cast(«$i|$b|$d|$t|$t - $t|abs($x)|cast($n as numeric(14,2))» as «text|text|varchar(3)»)",
            "substring($s from '«[a-z]+|\\d»')",
            "to_char($t, '«YYYY-MM|DD Mon HH24:MI»')",
        ],
        Bool => &[
            "($$ «=|!=|<|<=|>|>=» $$)",
            "($$ «=|!=|<|<=|>|>=» $$)",
            "($i «=|<|>» «$i|$n|$x»)",
            "($d «=|<|>=» $t)",
            "($b «and|or» $b)",
            "($b «and|or» $b)",
            "(not $b)",
            "($$ is «not |»null)",
            "($b is «true|not true|false|not false|unknown»)",
            "($$ is «not |»distinct from $$)",
            "($$ «not |»between $$ and $$)",
            "($$ «not |»in ($$, $$«|, null»))",
            "($i «not |»in (1, 2, 3, 7«|, null»))",
            "($s «not |»«like|ilike» '«a%|_|%b%|»')",
            "($t - $t «<|>=» interval '«1 day|36 hours|1 month»')",
            "($c <> 0 and 12 / $c > 3)",
        ],
        Date => &[
            "($d «+|-» cast($i as int) % 1000)",
            "cast($t as date)",
            "date_trunc('«week|month|quarter|year»', $d)::date",
        ],
        Timestamp => &[
            "(«$d|$t» «+|-» interval '«18 hours|1 month|1 year 2 days|90 minutes»')",
            "($t + $i % 100 * interval '«1 day|1 month|45 minutes»')",
            "date_trunc('«hour|day|week|month|year»', $t)",
            "cast($d as timestamp)",
        ],
    }
}

const OF_ANY_TYPE: [&str; 5] = [
    "case when $b then $$ else $$ end",
    "case when $b then $$ end",
    "coalesce($$, $$)",
    "nullif($$, $$)",
    "«greatest|least»($$, $$)",
];

impl Generator {
    pub(super) fn expression(&mut self, kind: Type, scope: &Scope, depth: usize) -> String {
        if depth == 0 || (self.one_in(3) && kind != Bool) {
            return self.column(kind, scope).filter(|_| !self.one_in(6)).unwrap_or_else(|| self.typed_literal(kind));
        }
        if self.takes_room(if kind == Bool { 5 } else { 14 }) {
            return self.subquery(kind, scope);
        }
        let (template, shared) = match self.one_in(5) {
            true => (self.pick(&OF_ANY_TYPE), kind),
            false => (self.pick(templates(kind)), self.pick(&TYPES)),
        };
        self.fill(template, shared, scope, depth - 1)
    }

    pub(super) fn column(&mut self, kind: Type, scope: &Scope) -> Option<String> {
        let fitting = Vec::from_iter(scope.iter().filter(|(_, other)| *other == kind));
        (!fitting.is_empty()).then(|| self.pick(&fitting).0.clone())
    }

    fn typed_literal(&mut self, kind: Type) -> String {
        match kind {
            _ if self.one_in(20) => format!("cast(null as {})", kind.name()),
            Text => format!("{}::text", self.literal(kind)),
            _ => self.literal(kind),
        }
    }

    pub(super) fn fill(&mut self, template: &str, shared: Type, scope: &Scope, depth: usize) -> String {
        let column = self.column(Int, scope).unwrap_or("2".to_owned());
        let chosen = self.choose(template);
        let mut parts = chosen.split('$');
        let mut sql = parts.next().unwrap_or_default().to_owned();
        while let Some(part) = parts.next() {
            let (letter, rest) = if part.is_empty() { ("$", parts.next().unwrap()) } else { part.split_at(1) };
            let kind = "inxsbdt".find(letter).map(|at| [Int, Decimal, Double, Text, Bool, Date, Timestamp][at]);
            sql += &if letter == "c" { column.clone() } else { self.expression(kind.unwrap_or(shared), scope, depth) };
            sql += rest;
        }
        sql
    }

    /// Settles each `«a|b»`.
    fn choose(&mut self, template: &str) -> String {
        let Some((before, rest)) = template.split_once('«') else { return template.to_owned() };
        let (choices, after) = rest.split_once('»').unwrap();
        format!("{before}{}{}", self.pick(&Vec::from_iter(choices.split('|'))), self.choose(after))
    }

    /// An aggregate of the type, with `{}` where a filter or a window may follow the call.
    pub(super) fn aggregate(&mut self, kind: Type, scope: &Scope, in_window: bool) -> String {
        let templates: &[&str] = match kind {
            Bool => &["bool_«and|or»($b){}"],
            _ if self.one_in(3) => &["«min|max»($$){}"],
            Int if in_window => &["count(«*|$s»){}", "cast(sum($i){} as bigint)"],
            Int => &["count(«*|$s|distinct $i|distinct $s»){}", "cast(sum(«|distinct »$i){} as bigint)"],
            Decimal => &["sum($n){}", "round(avg($n){}, 2)", "round(cast(avg($i){} as numeric), 3)"],
            Double => &["sum($x){}"],
            Text if !in_window => &["string_agg(§, ',' order by §){}", "string_agg(distinct §, '' order by § desc){}"],
            _ => &["«min|max»($$){}"],
        };
        let (template, text) = (self.pick(templates), self.column(Text, scope).unwrap_or("'a'::text".to_owned()));
        let room = std::mem::take(&mut self.room);
        let filter = if self.one_in(5) { " filter (where $b){}" } else { "{}" };
        let sql = self.fill(&template.replace("{}", filter), kind, scope, 1).replace('§', &text);
        self.room = room;
        sql
    }

    /// Rows that tie in a window's order are equal in every column, so it does not matter which comes first.
    pub(super) fn window(&mut self, kind: Type, scope: &Scope) -> String {
        let partition = if self.one_in(2) { format!("partition by {} ", self.pick(scope).0) } else { String::new() };
        let (first, _) = self.pick(scope);
        let partial = format!("order by {first}{}", self.direction());
        let total = scope.iter().fold(partial.clone(), |order, (column, _)| format!("{order}, {column}"));
        let (call, window) = match self.random.usize(..6) {
            0 if kind == Int => ("«rank|dense_rank»(){}".to_owned(), partial),
            1 if kind == Int => ("«row_number()|ntile(3)»{}".to_owned(), total),
            0 | 1 => ("«lag|lead»($$«|, 2»){}".to_owned(), total),
            2 => ("«first_value($$)|last_value($$)|nth_value($$, 2)»{}".to_owned(), total + &self.frame("rows")),
            3 => (self.aggregate(kind, scope, true), total + &self.frame("rows")),
            4 => (self.aggregate(kind, scope, true), partial + &self.frame("groups")),
            _ => (self.aggregate(kind, scope, true), if self.one_in(2) { partial } else { String::new() }),
        };
        let call = if call.starts_with('«') { self.fill(&call, kind, scope, 0) } else { call };
        call.replace("{}", &format!(" over ({partition}{window})"))
    }

    fn frame(&mut self, unit: &str) -> String {
        let bounds = "«|| § 1 preceding| § between 1 preceding and 1 following| § between 2 preceding and 1 preceding\
            | § between current row and unbounded following| § between 1 following and 2 following»";
        self.choose(bounds).replace('§', unit)
    }

    pub(super) fn direction(&mut self) -> String {
        self.choose("«|| desc»«||| nulls first| nulls last»")
    }
}
