//! One HTTP/1.1 connection to an agent.

use std::{io, mem::MaybeUninit, net::SocketAddr, time::Duration};

use bytes::{Buf, BytesMut};
use http::{HeaderValue, StatusCode};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::framing::Framing;
use crate::{
    api::{
        Id,
        wire::{REFUSED_HEADER, REVISION_HEADER, TOKEN_HEADER},
    },
    gateway::{answer, limits::BUFFER_BYTES, request::Payload},
};

/// Within a cluster a connection takes a millisecond; this allows for one lost packet, which is sent again after 1 s.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// A model may think for minutes, but its node's kernel acknowledges data and probes at once.
const SILENCE: Duration = Duration::from_secs(6);
const PROBE_EVERY: Duration = Duration::from_secs(2);
/// The kernel counts a body that is left unread as silence too, and an agent reads none while the request queues.
const SILENCE_WITH_LARGE_BODY: Duration = Duration::from_mins(10);
/// What a peer's kernel takes in whether or not it is read.
const SMALL_BODY_BYTES: usize = 32 << 10;
/// Holds a head and a short answer. It grows for longer ones.
const FIRST_BUFFER_BYTES: usize = 4 << 10;
/// An agent sends about five.
const MOST_HEADERS: usize = 32;

/// A request as it goes on the wire. Nothing of the client's head is in it.
pub struct Outgoing<'a> {
    start: Vec<u8>,
    rest: &'a [u8],
}

impl<'a> Outgoing<'a> {
    pub fn new(path: &str, token: &HeaderValue, revision: Id, payload: &'a Payload) -> Self {
        let ([before, after], rest) = (&payload.around_name, payload.rest.as_ref());
        let name = revision.ollama_name();
        let length = before.len() + name.len() + after.len() + rest.len();
        let mut start = Vec::with_capacity(512);
        let mut write = |pieces: &[&[u8]]| pieces.iter().for_each(|piece| start.extend_from_slice(piece));
        write(&[b"POST ", path.as_bytes(), b" HTTP/1.1\r\nhost: localhost\r\n"]);
        for (header, value) in [
            (TOKEN_HEADER.as_str(), token.as_bytes()),
            (REVISION_HEADER.as_str(), revision.to_string().as_bytes()),
            ("content-type", payload.content_type.as_bytes()),
            ("content-length", length.to_string().as_bytes()),
        ] {
            write(&[header.as_bytes(), b": ", value, b"\r\n"]);
        }
        write(&[b"\r\n", before.as_bytes(), name.as_bytes(), after.as_bytes()]);
        Self { start, rest }
    }
}

/// What matters in the head of an answer.
pub struct Head {
    pub status: StatusCode,
    pub content_type: HeaderValue,
    /// The agent answered in Ollama's place.
    pub refused: bool,
}

pub struct Connection {
    stream: TcpStream,
    unread: BytesMut,
    /// How much to ask of the next read.
    appetite: usize,
    framing: Framing,
    reusable: bool,
    silence: Option<Duration>,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> io::Result<Self> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY))?;
        let (unread, appetite) = (BytesMut::new(), FIRST_BUFFER_BYTES);
        Ok(Self { stream, unread, appetite, framing: Framing::Done, reusable: true, silence: None })
    }

    /// False once the agent has closed it. Asks the kernel only if that has signalled something.
    pub fn is_quiet(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    pub fn into_reusable(mut self) -> Option<Self> {
        let clean = self.reusable && self.framing == Framing::Done && self.unread.is_empty();
        if self.appetite > FIRST_BUFFER_BYTES {
            (self.unread, self.appetite) = (BytesMut::new(), FIRST_BUFFER_BYTES);
        }
        clean.then_some(self)
    }

    pub async fn exchange(&mut self, request: &Outgoing<'_>) -> io::Result<Head> {
        let silence = Some(if request.rest.len() > SMALL_BODY_BYTES { SILENCE_WITH_LARGE_BODY } else { SILENCE });
        if self.silence != silence {
            SockRef::from(&self.stream).set_tcp_user_timeout(silence)?;
            self.silence = silence;
        }
        // An agent may refuse and hang up without reading the body, and its answer is still there to be read.
        self.reusable = self.stream.write_all_buf(&mut Buf::chain(&*request.start, request.rest)).await.is_ok();
        loop {
            self.fill().await?;
            if let Some(head) = self.parse_head()? {
                return Ok(head);
            }
        }
    }

    fn parse_head(&mut self) -> io::Result<Option<Head>> {
        let (mut headers, mut response) =
            ([const { MaybeUninit::uninit() }; MOST_HEADERS], httparse::Response::new(&mut []));
        let parser = httparse::ParserConfig::default();
        let parsed = parser.parse_response_with_uninit_headers(&mut response, &self.unread, &mut headers);
        let httparse::Status::Complete(length) = parsed.map_err(io::Error::other)? else { return Ok(None) };
        let header = |name: &str| response.headers.iter().find(|h| h.name.eq_ignore_ascii_case(name)).map(|h| h.value);
        let head = Head {
            status: StatusCode::from_u16(response.code.unwrap_or_default()).map_err(io::Error::other)?,
            content_type: HeaderValue::from_bytes(header("content-type").unwrap_or(answer::JSON.as_bytes()))
                .map_err(io::Error::other)?,
            refused: header(REFUSED_HEADER.as_str()).is_some(),
        };
        self.framing = Framing::new(header("transfer-encoding"), header("content-length"))?;
        self.reusable &= !header("connection").is_some_and(|value| value.eq_ignore_ascii_case(b"close"));
        self.unread.advance(length);
        Ok(Some(head))
    }

    /// Appends all of the body that has arrived, waiting if that is nothing. Says whether the body is complete.
    pub async fn read_body(&mut self, body: &mut Vec<u8>) -> io::Result<bool> {
        let before = body.len();
        loop {
            body.reserve(self.unread.len());
            self.framing.decode(&mut self.unread, body)?;
            if self.framing == Framing::Done || body.len() > before {
                return Ok(self.framing == Framing::Done);
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> io::Result<()> {
        if self.unread.len() > BUFFER_BYTES {
            return Err(io::Error::other("the answer is not HTTP"));
        }
        self.unread.reserve(self.appetite);
        match self.stream.read_buf(&mut self.unread).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read if read >= self.appetite => self.appetite = (self.appetite * 4).min(BUFFER_BYTES),
            _ => {}
        }
        Ok(())
    }
}
