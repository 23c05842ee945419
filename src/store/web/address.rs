//! Which addresses the store may connect to on a model's behalf.

use std::net::{IpAddr, Ipv4Addr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Ordinary,
    /// The store's own pod, where Ollama listens with no authentication.
    Loopback,
    /// Where clouds hand out the node's credentials.
    LinkLocal,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("is a loopback address; list it in the pool's spec.sources to allow it")]
    Loopback,
    #[error("is a link-local or cloud metadata address, which the store never reads")]
    LinkLocal,
}

impl Class {
    pub fn of_address(address: IpAddr) -> Self {
        /// Alibaba Cloud's and Azure's metadata services outside the link-local range.
        const METADATA: [Ipv4Addr; 2] = [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16)];
        match address.to_canonical() {
            IpAddr::V4(v4) if v4.is_loopback() || v4.octets()[0] == 0 => Self::Loopback,
            IpAddr::V4(v4) if v4.is_link_local() || METADATA.contains(&v4) => Self::LinkLocal,
            IpAddr::V4(_) => Self::Ordinary,
            IpAddr::V6(v6) if v6.is_loopback() || v6.is_unspecified() => Self::Loopback,
            IpAddr::V6(v6) => match v6.segments() {
                // NAT64 carries an IPv4 address in its last bits.
                [0x64, 0xff9b, ..] => Self::of_address(Ipv4Addr::from_bits(v6.to_bits() as u32).into()),
                // The metadata services of AWS and Google.
                [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Self::LinkLocal,
                _ if v6.is_unicast_link_local() => Self::LinkLocal,
                _ => Self::Ordinary,
            },
        }
    }

    /// As far as it shows without a lookup. [`Guard`] judges what a name resolves to.
    pub fn of_url(url: &Url) -> Self {
        match url.host() {
            Some(Host::Ipv4(v4)) => Self::of_address(v4.into()),
            Some(Host::Ipv6(v6)) => Self::of_address(v6.into()),
            _ if domain(url).rsplit('.').next() == Some("localhost") => Self::Loopback,
            _ if domain(url) == "metadata.google.internal" => Self::LinkLocal,
            _ => Self::Ordinary,
        }
    }

    pub fn check(self, listed: bool) -> Result<(), Refusal> {
        match self {
            Self::Loopback if !listed => Err(Refusal::Loopback),
            Self::LinkLocal => Err(Refusal::LinkLocal),
            Self::Loopback | Self::Ordinary => Ok(()),
        }
    }
}

/// Whether a proxy outside the cluster could not reach this host.
pub fn is_local(url: &Url) -> bool {
    let labels: Vec<&str> = domain(url).split('.').collect();
    Class::of_url(url) == Class::Loopback
        || url.domain().is_some() && matches!(labels[..], [_] | [.., "svc"] | [.., "cluster", "local"])
}

fn domain(url: &Url) -> &str {
    url.domain().unwrap_or_default().trim_end_matches('.')
}

/// Judges the very addresses that are then connected to, so that a name cannot change in between.
pub struct Guard {
    pub listed: bool,
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let listed = self.listed;
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.iter().try_for_each(|address| Class::of_address(address.ip()).check(listed))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(host: &str) -> Url {
        format!("http://{host}/m.gguf").parse().unwrap()
    }

    #[test]
    fn addresses_are_classed_however_they_are_spelled() {
        let loopback = ["127.0.0.1", "127.9.9.9", "2130706433", "0x7f.1", "0.0.0.0", "[::1]", "[::]", "a.localhost."];
        let link_local = [
            "169.254.169.254",
            "0xa9fea9fe",
            "[::ffff:169.254.169.254]",
            "[64:ff9b::a9fe:a9fe]",
            "[fe80::1]",
            "[fd00:ec2::254]",
            "100.100.100.200",
            "metadata.google.internal",
        ];
        let ordinary = ["10.0.0.1", "192.0.2.1", "[2001:db8::1]", "[fd12::1]", "localhost.example"];
        for (hosts, class) in
            [(&loopback[..], Class::Loopback), (&link_local[..], Class::LinkLocal), (&ordinary[..], Class::Ordinary)]
        {
            for host in hosts {
                assert_eq!(Class::of_url(&url(host)), class, "{host}");
            }
        }
    }

    #[test]
    fn listing_allows_loopback_but_never_link_local() {
        assert_eq!(Class::Loopback.check(false), Err(Refusal::Loopback));
        assert_eq!(Class::Loopback.check(true), Ok(()));
        assert_eq!(Class::LinkLocal.check(true), Err(Refusal::LinkLocal));
    }

    #[tokio::test]
    async fn a_name_is_judged_by_what_it_resolves_to() {
        let resolves = async |listed| Guard { listed }.resolve("localhost".parse().unwrap()).await.is_ok();
        assert!(!resolves(false).await);
        assert!(resolves(true).await);
    }

    #[test]
    fn loopback_and_cluster_names_bypass_a_proxy() {
        for host in ["127.0.0.1", "minio", "minio.data.svc", "minio.data.svc.cluster.local."] {
            assert!(is_local(&url(host)), "{host}");
        }
        for host in ["huggingface.co", "192.0.2.1", "a.svc.example"] {
            assert!(!is_local(&url(host)), "{host}");
        }
    }
}
