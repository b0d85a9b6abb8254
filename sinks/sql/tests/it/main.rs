//! The SQL sink against real databases, read back with plain SQL and with Python's drivers.
#![cfg(test)]

/// Makes a test of each `async fn(Db)` for each database, in a new one of its own.
macro_rules! on_every_database {
    ($($case:ident),* $(,)?) => {
        on!(sqlite, Sqlite, [], $($case),*);
        on!(postgres, Postgres, [ignore = "needs PostgreSQL; run scripts/test"], $($case),*);
        on!(mysql, MySql, [ignore = "needs MariaDB; run scripts/test"], $($case),*);
    };
}

macro_rules! on {
    ($module:ident, $dialect:ident, $attributes:tt, $($case:ident),*) => {
        mod $module {
            $(on!(@case $dialect, $attributes, $case);)*
        }
    };
    (@case $dialect:ident, [$($attribute:meta)?], $case:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $case() {
            super::$case(crate::support::Db::new(fanfold_database::Dialect::$dialect).await).await;
        }
    };
}

mod access;
mod compiler;
mod conformance;
mod deletions;
mod faults;
mod foreign_keys;
mod locks;
mod marks;
mod modes;
mod refusals;
mod rules;
mod sequences;
mod support;
mod types;
mod values;
