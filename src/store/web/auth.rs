//! The ways in which a request proves who sends it.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, header::AUTHORIZATION};
use object_store::{
    aws::{AwsAuthorizer, AwsCredentialProvider},
    client::HttpRequestBody,
    gcp::GcpCredentialProvider,
};
use parking_lot::Mutex;
use reqwest::Request;
use url::Url;

use crate::store::Error;

pub enum Auth {
    Anonymous,
    Header(HeaderValue),
    /// A registry says what it wants in a 401, and `granted` is what then satisfied it.
    Registry {
        login: Option<HeaderValue>,
        granted: Mutex<Option<HeaderValue>>,
    },
    Aws {
        credentials: AwsCredentialProvider,
        region: String,
    },
    Google(GcpCredentialProvider),
}

impl Auth {
    pub async fn apply(&self, request: &mut Request) -> Result<(), Error> {
        // The causes quote the identity service's request and answer, tokens included.
        let no_identity =
            |_| Error::unavailable("the cloud gave the store no credentials; check its workload identity");
        let authorization = match self {
            Self::Anonymous => None,
            Self::Header(value) => Some(value.clone()),
            Self::Registry { granted, .. } => granted.lock().clone(),
            Self::Google(credentials) => {
                Some(bearer(&credentials.get_credential().await.map_err(no_identity)?.bearer)?)
            }
            Self::Aws { credentials, region } => {
                let credential = credentials.get_credential().await.map_err(no_identity)?;
                let signed = http::Request::builder().method(request.method()).uri(request.url().as_str());
                let mut signed = signed.body(HttpRequestBody::empty()).map_err(|_| unusable())?;
                AwsAuthorizer::new(&credential, "s3", region)
                    .try_authorize(&mut signed, None)
                    .map_err(|_| unusable())?;
                request.headers_mut().extend(signed.into_parts().0.headers);
                None
            }
        };
        request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value)));
        Ok(())
    }
}

pub fn bearer(token: &str) -> Result<HeaderValue, Error> {
    sensitive(&format!("Bearer {token}"))
}

pub fn basic(user: &str, password: &str) -> Result<HeaderValue, Error> {
    sensitive(&format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

pub fn sensitive(text: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::from_str(text).map_err(|_| unusable())?;
    value.set_sensitive(true);
    Ok(value)
}

fn unusable() -> Error {
    Error::Denied("the source's credential is not one line of text; check its Secret".into())
}

/// Where a `WWW-Authenticate: Bearer` challenge says that a token is to be had.
pub fn token_url(challenge: &str) -> Option<Url> {
    let (_, mut rest) = challenge.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let mut parameters = Vec::new();
    while let Some((name, after)) = rest.split_once('=') {
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        parameters.push((name.trim_matches([',', ' ']).to_ascii_lowercase(), value));
    }
    let mut url = Url::parse(parameters.iter().find(|(name, _)| name == "realm")?.1).ok()?;
    url.query_pairs_mut().extend_pairs(parameters.iter().filter(|(name, _)| name == "service" || name == "scope"));
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bearer_challenge_names_the_token_service() {
        let challenge =
            r#"Bearer realm="https://auth.example/t", service=reg,scope="repository:a/b:pull,push",error="x""#;
        let expected = "https://auth.example/t?service=reg&scope=repository%3Aa%2Fb%3Apull%2Cpush";
        assert_eq!(token_url(challenge).unwrap().as_str(), expected);
        assert_eq!(token_url(r#"Basic realm="https://auth.example""#), None);
    }
}
