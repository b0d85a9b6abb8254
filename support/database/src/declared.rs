//! A source table's own types, which a mirror in a like database keeps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Dialect;

/// The types of a table's columns, as its database declares them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeclaredTypes {
    /// The kind of database.
    pub dialect: Dialect,
    /// By column.
    pub columns: BTreeMap<String, DeclaredType>,
}

/// One column's type.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeclaredType {
    /// In SQL. PostgreSQL's is without its length or precision.
    pub name: String,
    /// Those, as PostgreSQL packs them; otherwise -1.
    pub modifier: i32,
}
