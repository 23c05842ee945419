//! What a server's answer means.

use std::time::Duration;

use http::{
    StatusCode,
    header::{AsHeaderName, CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED, RETRY_AFTER},
};
use jiff::{Timestamp, fmt::rfc2822};
use reqwest::Response;
use serde::de::DeserializeOwned;
use url::Url;

use super::address::Refusal;
use crate::{
    api::{human, uri},
    store::Error,
};

/// Listings and manifests are read whole. A page of a thousand files is under half of this.
const LARGEST_DOCUMENT: usize = 1 << 20;
/// A server's mistake should not park a model for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

pub fn header(response: &Response, name: impl AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// The response if it is a success. An error names `url`, since the target of a redirect may be secret.
pub fn success(url: &Url, response: Response) -> Result<Response, Error> {
    let status = response.status();
    let answered = || format!("{} answered {status}", uri::redacted(url.as_str()));
    match status {
        _ if status.is_success() => Ok(response),
        StatusCode::NOT_FOUND | StatusCode::GONE => Err(Error::NotFound(format!("{}; check the URI", answered()))),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::Denied(format!(
            "{}; check the URI, and the credentials for it in the pool's spec.sources",
            answered()
        ))),
        _ => {
            let retry_after = header(&response, RETRY_AFTER).and_then(|value| wait_in(value, Timestamp::now()));
            Err(Error::Unavailable { message: answered(), retry_after })
        }
    }
}

fn wait_in(retry_after: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || rfc2822::parse(retry_after).ok()?.timestamp().duration_since(now).try_into().ok();
    Some(retry_after.parse().ok().map(Duration::from_secs).or_else(until_date)?.min(LONGEST_RETRY_AFTER))
}

pub fn failed(url: &Url, error: &reqwest::Error) -> Error {
    let (url, cause) = (uri::redacted(url.as_str()), root_cause(error));
    match cause.downcast_ref::<Refusal>() {
        Some(refusal) => refused(&url, *refusal),
        None => Error::unavailable(format!("cannot read {url}: {cause}")),
    }
}

pub fn refused(url: &str, refusal: Refusal) -> Error {
    Error::NotAllowed(format!("{} leads to a host that {refusal}", uri::redacted(url)))
}

pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

pub async fn document(url: &Url, mut response: Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| failed(url, &error.without_url()))? {
        if body.len() + chunk.len() > LARGEST_DOCUMENT {
            let (url, most) = (uri::redacted(url.as_str()), human(LARGEST_DOCUMENT as u64));
            return Err(Error::NotAModel(format!("{url} answered with a manifest or listing of over {most}")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// `what` names the document that was expected. The parser's own complaint would quote the body.
pub fn json<T: DeserializeOwned>(url: &Url, body: &[u8], what: &str) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|_| unexpected(url, what))
}

pub fn unexpected(url: &Url, what: &str) -> Error {
    Error::NotAModel(format!("{} did not answer with {what}; check the URI and endpoint", uri::redacted(url.as_str())))
}

/// The first byte that the body holds, and the length of the whole file.
pub fn extent(response: &Response) -> (Option<u64>, Option<u64>) {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return (Some(0), header(response, CONTENT_LENGTH).and_then(|length| length.parse().ok()));
    }
    let range = header(response, CONTENT_RANGE).and_then(|range| range.strip_prefix("bytes ")).unwrap_or_default();
    let number = |text: Option<&str>| text?.parse().ok();
    (number(range.split('-').next()), number(range.split('/').nth(1)))
}

/// A value that changes when the file does, fit for `If-Range`, which takes no weak ETag.
pub fn validator(response: &Response) -> Option<String> {
    header(response, ETAG).filter(|tag| !tag.starts_with("W/")).or(header(response, LAST_MODIFIED)).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        assert_eq!(wait_in("7", now), Some(Duration::from_secs(7)));
        assert_eq!(wait_in("Thu, 01 Jan 2026 00:02:00 GMT", now), Some(Duration::from_mins(2)));
        assert_eq!(wait_in("999999999", now), Some(LONGEST_RETRY_AFTER));
        assert_eq!(wait_in("Wed, 31 Dec 2025 00:00:00 GMT", now), None);
        assert_eq!(wait_in("soon", now), None);
    }
}
