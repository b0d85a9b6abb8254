//! Without Unix sockets there is no way to talk to the application.

use fanfold::{Error, Result};
use serde::Serialize;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

pub(super) enum Session {}

impl Session {
    pub(super) fn start(_: Command, _: &impl Serialize) -> Result<Self> {
        Err(Error::invalid("`--engine spark` needs a Unix system").with_help("on Windows, run fanfold in WSL"))
    }

    pub(super) async fn ask(
        &self,
        _: (&str, &str, impl Serialize),
        _: impl FnMut(usize, &str),
        _: &CancellationToken,
    ) -> Result<Option<usize>> {
        match *self {}
    }

    pub(super) fn is_usable(&self) -> bool {
        match *self {}
    }

    pub(super) async fn close(&self) {}
}
