//! The one way out of the store. Every request, and every redirect, passes the same checks on its address and gets a
//! credential only inside that credential's scope.

mod address;
pub mod answer;
pub mod auth;
mod clients;

use std::sync::Arc;

pub use address::Class;
use answer::{header, root_cause};
use auth::Auth;
use bytes::Bytes;
use clients::Clients;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{LOCATION, WWW_AUTHENTICATE},
};
use reqwest::{Response, Url};
use serde::Deserialize;

use super::Error;
use crate::api::uri::{self, Place};

const MOST_REDIRECTS: usize = 10;

pub struct Web {
    clients: Clients,
    /// The pool's prefixes and endpoints: the only places where loopback is allowed.
    listed: Vec<Place>,
}

impl Web {
    pub fn new(listed: Vec<Place>) -> Self {
        Self { clients: Clients::from_env(), listed }
    }
}

/// A server, as one source of the pool may use it.
pub struct Site {
    pub web: Arc<Web>,
    /// The URLs that get the credential.
    pub scope: Place,
    /// Whether the pool lists the scope.
    pub listed: bool,
    pub auth: Auth,
    pub private_ca: Option<Bytes>,
}

impl Site {
    /// A successful GET.
    pub async fn get(&self, url: &Url, headers: HeaderMap) -> Result<Response, Error> {
        answer::success(url, self.send(Method::GET, url, headers).await?)
    }

    /// The last answer, of any status, after redirects and a registry's challenge.
    pub async fn send(&self, method: Method, url: &Url, headers: HeaderMap) -> Result<Response, Error> {
        let response = self.follow(&method, url, &headers).await?;
        let challenged = response.status() == StatusCode::UNAUTHORIZED && self.covers(response.url());
        match &self.auth {
            Auth::Registry { login, granted } if challenged => {
                let authorization = match header(&response, WWW_AUTHENTICATE).and_then(auth::token_url) {
                    Some(service) => Some(self.token(url, &service, login.as_ref()).await?),
                    None => login.clone(),
                };
                *granted.lock() = authorization;
                self.follow(&method, url, &headers).await
            }
            _ => Ok(response),
        }
    }

    async fn follow(&self, method: &Method, url: &Url, headers: &HeaderMap) -> Result<Response, Error> {
        let (mut hop, mut trusted) = (url.clone(), true);
        for _ in 0..=MOST_REDIRECTS {
            // Once outside, always outside: another host must not choose what the credential is used for.
            trusted &= self.covers(&hop);
            let place = Place::of_url(&hop);
            let listed = trusted && self.listed || self.web.listed.iter().any(|listed| listed.covers(&place));
            Class::of_url(&hop).check(listed).map_err(|refusal| answer::refused(url.as_str(), refusal))?;
            let client = self.web.clients.for_url(&hop, listed, self.private_ca.as_ref())?;
            let failed = |error: reqwest::Error| answer::failed(url, &error.without_url());
            let mut request =
                client.request(method.clone(), hop.clone()).headers(headers.clone()).build().map_err(failed)?;
            if trusted {
                self.auth.apply(&mut request).await?;
            }
            let response = client.execute(request).await.map_err(failed)?;
            let location = header(&response, LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| hop.join(location).ok()) {
                Some(next) if hop.scheme() == "https" && next.scheme() != "https" => return Err(downgrade(url)),
                Some(next) => hop = next,
                None => return Ok(response),
            }
        }
        Err(Error::unavailable(format!("{} redirects in a loop", uri::redacted(url.as_str()))))
    }

    /// Trades the login, if any, for a token at the service that the registry names, which may be another host.
    async fn token(&self, url: &Url, service: &Url, login: Option<&HeaderValue>) -> Result<HeaderValue, Error> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        if url.scheme() == "https" && service.scheme() != "https" {
            return Err(downgrade(url));
        }
        let site = Self {
            web: self.web.clone(),
            scope: Place::of_url(service),
            listed: self.listed && self.covers(service),
            auth: login.cloned().map_or(Auth::Anonymous, Auth::Header),
            private_ca: self.private_ca.clone(),
        };
        let response = answer::success(url, site.follow(&Method::GET, service, &HeaderMap::new()).await?)?;
        let grant: Grant = answer::json(url, &answer::document(url, response).await?, "a token")?;
        auth::bearer(&grant.token.or(grant.access_token).ok_or_else(|| answer::unexpected(url, "a token"))?)
    }

    fn covers(&self, url: &Url) -> bool {
        self.scope.covers(&Place::of_url(url))
    }
}

fn downgrade(url: &Url) -> Error {
    Error::NotAllowed(format!("{} leads from HTTPS to plain HTTP", uri::redacted(url.as_str())))
}

/// `base` with more path segments, each encoded as S3's signatures require and every other server accepts.
pub fn join<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let mut path = base.path().trim_end_matches('/').to_owned();
    for segment in segments {
        path.push('/');
        path.extend(utf8_percent_encode(segment, RESERVED));
    }
    let mut url = base.clone();
    url.set_path(&path);
    url
}
