//! The pool's token, which lets its roles call each other.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use http::{HeaderMap, HeaderValue};
use subtle::ConstantTimeEq;

use crate::api::wire::TOKEN_HEADER;

/// The kubelet takes up to a minute to update a mounted Secret, so looking more often would gain nothing.
const REREAD_EVERY: Duration = Duration::from_secs(2);

const RANDOM_BYTES: usize = 32;

pub fn generate() -> String {
    super::secret::<RANDOM_BYTES>()
}

/// The content of the mounted token file, kept current.
#[derive(Clone)]
pub struct Token(Arc<ArcSwap<HeaderValue>>);

impl Token {
    pub async fn follow(path: PathBuf) -> anyhow::Result<Self> {
        let token = Arc::new(ArcSwap::from_pointee(read(&path).await?));
        let followed = Arc::downgrade(&token);
        tokio::spawn(async move {
            let mut has_warned = false;
            loop {
                tokio::time::sleep(REREAD_EVERY).await;
                let Some(token) = followed.upgrade() else { break };
                let renewed = read(&path).await.map(|value| token.store(Arc::new(value)));
                if let (Err(error), false) = (&renewed, has_warned) {
                    tracing::warn!("keeping the last token: {error:#}");
                }
                has_warned = renewed.is_err();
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
    let token = bytes.trim_ascii();
    // The controller cannot read Secrets, so only here can someone else's credential of the same name be told from ours.
    ensure!(
        token.len() == 2 * RANDOM_BYTES && token.iter().all(u8::is_ascii_hexdigit),
        "the Secret <pool>-token is not this pool's, as its token is not 64 hex digits; remove or rename it, or the pool"
    );
    let mut value = HeaderValue::from_bytes(token)?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn another_credential_under_the_secrets_name_is_refused_and_not_shown() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for foreign in ["", "hf_hush", "eyJhbGciOiJSUzI1NiJ9.hush.c2ln"] {
            std::fs::write(&file, foreign).unwrap();
            let message = read(file.path()).await.unwrap_err().to_string();
            assert!(message.contains("is not this pool's") && !message.contains("hush"), "{message}");
        }
        let ours = generate();
        std::fs::write(&file, format!("{ours}\n")).unwrap();
        assert_eq!(read(file.path()).await.unwrap(), ours);
    }
}
