//! The `url` setting, with its credentials kept apart from what is shown.

use std::fmt;
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, ServerAddr};
use fanfold::{Error, ErrorKind, Result};
use percent_encoding::percent_decode_str;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Address {
    /// Without credentials, since the client logs it.
    server: ServerAddr,
    user: Option<String>,
    password: Option<String>,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let malformed = || {
            Error::invalid("the URL is malformed")
                .with_help("write nats://host:4222 or tls://host:4222, and percent-encode a user, password or token")
                .with_setting("url")
        };
        let given: ServerAddr = text.parse().map_err(|_| malformed())?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = (given.username().map(decode), given.password().map(decode));
        let is_supported = !given.is_websocket() && !given.host().is_empty() && !given.host().contains(',');
        let mut url = given.into_inner();
        // A raw / ? or # in a password would leave a part of it as the host, which messages show.
        let has_stray_parts = !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some();
        if !is_supported || has_stray_parts || url.set_password(None).and(url.set_username("")).is_err() {
            return Err(malformed());
        }
        Ok(Self { server: ServerAddr::from_url(url).map_err(|_| malformed())?, user, password })
    }

    pub(crate) async fn connect(&self) -> Result<Client> {
        let options = match (self.user.clone(), self.password.clone()) {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
            (Some(token), None) | (None, Some(token)) => ConnectOptions::with_token(token),
            (None, None) => ConnectOptions::new(),
        };
        // A client that has lost its server is replaced, so it need not go on trying.
        let options = options.name("fanfold").connection_timeout(CONNECT_LIMIT).max_reconnects(1);
        options.connect(self.server.clone()).await.map_err(|cause| {
            let kind = match cause.kind() {
                ConnectErrorKind::Authentication
                | ConnectErrorKind::AuthorizationViolation
                | ConnectErrorKind::Configuration
                | ConnectErrorKind::Tls => ErrorKind::Refused,
                _ => ErrorKind::Transient,
            };
            Error::new(kind, format!("cannot connect to {self}: {cause}"))
                .with_help("check that the server is running, and the URL's host, port and credentials")
                .with_setting("url")
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.server.as_url_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let address = Address::parse("nats://ann:p%2Fw@localhost:4222").unwrap();
        assert_eq!((address.to_string().as_str(), address.password.as_deref()), ("nats://localhost:4222", Some("p/w")));
        for url in ["nats://ann:12/secret@localhost", "nats://secret#@localhost", "http://secret@localhost", "nats://"]
        {
            assert_eq!(Address::parse(url).err().unwrap().message(), "the URL is malformed");
        }
    }
}
