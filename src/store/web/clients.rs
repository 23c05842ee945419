//! The HTTP clients: one for each way of connecting, built on first use.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use reqwest::{Certificate, Client, redirect};
use url::Url;

use super::address::{self, Guard};
use crate::store::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A download may take hours, but one that is silent for this long is better resumed.
const SILENCE_TIMEOUT: Duration = Duration::from_mins(1);
/// An idle connection keeps its buffer, which a download has grown to 400 KiB.
const IDLE_CONNECTIONS: usize = 8;

pub struct Clients {
    proxies: Matcher,
    built: Mutex<HashMap<Route, Client>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    proxied: bool,
    listed: bool,
    /// Reading the system's certificates takes longer than fetching a small model, so plain HTTP does without.
    tls: bool,
    private_ca: Option<Bytes>,
}

impl Clients {
    pub fn from_env() -> Self {
        Self { proxies: Matcher::from_env(), built: Mutex::default() }
    }

    pub fn for_url(&self, url: &Url, listed: bool, private_ca: Option<&Bytes>) -> Result<Client, Error> {
        let target = url.origin().ascii_serialization().parse().ok();
        let proxied = !address::is_local(url) && target.is_some_and(|target| self.proxies.intercept(&target).is_some());
        let route = Route { proxied, listed, tls: proxied || url.scheme() == "https", private_ca: private_ca.cloned() };
        let mut built = self.built.lock();
        if let Some(client) = built.get(&route) {
            return Ok(client.clone());
        }
        let client = route.client().map_err(|error| {
            Error::unavailable(format!("cannot set up TLS; check the source's ca.crt: {}", super::root_cause(&error)))
        })?;
        built.insert(route, client.clone());
        Ok(client)
    }
}

impl Route {
    fn client(&self) -> reqwest::Result<Client> {
        let mut builder = Client::builder()
            .user_agent(concat!("modelshard/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS);
        if !self.proxied {
            builder = builder.no_proxy().dns_resolver(Guard { listed: self.listed });
        }
        let private = self.private_ca.as_deref().map(Certificate::from_pem_bundle).transpose()?.unwrap_or_default();
        if self.tls { builder.tls_certs_merge(private) } else { builder.tls_certs_only([]) }.build()
    }
}
