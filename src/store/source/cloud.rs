//! Where a bucket is, and who the store is to it.
//!
//! The pod's workload identity is used only under a prefix that the pool lists. Otherwise a model's author could
//! read every bucket that the identity can.

use std::{collections::HashMap, env, sync::Arc, time::Duration};

use http::{HeaderMap, Method};
use object_store::{
    ClientOptions, StaticCredentialProvider,
    aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider},
    client::{HttpClient, HttpConnector},
    gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder},
};
use parking_lot::Mutex;
use reqwest::{NoProxy, Proxy};

use super::{Grant, bucket::Bucket};
use crate::{
    api::{Id, uri::Place},
    store::{
        Error,
        web::{self, answer, auth::Auth},
    },
};

/// Set by EKS for IAM roles for service accounts and for Pod Identity, or by a podTemplate. Without one of them, the
/// library would go on to ask for the node's credentials.
const AWS_IDENTITY_VARIABLES: [&str; 3] =
    ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_ACCESS_KEY_ID"];

const IDENTITY_PATIENCE: Duration = Duration::from_secs(10);

/// Providers are kept, since each caches the short-lived token that it gets.
#[derive(Default)]
pub struct Identities {
    aws: Mutex<Option<AwsCredentialProvider>>,
    /// By the fingerprint of the Secret.
    google: Mutex<HashMap<Id, GcpCredentialProvider>>,
}

impl Identities {
    pub async fn s3(&self, grant: &Grant, name: &str) -> Result<Bucket, Error> {
        let credentials = self.aws(grant)?;
        let bucket = |region: &str, credentials: Option<AwsCredentialProvider>| -> Result<Bucket, Error> {
            let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
            let url = web::join(&grant.endpoint_or(&format!("https://s3.{region}.{domain}"))?, [name]);
            let auth =
                credentials.map_or(Auth::Anonymous, |credentials| Auth::Aws { credentials, region: region.into() });
            Ok(Bucket { scheme: "s3", site: grant.site(Place::of_url(&url), auth), url })
        };
        if let Some(region) = grant.secret.get(&["AWS_REGION", "AWS_DEFAULT_REGION"]) {
            return bucket(region, credentials);
        }
        // S3 tells anyone a bucket's region, also in a refusal.
        let first = bucket("us-east-1", None)?;
        let head = first.site.send(Method::HEAD, &first.url, HeaderMap::new()).await?;
        let is_name =
            |region: &&str| !region.is_empty() && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        bucket(answer::header(&head, "x-amz-bucket-region").filter(is_name).unwrap_or("us-east-1"), credentials)
    }

    pub fn gcs(&self, grant: &Grant, name: &str) -> Result<Bucket, Error> {
        let url = web::join(&grant.endpoint_or("https://storage.googleapis.com")?, [name]);
        let key = grant.secret.get(&["GOOGLE_SERVICE_ACCOUNT_KEY", "gcloud-application-credentials.json", "key.json"]);
        let auth = match grant.secret.authorization()? {
            Some(token) => Auth::Header(token),
            None if key.is_some() || grant.prefix.is_some() && grant.endpoint.is_none() => {
                Auth::Google(self.google(grant.secret.fingerprint(), key)?)
            }
            None => Auth::Anonymous,
        };
        Ok(Bucket { scheme: "gs", site: grant.site(Place::of_url(&url), auth), url })
    }

    fn aws(&self, grant: &Grant) -> Result<Option<AwsCredentialProvider>, Error> {
        let value = |key| grant.secret.get(&[key]).map(String::from);
        match (value("AWS_ACCESS_KEY_ID"), value("AWS_SECRET_ACCESS_KEY")) {
            (Some(key_id), Some(secret_key)) => {
                let credential = AwsCredential { key_id, secret_key, token: value("AWS_SESSION_TOKEN") };
                Ok(Some(Arc::new(StaticCredentialProvider::new(credential))))
            }
            (None, None)
                if grant.prefix.is_some() && AWS_IDENTITY_VARIABLES.iter().any(|name| env::var(name).is_ok()) =>
            {
                let mut kept = self.aws.lock();
                if kept.is_none() {
                    let store =
                        AmazonS3Builder::from_env().with_http_connector(NodeDirectly).with_bucket_name("any").build();
                    *kept = Some(store.map_err(|_| invalid("the store's AWS_ variables"))?.credentials().clone());
                }
                Ok(kept.clone())
            }
            (None, None) => Ok(None),
            _ => Err(invalid("the source's AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")),
        }
    }

    fn google(&self, fingerprint: Id, key: Option<&str>) -> Result<GcpCredentialProvider, Error> {
        let mut kept = self.google.lock();
        if let Some(provider) = kept.get(&fingerprint) {
            return Ok(provider.clone());
        }
        let builder = key.map_or_else(GoogleCloudStorageBuilder::from_env, |key| {
            GoogleCloudStorageBuilder::new().with_service_account_key(key)
        });
        let store = builder
            .with_http_connector(NodeDirectly)
            .with_bucket_name("any")
            .build()
            .map_err(|_| invalid("the Google credentials"))?;
        Ok(kept.entry(fingerprint).or_insert(store.credentials().clone()).clone())
    }
}

/// Only HTTPS goes through a proxy. Plain HTTP is for the node's own identity service, and may carry the pod's token.
#[derive(Debug)]
struct NodeDirectly;

impl HttpConnector for NodeDirectly {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = || {
            let mut builder = reqwest::Client::builder().no_proxy().timeout(IDENTITY_PATIENCE);
            if let Some(proxy) = ["HTTPS_PROXY", "https_proxy"].iter().flat_map(env::var).find(|url| !url.is_empty()) {
                builder = builder.proxy(Proxy::https(proxy)?.no_proxy(NoProxy::from_env()));
            }
            builder.build().map(HttpClient::new)
        };
        client().map_err(|error| object_store::Error::Generic { store: "identity", source: error.into() })
    }
}

fn invalid(what: &str) -> Error {
    Error::Denied(format!("{what} are incomplete or malformed"))
}
