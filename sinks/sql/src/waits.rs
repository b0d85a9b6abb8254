//! Bounds every wait on a server.

use fanfold::{Error, Result};
use fanfold_database::{Connection, DatabaseUrl, Dialect, Watchdog};

/// The waits of one connection. A statement must be answered promptly, unless the server is being asked whether it is
/// still at work on it.
pub(crate) struct Waits {
    watchdog: Watchdog,
    is_local: bool,
    is_patient: bool,
    /// Set once a wait was given up, which leaves the connection in the middle of an exchange.
    lost: Option<Error>,
}

impl Waits {
    pub(crate) fn new(url: &DatabaseUrl) -> Self {
        Self { watchdog: Watchdog::new(url), is_local: url.dialect() == Dialect::Sqlite, is_patient: false, lost: None }
    }

    /// Lets the following statements take any time. Behind a pooler this must follow BEGIN.
    pub(crate) async fn be_patient(&mut self, connection: &mut Connection) -> Result<()> {
        self.watchdog.identify(connection).await.inspect_err(|error| self.lost = Some(error.clone()))?;
        self.is_patient = true;
        Ok(())
    }

    /// Undoes [`Self::be_patient`].
    pub(crate) fn be_prompt(&mut self) {
        self.watchdog.forget();
        self.is_patient = false;
    }

    /// In PostgreSQL, this is so just while the loading transaction is open.
    pub(crate) fn is_patient(&self) -> bool {
        self.is_patient
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.lost.is_some()
    }

    /// Awaits one exchange with the server.
    pub(crate) async fn on<T>(&mut self, exchange: impl Future<Output = T>) -> Result<T> {
        let result = match &self.lost {
            Some(error) => Err(error.clone()),
            None if self.is_local => Ok(exchange.await),
            None if self.is_patient => self.watchdog.watch(exchange).await,
            None => self.watchdog.promptly(exchange).await,
        };
        result.inspect_err(|error| self.lost = Some(error.clone()))
    }
}
