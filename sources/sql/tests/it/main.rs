//! The SQL source, as a library user meets it.
#![cfg(test)]

mod failures;
mod mysql;
mod postgres;
mod sqlite;
mod support;
