//! The settings under which a PostgreSQL database reads and shows dates and times for a client such as psql.
//!
//! The driver overrides them when it connects, and the server then no longer says what they would have been.

use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, Row, raw_sql};

use crate::DatabaseUrl;
use crate::address::Address;

/// From the weakest to the strongest. `initdb` gives the log the server's zone, which any role may read.
const FOR_ROLE_AND_DATABASE: &str = "
    SELECT 'timezone=' || current_setting('log_timezone'), -1
    UNION ALL
    SELECT unnest(setconfig), (setrole <> 0)::int * 2 + (setdatabase <> 0)::int FROM pg_catalog.pg_db_role_setting
    WHERE setrole IN (0, (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = session_user))
      AND setdatabase IN (0, (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()))
    UNION ALL
    SELECT 'files', -1 WHERE has_table_privilege('pg_catalog.pg_file_settings', 'SELECT')
                         AND has_function_privilege('pg_catalog.pg_show_all_file_settings()', 'EXECUTE')
    ORDER BY 2";
const IN_FILES: &str = "SELECT name || '=' || setting FROM pg_catalog.pg_file_settings WHERE applied ORDER BY seqno";

/// A time zone and an order of day and month. The default is the driver's: UTC, and the month first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Locale {
    time_zone: Option<String>,
    date_style: Option<String>,
}

impl Locale {
    /// Asks the server. `PGTZ`, `PGDATESTYLE` and the URL's `options` come before its own settings.
    pub async fn of(url: &DatabaseUrl, connection: &mut PgConnection) -> sqlx::Result<Self> {
        let mut settings = texts(connection, FOR_ROLE_AND_DATABASE).await?;
        if settings.iter().any(|setting| setting == "files") {
            let after_log = settings.iter().position(|setting| setting.starts_with("timezone=")).map_or(0, |at| at + 1);
            settings.splice(after_log..after_log, texts(connection, IN_FILES).await?);
        }
        if let Address::Postgres(options) = &url.address {
            let words = options.get_options().unwrap_or_default().split_whitespace();
            settings.extend(words.map(|word| word.trim_start_matches("--").trim_start_matches("-c").to_owned()));
        }
        let last = |variable: &str, name: &str| {
            let pairs = settings.iter().filter_map(|setting| setting.split_once('='));
            let set = pairs.rev().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned());
            std::env::var(variable).ok().filter(|value| !value.is_empty()).or(set)
        };
        Ok(Self { time_zone: last("PGTZ", "timezone"), date_style: last("PGDATESTYLE", "datestyle") })
    }

    /// Statements that apply it to the open transaction. Dates are still written in ISO 8601.
    pub fn statements(&self) -> String {
        let [zone, style] = [(&self.time_zone, "UTC"), (&self.date_style, "MDY")]
            .map(|(value, default)| value.as_deref().unwrap_or(default).replace('\\', "\\\\").replace('\'', "''"));
        format!("SET LOCAL TimeZone = E'{zone}'; SET LOCAL DateStyle = E'{style}'; SET LOCAL DateStyle = 'ISO'")
    }
}

async fn texts(connection: &mut PgConnection, sql: &'static str) -> sqlx::Result<Vec<String>> {
    raw_sql(sql).fetch_all(connection).await?.iter().map(|row| row.try_get_unchecked(0)).collect()
}
