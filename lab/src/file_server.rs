//! A folder over HTTP.

use std::collections::HashSet;
use std::io::SeekFrom;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use axum::body::Body;
use axum::extract::{self, State};
use axum::http::{HeaderMap, Response, StatusCode, header};
use axum::routing::get;
use futures::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::oneshot;

const CHUNK_BYTES: usize = 256 << 10;

/// Serves the files of a folder as they are at each request, with `Range` and `ETag`, until dropped.
#[derive(Debug)]
pub struct FileServer {
    address: SocketAddr,
    site: Arc<Site>,
    _stop: oneshot::Sender<()>,
}

#[derive(Debug)]
struct Site {
    root: PathBuf,
    requests: Mutex<Vec<String>>,
    stalled: Mutex<HashSet<String>>,
}

impl Site {
    fn requests(&self) -> MutexGuard<'_, Vec<String>> {
        crate::locked(&self.requests)
    }
}

impl FileServer {
    /// Serves on a free loopback port.
    pub fn start(root: impl AsRef<Path>) -> Result<Self> {
        Self::start_on(root, (Ipv4Addr::LOCALHOST, crate::free_port()).into())
    }

    /// Serves on `address`; port 0 picks a free one.
    pub fn start_on(root: impl AsRef<Path>, address: SocketAddr) -> Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let site = Arc::new(Site { root: root.as_ref().into(), requests: Mutex::default(), stalled: Mutex::default() });
        let routes = axum::Router::new().route("/{*path}", get(answer)).with_state(site.clone());
        let (stop, stopped) = oneshot::channel();
        // A runtime of its own lets it outlive the test that started it.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::spawn(move || {
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).expect("the listener is non-blocking");
                let listener = axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
                tokio::spawn(axum::serve(listener, routes).into_future());
                let _ = stopped.await;
            });
        });
        Ok(Self { address, site, _stop: stop })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// `http://<address>`
    pub fn base_url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The URL of a file, by its path inside the folder.
    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.base_url())
    }

    /// From now on, an answer for this path stops half-way through its body and never ends.
    pub fn stall(&self, path: &str) {
        crate::locked(&self.site.stalled).insert(path.into());
    }

    /// How many GET and HEAD requests have asked for this path inside the folder.
    pub fn requests_for(&self, path: &str) -> usize {
        self.site.requests().iter().filter(|asked| *asked == path).count()
    }

    /// The path of every request so far, oldest first.
    pub fn requests(&self) -> Vec<String> {
        self.site.requests().clone()
    }
}

async fn answer(
    State(site): State<Arc<Site>>,
    extract::Path(path): extract::Path<String>,
    headers: HeaderMap,
) -> Result<Response<Body>, StatusCode> {
    site.requests().push(path.clone());
    if path.split('/').any(|part| part.is_empty() || part == "..") {
        return Err(StatusCode::NOT_FOUND);
    }
    let stalls = crate::locked(&site.stalled).contains(&path);
    send(&site.root.join(path), &headers, stalls).await.map_err(|_| StatusCode::NOT_FOUND)
}

async fn send(path: &Path, headers: &HeaderMap, stalls: bool) -> Result<Response<Body>> {
    let mut file = tokio::fs::File::open(path).await?;
    let metadata = file.metadata().await?;
    anyhow::ensure!(metadata.is_file(), "not a file");
    let size = metadata.len();
    let etag = format!("\"{size:x}-{:x}\"", metadata.modified()?.duration_since(std::time::UNIX_EPOCH)?.as_nanos());
    let unchanged = headers.get(header::IF_RANGE).is_none_or(|seen| *seen == etag);
    let asked =
        headers.get(header::RANGE).filter(|_| unchanged).and_then(|range| parse_range(range.to_str().ok()?, size));

    let response = Response::builder().header(header::ACCEPT_RANGES, "bytes").header(header::ETAG, etag);
    let (response, bytes) = match asked {
        None => (response, 0..size),
        Some(bytes) if bytes.is_empty() => {
            let response = response.header(header::CONTENT_RANGE, format!("bytes */{size}"));
            (response.status(StatusCode::RANGE_NOT_SATISFIABLE), 0..0)
        }
        Some(bytes) => {
            let response =
                response.header(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", bytes.start, bytes.end - 1));
            (response.status(StatusCode::PARTIAL_CONTENT), bytes)
        }
    };
    file.seek(SeekFrom::Start(bytes.start)).await?;
    let length = bytes.end - bytes.start;
    let chunks = stream::try_unfold(file.take(if stalls { length / 2 } else { length }), async |mut rest| {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = rest.read_buf(&mut chunk).await?;
        std::io::Result::Ok((read > 0).then_some((chunk, rest)))
    });
    let body = if stalls { Body::from_stream(chunks.chain(stream::pending())) } else { Body::from_stream(chunks) };
    Ok(response.header(header::CONTENT_LENGTH, length).body(body)?)
}

/// The bytes that a `Range` header with one range asks for, cut to the file's size.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => size.saturating_sub(count.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1)),
    })
}
