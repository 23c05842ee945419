//! The pool's token, which lets its roles call each other.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use http::{HeaderMap, HeaderValue};
use subtle::ConstantTimeEq;

use crate::api::wire::TOKEN_HEADER;

/// The kubelet takes up to a minute to update a mounted Secret, so looking more often would gain nothing.
const REREAD_EVERY: Duration = Duration::from_secs(2);

/// The content of the mounted token file, kept current.
#[derive(Clone)]
pub struct Token(Arc<ArcSwap<HeaderValue>>);

impl Token {
    pub async fn follow(path: PathBuf) -> anyhow::Result<Self> {
        let token = Arc::new(ArcSwap::from_pointee(read(&path).await?));
        let followed = Arc::downgrade(&token);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(REREAD_EVERY).await;
                let Some(token) = followed.upgrade() else { break };
                if let Ok(value) = read(&path).await {
                    token.store(Arc::new(value));
                }
            }
        });
        Ok(Self(token))
    }

    /// The value for [`TOKEN_HEADER`].
    pub fn value(&self) -> HeaderValue {
        HeaderValue::clone(&self.0.load())
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        headers.get(TOKEN_HEADER).is_some_and(|sent| sent.as_bytes().ct_eq(self.0.load().as_bytes()).into())
    }
}

async fn read(path: &std::path::Path) -> anyhow::Result<HeaderValue> {
    let bytes = tokio::fs::read(path).await.with_context(|| format!("cannot read the token in {}", path.display()))?;
    let mut value = HeaderValue::from_bytes(bytes.trim_ascii()).context("the token is not one line of text")?;
    ensure!(!value.is_empty(), "the token in {} is empty", path.display());
    value.set_sensitive(true);
    Ok(value)
}
