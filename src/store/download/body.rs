//! A source file's bytes, from an offset if the source allows.

use std::io::{Seek, SeekFrom};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{
    HeaderMap, Method, StatusCode,
    header::{IF_RANGE, RANGE},
};
use tokio_util::io::ReaderStream;
use url::Url;

use crate::store::{
    Error,
    source::{ClaimFile, Origin},
    volume::{CHUNK_BYTES, blocking},
    web::{Site, answer},
};

pub struct Body {
    /// The offset that was asked for, or zero.
    pub start: u64,
    /// The length of the whole file.
    pub total: Option<u64>,
    pub validator: Option<String>,
    pub chunks: BoxStream<'static, Result<Bytes, Error>>,
}

impl Body {
    /// Starts over if the file no longer has `validator`.
    pub async fn open(origin: &Origin, offset: u64, validator: Option<&str>) -> Result<Self, Error> {
        match origin {
            Origin::Web(site, url) => Self::of_url(site, url, offset, validator).await,
            Origin::Claim(file) => {
                let file = file.clone();
                blocking(move || Self::of_file(file, offset)).await
            }
        }
    }

    async fn of_url(site: &Site, url: &Url, offset: u64, validator: Option<&str>) -> Result<Self, Error> {
        let mut response = site.send(Method::GET, url, range(offset, validator)).await?;
        // Not every server heeds If-Range.
        let fits = answer::extent(&response).0 == Some(offset)
            && validator.is_none_or(|known| answer::validator(&response).is_none_or(|sent| sent == known));
        let status = response.status();
        if status == StatusCode::RANGE_NOT_SATISFIABLE || status == StatusCode::PARTIAL_CONTENT && !fits {
            response = site.send(Method::GET, url, HeaderMap::new()).await?;
        }
        let response = answer::success(url, response)?;
        let (start, total) = answer::extent(&response);
        let start = start.filter(|start| [0, offset].contains(start));
        let (validator, source) = (answer::validator(&response), url.clone());
        let chunks =
            response.bytes_stream().map_err(move |error| answer::failed(&source, &error.without_url())).boxed();
        Ok(Self {
            start: start.ok_or_else(|| answer::unexpected(url, "the bytes asked for"))?,
            total,
            validator,
            chunks,
        })
    }

    fn of_file(source: ClaimFile, offset: u64) -> Result<Self, Error> {
        let mut file = source.open()?;
        let start = file.seek(SeekFrom::Start(offset)).map_err(|error| source.unreadable(&error))?;
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES);
        Ok(Self { start, total: None, validator: None, chunks: chunks.map_err(move |e| source.unreadable(&e)).boxed() })
    }
}

/// Whether the file at `url` still has this validator and size, found out without its body.
pub async fn is_unchanged(site: &Site, url: &Url, validator: &str, length: u64) -> Result<bool, Error> {
    let mut response = site.send(Method::HEAD, url, HeaderMap::new()).await?;
    // A signed URL is good for GET only. A server that asks for a pause gets it.
    if !response.status().is_success() && !response.headers().contains_key(http::header::RETRY_AFTER) {
        let first_byte = HeaderMap::from_iter([(RANGE, http::HeaderValue::from_static("bytes=0-0"))]);
        response = site.send(Method::GET, url, first_byte).await?;
    }
    let response = answer::success(url, response)?;
    let same_size = answer::extent(&response).1.is_none_or(|total| total == length);
    Ok(same_size && answer::validator(&response).is_some_and(|now| now == validator))
}

fn range(offset: u64, validator: Option<&str>) -> HeaderMap {
    let headers = [(RANGE, Some(format!("bytes={offset}-"))), (IF_RANGE, validator.map(Into::into))];
    headers.into_iter().filter(|_| offset > 0).filter_map(|(name, value)| Some((name, value?.parse().ok()?))).collect()
}
