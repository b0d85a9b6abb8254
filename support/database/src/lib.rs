//! What fanfold's SQL source and sink share: URLs, connections and their watchdog, errors and quoted names.
//!
//! This crate serves those two alone. Its API may change in any release.

mod address;
mod connect;
mod declared;
mod errors;
mod locale;
mod names;
mod watchdog;

pub use address::{DatabaseUrl, Dialect, url_key};
pub use connect::{Connection, SqliteAccess};
pub use declared::{DeclaredType, DeclaredTypes};
pub use errors::database_error;
pub use locale::Locale;
pub use names::TableName;
pub use watchdog::Watchdog;
