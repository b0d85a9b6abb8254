//! What a Spark master's URL says about where the executors are.

use std::net::IpAddr;

#[derive(Debug, Clone)]
pub(super) struct Master(pub(super) String);

impl Master {
    /// Whether the executors run on this machine, and so see its files. YARN and Kubernetes always count as remote.
    pub(super) fn is_on_this_machine(&self) -> bool {
        match self.0.strip_prefix("spark://") {
            Some(addresses) => addresses.split(',').all(is_loopback),
            None => ["local", "local-cluster"].contains(&self.0.split('[').next().unwrap_or_default()),
        }
    }

    /// The URL for `spark-submit`. A `local` master takes the number of attempts from its URL alone.
    pub(super) fn allowing(&self, attempts: u32) -> String {
        match self.0.strip_prefix("local[").and_then(|rest| rest.strip_suffix(']')) {
            Some(threads) if !threads.contains(',') => format!("local[{threads},{attempts}]"),
            None if self.0 == "local" => format!("local[1,{attempts}]"),
            _ => self.0.clone(),
        }
    }
}

fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_and_loopback_masters_are_on_this_machine() {
        let is_here = |url: &str| Master(url.to_owned()).is_on_this_machine();
        for url in ["local", "local[*]", "local-cluster[2,1,1024]", "spark://localhost:7077", "spark://[::1]:7077"] {
            assert!(is_here(url), "{url}");
        }
        for url in ["yarn", "k8s://https://127.0.0.1:6443", "spark://localhost.example:1", "spark://127.0.0.1:1,b:2"] {
            assert!(!is_here(url), "{url}");
        }
    }

    #[test]
    fn a_local_master_is_told_the_number_of_attempts() {
        let urls = ["local", "local[*]", "local[2,5]", "yarn"].map(|url| Master(url.to_owned()).allowing(3));
        assert_eq!(urls, ["local[1,3]", "local[*,3]", "local[2,5]", "yarn"]);
    }
}
