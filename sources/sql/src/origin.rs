//! Which rows a session would read.

use fanfold::Result;
use fanfold_database::Dialect;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::session::Session;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) database: String,
    /// A digest of the query, which may hold a secret.
    pub(crate) selection: String,
}

impl Origin {
    pub(crate) async fn of(session: &mut Session<'_>) -> Result<Self> {
        let selection = format!("{:032x}", XxHash3_128::oneshot(session.selection.sql.as_bytes()));
        Ok(Self { database: database_name(session).await?, selection })
    }
}

/// Leaves out the host and the folder, which a failover or a move changes while the rows stay the same.
async fn database_name(session: &mut Session<'_>) -> Result<String> {
    let sql = match session.dialect() {
        Dialect::Postgres => "SELECT current_database()",
        Dialect::MySql => "SELECT IFNULL(DATABASE(), '')",
        Dialect::Sqlite => {
            let path = session.url.sqlite_path()?.unwrap_or_default();
            return Ok(path.file_name().unwrap_or_default().to_string_lossy().into_owned());
        }
    };
    Ok(session.texts(sql, 0).await?.concat())
}
