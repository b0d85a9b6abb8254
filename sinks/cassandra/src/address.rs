//! The `url` setting, with its credentials kept apart from what is shown.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fanfold::{Error, Result};
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

const DEFAULT_PORT: u16 = 9042;

#[derive(Default)]
pub(crate) struct Address {
    /// Each as `host:port`.
    pub(crate) nodes: Vec<String>,
    pub(crate) keyspace: String,
    pub(crate) login: Option<(String, String)>,
    pub(crate) datacenter: Option<String>,
    has_tls: bool,
    authority: Option<PathBuf>,
}

impl Address {
    /// A relative `ca` starts at `folder`.
    pub(crate) fn parse(text: &str, folder: &Path) -> Result<Self> {
        let mistake = |why: &str| {
            Error::invalid(format!("the URL {why}"))
                .with_help("write cassandra://user:password@host:9042/keyspace, with the password percent-encoded; it may end in ?tls=true, ca=FILE, datacenter=NAME and node=HOST:PORT")
                .with_setting("url")
        };
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "cassandra" && url.fragment().is_none());
        let url = url.ok_or_else(|| mistake("is malformed"))?;
        let host = url.host_str().filter(|host| !host.contains(',')).ok_or_else(|| mistake("is malformed"))?;
        let keyspace = Some(url.path().trim_matches('/')).filter(|name| is_plain_name(name));
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let mut address = Self {
            nodes: vec![format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT))],
            keyspace: keyspace.ok_or_else(|| mistake("names no keyspace"))?.to_owned(),
            login: (!url.username().is_empty())
                .then(|| (decode(url.username()), decode(url.password().unwrap_or_default()))),
            ..Self::default()
        };
        for (name, value) in url.query_pairs() {
            match (&*name, &*value) {
                ("tls", "true") => address.has_tls = true,
                ("tls", "false") => {}
                ("ca", file) => address.authority = Some(folder.join(file)),
                ("datacenter", name) => address.datacenter = Some(name.to_owned()),
                ("node", node) => address.nodes.push(node.to_owned()),
                _ => return Err(mistake("has a parameter that is not known")),
            }
        }
        Ok(address)
    }

    /// Trusts the authority that `ca` names, or else the system's.
    pub(crate) fn tls(&self) -> Result<Option<Arc<ClientConfig>>> {
        let certificates = match &self.authority {
            Some(file) => CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(|cause| {
                Error::refused(format!("cannot read the certificates in {}: {cause}", file.display()))
                    .with_setting("url")
            })?,
            None if self.has_tls => rustls_native_certs::load_native_certs().certs,
            None => return Ok(None),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let builder = builder
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::refused("cannot set up TLS").because(cause))?;
        Ok(Some(Arc::new(builder.with_root_certificates(roots).with_no_client_auth())))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cassandra://{}/{}", self.nodes[0], self.keyspace)
    }
}

/// Whether Cassandra takes it as the name of a keyspace or a table.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let address = Address::parse("cassandra://ann:p%2Fw@db/shop?node=other:9043", Path::new("")).unwrap();
        assert_eq!(address.to_string(), "cassandra://db:9042/shop");
        assert_eq!((address.login.unwrap().1, &address.nodes[1][..]), ("p/w".to_owned(), "other:9043"));
        for url in
            ["cassandra://ann:12/secret@db/shop", "cassandra://ann:1#secret@db/shop", "cassandra://db/shop?secret"]
        {
            assert!(!Address::parse(url, Path::new("")).err().unwrap().message().contains("secret"));
        }
    }
}
