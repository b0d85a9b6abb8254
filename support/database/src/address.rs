//! A database's URL, which never shows its password.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fanfold::config::Key;
use fanfold::store::resolve_path;
use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ENCODING_HELP: &str = "write it as postgres://user:password@host:port/database, and percent-encode any of \
                             / ? # @ % in the password";

const TLS_PARAMETERS: &[&str] = &["sslmode", "ssl-mode", "ssl-ca", "sslcert", "ssl-cert", "sslkey", "ssl-key"];
const POSTGRES_PARAMETERS: &[&str] =
    &["sslrootcert", "host", "hostaddr", "port", "dbname", "user", "password", "application_name", "options"];
const MYSQL_PARAMETERS: &[&str] = &["sslca", "socket", "tls-sni-servername"];
/// Hosted services put these in the URLs that they hand out. They have no effect here.
const IGNORED_PARAMETERS: &[&str] = &["channel_binding", "charset", "gssencmode", "statement-cache-capacity"];

/// A kind of database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// SQLite.
    Sqlite,
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    MySql,
}

/// A parsed `url` setting. `Display` and `Debug` leave out the user, the password and the parameters.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(crate) address: Address,
    pub(crate) connect_timeout: Duration,
}

#[derive(Clone)]
pub(crate) enum Address {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
    MySql(Box<MySqlConnectOptions>),
}

impl DatabaseUrl {
    /// Parses a URL without connecting. A relative SQLite path starts at `folder`. Errors name the setting `url`.
    pub fn parse(url: &str, folder: Option<&Path>) -> Result<Self> {
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let parsed = match scheme.to_ascii_lowercase().as_str() {
            "sqlite" => sqlite_path(rest).map(|path| Self::sqlite(folder.unwrap_or(Path::new("")).join(path))),
            "postgres" | "postgresql" => Self::server(url, Dialect::Postgres),
            "mysql" | "mariadb" => Self::server(url, Dialect::MySql),
            _ => Err(Error::invalid("the URL must start with `sqlite:`, `postgres:` or `mysql:`")),
        };
        parsed.map_err(|error| error.with_setting("url"))
    }

    /// The URL of a SQLite file.
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        Self { address: Address::Sqlite(path.into()), connect_timeout: DEFAULT_CONNECT_TIMEOUT }
    }

    /// The kind of database.
    pub fn dialect(&self) -> Dialect {
        match self.address {
            Address::Sqlite(_) => Dialect::Sqlite,
            Address::Postgres(_) => Dialect::Postgres,
            Address::MySql(_) => Dialect::MySql,
        }
    }

    /// A SQLite database's file, absolute and with links followed; `None` for a server.
    pub fn sqlite_path(&self) -> Result<Option<PathBuf>> {
        match &self.address {
            Address::Sqlite(path) => resolve_path(path).map(Some),
            _ => Ok(None),
        }
    }

    fn server(text: &str, dialect: Dialect) -> Result<Self> {
        let malformed = |why: &str| Error::invalid(format!("the URL is malformed: {why}")).with_help(ENCODING_HELP);
        let mut url = Url::parse(text).map_err(|cause| malformed(&cause.to_string()))?;
        // A raw / ? or # in a password pushes the rest of it into parts of the URL that messages show.
        let is_misplaced = |part: &str| part.contains('@');
        if url.fragment().is_some()
            || url.cannot_be_a_base()
            || is_misplaced(url.path())
            || url.query_pairs().any(|(key, _)| is_misplaced(&key))
        {
            return Err(malformed("it has a stray character"));
        }
        let connect_timeout = keep_driver_parameters(&mut url, dialect)?;
        let unusable = |cause| Error::invalid("the URL cannot be used").because(cause);
        let address = if dialect == Dialect::Postgres {
            let mut options = PgConnectOptions::from_url(&url).map_err(unusable)?;
            if options.get_application_name().is_none() {
                options = options.application_name("fanfold");
            }
            // A pooler refuses the first setting, and its next server connection would lack a named statement.
            let options = options.extra_float_digits(None).statement_cache_capacity(0);
            Address::Postgres(Box::new(options.disable_statement_logging()))
        } else {
            // The driver would change what `||` means in a user's query.
            let options = MySqlConnectOptions::from_url(&url).map_err(unusable)?.pipes_as_concat(false);
            Address::MySql(Box::new(options.disable_statement_logging()))
        };
        Ok(Self { address, connect_timeout })
    }
}

