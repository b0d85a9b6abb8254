//! Seeded random queries that PostgreSQL accepts and that have one right answer.
//!
//! They keep clear of the differences that docs/transforms.md lists: a decimal is rounded before it is cast to an
//! integer and after it is divided, and `sum` and `extract` are cast to the integers that they are here.

mod expressions;
mod queries;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Type {
    Int,
    Decimal,
    Double,
    Text,
    Bool,
    Date,
    Timestamp,
}

use Type::{Bool, Date, Decimal, Double, Int, Text, Timestamp};

const TYPES: [Type; 11] = [Int, Int, Int, Int, Decimal, Double, Text, Text, Bool, Date, Timestamp];

/// Its name, and its type in SQL and here.
type Column = (&'static str, &'static str, Type);

/// Every table has `k` and `s`, for `using` and `natural`.
const TABLES: [(&str, [Column; 5]); 3] = [
    (
        "a",
        [
            ("k", "int", Int),
            ("s", "text", Text),
            ("n", "int", Int),
            ("d", "numeric(6,2)", Decimal),
            ("day", "date", Date),
        ],
    ),
    (
        "b",
        [
            ("m", "int", Int),
            ("k", "bigint", Int),
            ("s", "text", Text),
            ("x", "float8", Double),
            ("ts", "timestamp", Timestamp),
        ],
    ),
    (
        "c",
        [
            ("s", "text", Text),
            ("f", "boolean", Bool),
            ("e", "numeric(4,1)", Decimal),
            ("due", "date", Date),
            ("k", "int", Int),
        ],
    ),
];

/// The values that an expression can name, as SQL.
type Scope = Vec<(String, Type)>;

pub(super) struct Generated {
    pub(super) sql: String,
    pub(super) is_ordered: bool,
}

pub(super) struct Generator {
    random: fastrand::Rng,
    aliases: usize,
    /// How many more subqueries and joins the query may take.
    room: usize,
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), aliases: 0, room: 3 }
    }

    /// Statements that make the tables, with nulls and duplicates, and now and then with no rows.
    pub(super) fn tables(&mut self) -> String {
        let mut statements = String::new();
        for (table, columns) in TABLES {
            let definition = columns.map(|(name, sql_type, _)| format!("{name} {sql_type}")).join(", ");
            statements += &format!("create temp table {table} ({definition});");
            for _ in 0..if self.one_in(25) { 0 } else { self.random.usize(3..9) } {
                let row = columns.map(|(.., kind)| if self.one_in(6) { "null".to_owned() } else { self.literal(kind) });
                let insert = format!("insert into {table} values ({});", row.join(", "));
                statements += &insert.repeat(if self.one_in(4) { 2 } else { 1 });
            }
        }
        statements
    }

    pub(super) fn query(&mut self) -> Generated {
        let types = self.types();
        let sql = self.set_operation(&types, &Scope::new());
        match self.one_in(4) {
            true => Generated { sql: format!("{sql}{}", self.order_and_limit(types.len())), is_ordered: true },
            false => Generated { sql, is_ordered: false },
        }
    }

    fn types(&mut self) -> Vec<Type> {
        (0..self.random.usize(1..4)).map(|_| self.pick(&TYPES)).collect()
    }

    fn one_in(&mut self, times: usize) -> bool {
        self.random.usize(..times) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn takes_room(&mut self, one_in: usize) -> bool {
        let takes = self.room > 0 && self.one_in(one_in);
        self.room -= usize::from(takes);
        takes
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    fn literal(&mut self, kind: Type) -> String {
        let choices: &[&str] = match kind {
            Int => &["0", "1", "1", "2", "2", "3", "7", "(-2)"],
            Decimal => &["0.0", "1.0", "2.5", "2.0", "(-0.5)", "10.1"],
            Double => &["0", "1", "2.5", "-0.25", "3.5", "1000"],
            Text => &["'a'", "'a'", "'b'", "'B'", "''", "'ab c'", "'12'", "' 7'"],
            Bool => &["true", "false"],
            Date => &["2024-01-31", "2024-02-29", "2024-03-01", "2023-12-31", "1969-12-31", "2999-12-31"],
            Timestamp => &[
                "2024-02-29 00:00:00",
                "2024-01-31 18:30:00",
                "2024-03-01 01:02:03.5",
                "1969-12-31 23:59:59",
                "2400-03-01 12:00:00",
            ],
        };
        let choice = self.pick(choices);
        match kind {
            Double => format!("'{choice}'::float8"),
            Date => format!("date '{choice}'"),
            Timestamp => format!("timestamp '{choice}'"),
            _ => choice.to_owned(),
        }
    }
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Int => "int",
            Decimal => "numeric(12,2)",
            Double => "float",
            Text => "text",
            Bool => "boolean",
            Date => "date",
            Timestamp => "timestamp",
        }
    }
}
