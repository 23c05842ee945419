//! Turns what a client sent into a body that can do nothing but ask one model, chosen later, for an answer.

mod buffer;
mod json;
mod multipart;
mod sanitise;

use std::{borrow::Cow, time::Duration};

use http::{
    HeaderValue,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    request::Parts,
};
use hyper::body::Incoming;

pub use self::{buffer::Buffer, multipart::rebuild as rebuild_form, sanitise::in_place as sanitise_json};
use super::{answer::JSON, error::Error};

/// A Kubernetes name and ":latest".
const LONGEST_NAME: usize = 260;

/// A body for Ollama: the model's name between two short texts, and then the rest.
pub struct Payload {
    pub content_type: Cow<'static, str>,
    pub around_name: [Cow<'static, str>; 2],
    pub rest: Buffer,
}

/// The name that the client asked for, and the rest of its request.
pub async fn read(path: &str, head: Parts, body: Incoming, patience: Duration) -> Result<(String, Payload), Error> {
    let compressed = match head.headers.get(CONTENT_ENCODING).map(HeaderValue::as_bytes) {
        None | Some(b"identity") => false,
        Some(b"zstd") => true,
        Some(_) => return Err(Error::Encoding),
    };
    let mut body = tokio::time::timeout(patience, Buffer::collect(body)).await.map_err(|_| Error::TooSlow)??;
    if compressed {
        body = body.decompress()?;
    }
    let (name, payload) = if path == "/v1/audio/transcriptions" {
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        multipart::rebuild(content_type.unwrap_or_default(), body.as_ref())?
    } else {
        let name = sanitise::in_place(body.as_mut(), path == "/api/show")?;
        (name, Payload { content_type: JSON.into(), around_name: sanitise::AROUND_NAME.map(Cow::from), rest: body })
    };
    if (1..=LONGEST_NAME).contains(&name.len()) { Ok((name, payload)) } else { Err(Error::NoModelName) }
}