/// The path is taken as it is written, since it often comes from a variable that nobody percent-encoded.
fn sqlite_path(rest: &str) -> Result<&str> {
    let path = rest.strip_prefix("//").unwrap_or(rest);
    let path = ["?mode=rwc", "?mode=rw", "?mode=ro"].iter().find_map(|mode| path.strip_suffix(mode)).unwrap_or(path);
    let help = "give a file's path, as in sqlite://out/report.db";
    if path.is_empty() || path.starts_with(":memory:") {
        return Err(Error::invalid("the URL names no SQLite file").with_help(help));
    }
    if path.rsplit_once('?').is_some_and(|(_, query)| query.contains('=') && !query.contains('/')) {
        return Err(Error::invalid("a SQLite URL takes no parameters").with_help(help));
    }
    Ok(path)
}

/// Refuses unknown parameters, which the driver would skip or log with their values, and gives `connect_timeout`.
fn keep_driver_parameters(url: &mut Url, dialect: Dialect) -> Result<Duration> {
    let own = if dialect == Dialect::Postgres { POSTGRES_PARAMETERS } else { MYSQL_PARAMETERS };
    let mut timeout = DEFAULT_CONNECT_TIMEOUT;
    let mut kept = Vec::new();
    for (key, value) in url.query_pairs().into_owned() {
        if own.contains(&key.as_str()) || TLS_PARAMETERS.contains(&key.as_str()) {
            kept.push((key, value));
        } else if key == "connect_timeout" {
            let seconds = value.parse().ok().filter(|seconds| *seconds > 0);
            let seconds = seconds.ok_or_else(|| Error::invalid("`connect_timeout` must be a number of seconds"))?;
            timeout = Duration::from_secs(seconds);
        } else if !IGNORED_PARAMETERS.contains(&key.as_str()) && !key.starts_with("keepalives") {
            let known = [own, TLS_PARAMETERS, &["connect_timeout"]].concat().join(", ");
            // With no user before it, an @ may end a password of which this name is a piece.
            let may_be_secret = url.username().is_empty() && url.as_str().contains('@');
            let name = if may_be_secret { String::new() } else { format!(" `{key}`") };
            return Err(Error::invalid(format!("the URL has an unknown parameter{name}"))
                .with_help(format!("the parameters are {known}")));
        }
    }
    url.query_pairs_mut().clear().extend_pairs(kept);
    Ok(timeout)
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, socket, host, port, database) = match &self.address {
            Address::Sqlite(path) => return write!(f, "sqlite://{}", path.display()),
            Address::Postgres(to) => ("postgres", to.get_socket(), to.get_host(), to.get_port(), to.get_database()),
            Address::MySql(to) => ("mysql", to.get_socket(), to.get_host(), to.get_port(), to.get_database()),
        };
        let host = socket.map_or_else(|| host.to_owned(), |socket| socket.display().to_string());
        write!(f, "{scheme}://{host}:{port}/{}", database.unwrap_or_default())
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The `url` of a SQL source or output in a job file.
pub fn url_key() -> Key<String> {
    Key::url_or_file("url", "A sqlite:, postgres: or mysql: URL.", "sqlite", |url| {
        url.strip_prefix("sqlite:").map(|file| file.strip_prefix("//").unwrap_or(file))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn password_is_never_shown_however_the_url_is_broken() {
        for password in ["hunter2", "12/hunter2", "12?hunter2", "12?hunter2=x", "12#hunter2", "x/hunter2", "a@hunter2"]
        {
            for scheme in ["postgres://", "mysql://", "oracle://", "postgres:", ""] {
                let shown = format!("{:?}", DatabaseUrl::parse(&format!("{scheme}me:{password}@db:1/shop"), None));
                assert!(!shown.contains("hunter2"), "{shown}");
            }
        }
        let url = DatabaseUrl::parse("postgresql://db:1/shop?password=hunter2&sslmode=require", None).unwrap();
        assert_eq!(url.to_string(), "postgres://db:1/shop");
    }

    #[test]
    fn misspelled_parameter_is_refused() {
        let error = DatabaseUrl::parse("postgres://me@db/shop?sslmod=verify-full", None).unwrap_err();
        assert_eq!((error.message(), error.setting()), ("the URL has an unknown parameter `sslmod`", Some("url")));
    }

    #[test]
    fn sqlite_paths_are_literal_and_start_at_the_folder() {
        let shown = |url| DatabaseUrl::parse(url, Some(Path::new("/jobs"))).map(|url| url.to_string());
        assert_eq!(shown("sqlite://out/100%25 a.db").unwrap(), "sqlite:///jobs/out/100%25 a.db");
        assert_eq!(shown("sqlite:a.db?mode=rwc").unwrap(), "sqlite:///jobs/a.db");
        assert_eq!(shown("sqlite:///data/a.db").unwrap(), "sqlite:///data/a.db");
        assert!(shown("sqlite::memory:").is_err());
    }
}
