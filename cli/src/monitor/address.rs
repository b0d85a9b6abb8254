//! Where the monitor listens, and the names by which it may be asked for.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

/// `HOST:PORT`, with the host not yet looked up.
#[derive(Clone)]
pub(crate) struct Address(String);

impl Address {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write a port up to 65535, or an address and a port, such as 0.0.0.0:8080 or [::1]:8080";
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let port: u16 = port.parse().map_err(|_| FORMS)?;
        let is_name = host.chars().all(|character| character.is_ascii_alphanumeric() || "-._".contains(character));
        match host {
            "" => Ok(Self(format!("{}:{port}", Ipv4Addr::LOCALHOST))),
            host if is_name || is_ipv6(host) => Ok(Self(format!("{host}:{port}"))),
            _ => Err(FORMS),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether a `Host` header is one that no name server can point at this machine. A site that did so with its own
/// name could otherwise read the monitor through a visitor's browser. Any port will do, since tunnels change it.
pub(super) fn cannot_be_rebound(header: &str) -> bool {
    let with_port = header.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = with_port.map_or(header, |(host, _)| host);
    host.eq_ignore_ascii_case("localhost") || host.parse::<Ipv4Addr>().is_ok() || is_ipv6(host)
}

fn is_ipv6(host: &str) -> bool {
    let inner = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    inner.is_some_and(|inner| inner.parse::<Ipv6Addr>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_means_loopback() {
        let read =
            ["8080", ":8080", "0.0.0.0:80", "[::]:80", "db-1.lan:80"].map(|text| text.parse::<Address>().unwrap().0);
        assert_eq!(read, ["127.0.0.1:8080", "127.0.0.1:8080", "0.0.0.0:80", "[::]:80", "db-1.lan:80"]);
        for wrong in ["", "65536", "localhost", "127.0.0.1", "::1", "[::1]", "http://localhost:80", "-1"] {
            assert!(wrong.parse::<Address>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn only_localhost_and_numeric_hosts_cannot_be_rebound() {
        for host in ["localhost", "LocalHost:9", "127.0.0.1:8080", "[::1]", "[::1]:8080"] {
            assert!(cannot_be_rebound(host), "{host}");
        }
        for host in ["", "site.test", "localhost.site.test:80", "127.0.0.1.site.test", "localhost:80@site.test"] {
            assert!(!cannot_be_rebound(host), "{host}");
        }
    }
}
