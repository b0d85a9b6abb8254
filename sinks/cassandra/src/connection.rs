//! The driver's session, and what its errors mean.

use std::time::Duration;

use fanfold::{Error, ErrorKind, Result};
use fanfold_staging::take_cell;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::deserialize::row::DeserializeRow;
use scylla::errors::{DbError, ExecutionError, PrepareError, RequestAttemptError};
use scylla::response::query_result::QueryResult;
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::prepared::PreparedStatement;
use scylla::statement::{Consistency, Statement};

use crate::address::Address;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// How many requests are under way at once.
pub(crate) const CONCURRENCY: usize = 256;
/// After each, a request that found the cluster busy is tried again. Then the whole call is.
const PAUSES: [Duration; 3] = [Duration::from_millis(50), Duration::from_millis(250), Duration::from_secs(1)];

pub(crate) struct Connection {
    pub(crate) session: Session,
    pub(crate) address: Address,
}

/// Values that are in Cassandra's own form already, as the staged cells are.
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a>(pub(crate) &'a [&'a [u8]]);

impl Connection {
    pub(crate) async fn open(address: Address) -> Result<Self> {
        let profile =
            ExecutionProfile::builder().consistency(Consistency::LocalOne).request_timeout(Some(ANSWER_LIMIT));
        // The keyspace's replication is all that token-aware routing needs of the schema.
        let mut builder = SessionBuilder::new()
            .known_nodes(&address.nodes)
            .default_execution_profile_handle(profile.build().into_handle())
            .connection_timeout(CONNECT_LIMIT)
            .keyspaces_to_fetch([address.keyspace.clone(), address.keyspace.to_lowercase()])
            .fetch_schema_metadata(false)
            .tls_context(address.tls()?);
        if let Some((user, password)) = &address.login {
            builder = builder.user(user, password);
        }
        if let Some(datacenter) = &address.datacenter {
            builder = builder.prefer_datacenter(datacenter.clone());
        }
        let why = match tokio::time::timeout(CONNECT_LIMIT + ANSWER_LIMIT, builder.build()).await {
            Ok(Ok(session)) => return Ok(Self { session, address }),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => "it does not answer".to_owned(),
        };
        // The driver wraps these five deep, and hides some of the layers.
        let is_final = ["uthentication", "certificate"].iter().any(|sign| why.contains(sign))
            && !why.contains("Unable to perform");
        let why = why.rsplit_once("failed with: ").map_or(&*why, |(_, cause)| cause);
        Err(Error::new(
            if is_final { ErrorKind::Refused } else { ErrorKind::Transient },
            format!("cannot connect to {address}: {why}"),
        )
        .with_help("check that Cassandra is running, and the URL's host, port, user, password, `tls` and `ca`")
        .with_setting("url"))
    }

    /// For the marks and for keys that are looked up, which must never be older than a write that was acknowledged.
    pub(crate) fn quorum(&self) -> Consistency {
        if self.address.datacenter.is_some() { Consistency::LocalQuorum } else { Consistency::Quorum }
    }

    /// `what` follows "cannot" in an error.
    pub(crate) async fn prepare(
        &self,
        what: &str,
        text: String,
        consistency: Consistency,
    ) -> Result<PreparedStatement> {
        let mut prepared = self.session.prepare(text).await.map_err(|cause| self.failed(what, &cause.into()))?;
        prepared.set_consistency(consistency);
        prepared.set_is_idempotent(true);
        Ok(prepared)
    }

    pub(crate) async fn execute(
        &self,
        what: &str,
        statement: &PreparedStatement,
        cells: Cells<'_>,
    ) -> Result<QueryResult> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let error = match self.session.execute_unpaged(statement, cells).await {
                Ok(result) => return Ok(result),
                Err(cause) => self.failed(what, &cause),
            };
            tokio::time::sleep(pauses.next().filter(|_| error.kind() == ErrorKind::Transient).ok_or(error)?).await;
        }
    }

    pub(crate) async fn run(
        &self,
        what: &str,
        statement: impl Into<Statement>,
        values: impl SerializeRow,
    ) -> Result<QueryResult> {
        self.session.query_unpaged(statement, values).await.map_err(|cause| self.failed(what, &cause))
    }

    pub(crate) async fn rows<T>(
        &self,
        what: &str,
        statement: impl Into<Statement>,
        values: impl SerializeRow,
    ) -> Result<Vec<T>>
    where
        T: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata>,
    {
        let result =
            self.run(what, statement, values).await?.into_rows_result().map_err(|cause| self.odd(what, cause))?;
        let rows = result.rows::<T>().map_err(|cause| self.odd(what, cause))?;
        rows.collect::<Result<_, _>>().map_err(|cause| self.odd(what, cause))
    }

    /// For an answer in a shape that was not asked for.
    pub(crate) fn odd(&self, what: &str, cause: impl std::fmt::Display) -> Error {
        Error::refused(format!("cannot {what} at {}: {cause}", self.address))
    }

    pub(crate) fn failed(&self, what: &str, cause: &ExecutionError) -> Error {
        let answer = match cause {
            ExecutionError::LastAttemptError(RequestAttemptError::DbError(code, why))
            | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed {
                first_attempt: RequestAttemptError::DbError(code, why),
            }) => Some((code, why)),
            _ => None,
        };
        let message = format!(
            "cannot {what} at {}: {}",
            self.address,
            answer.map_or_else(|| cause.to_string(), |(_, why)| why.clone())
        );
        match answer {
            Some((DbError::Unauthorized, why)) if !why.contains("Unable to perform") => Error::refused(message)
                .with_help("grant the role the permissions that the manual's page on Cassandra lists"),
            Some((DbError::Invalid | DbError::SyntaxError | DbError::ConfigError, _)) => Error::refused(message),
            _ => Error::transient(message).with_help("check that enough replicas are running for `consistency`"),
        }
    }
}

impl SerializeRow for Cells<'_> {
    fn serialize(&self, _: &RowSerializationContext<'_>, writer: &mut RowWriter) -> Result<(), SerializationError> {
        for mut cells in self.0.iter().copied() {
            while !cells.is_empty() {
                match take_cell(&mut cells).map_err(SerializationError::new)? {
                    Some(bytes) => writer.make_cell_writer().set_value(bytes).map_err(SerializationError::new)?,
                    None => writer.make_cell_writer().set_null(),
                };
            }
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
