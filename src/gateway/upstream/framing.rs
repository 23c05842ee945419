//! Where an HTTP/1.1 body ends.

use std::io;

use bytes::{Buf, BytesMut};

/// What comes next on the wire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// This much of a body of known length.
    Length(u64),
    ChunkSize,
    /// This much of a chunk.
    Chunk(u64),
    /// The line break after a chunk; after the last, which is empty, it ends the body.
    ChunkEnd {
        last: bool,
    },
    Done,
}

impl Framing {
    pub fn new(transfer_encoding: Option<&[u8]>, content_length: Option<&[u8]>) -> io::Result<Self> {
        match transfer_encoding {
            Some(encoding) if encoding.eq_ignore_ascii_case(b"chunked") => Ok(Self::ChunkSize),
            Some(_) => Err(invalid()),
            None => {
                content_length.and_then(|n| str::from_utf8(n).ok()?.parse().ok()).map(Self::Length).ok_or_else(invalid)
            }
        }
    }

    /// Moves as much of the body as `wire` holds into `body`.
    pub fn decode(&mut self, wire: &mut BytesMut, body: &mut Vec<u8>) -> io::Result<()> {
        loop {
            *self = match *self {
                Self::Length(0) => Self::Done,
                Self::Chunk(0) => Self::ChunkEnd { last: false },
                Self::Done => return Ok(()),
                _ if wire.is_empty() => return Ok(()),
                Self::Length(left) => Self::Length(take(left, wire, body)),
                Self::Chunk(left) => Self::Chunk(take(left, wire, body)),
                Self::ChunkSize => {
                    let parsed = httparse::parse_chunk_size(wire).map_err(|_| invalid())?;
                    let httparse::Status::Complete((length, size)) = parsed else { return Ok(()) };
                    wire.advance(length);
                    if size == 0 { Self::ChunkEnd { last: true } } else { Self::Chunk(size) }
                }
                Self::ChunkEnd { last } => {
                    match wire.first_chunk() {
                        None => return Ok(()),
                        Some(b"\r\n") => wire.advance(2),
                        Some(_) => return Err(invalid()),
                    }
                    if last { Self::Done } else { Self::ChunkSize }
                }
            };
        }
    }
}

/// Returns how much is still to come.
fn take(wanted: u64, wire: &mut BytesMut, body: &mut Vec<u8>) -> u64 {
    let length = wanted.min(wire.len() as u64);
    body.extend_from_slice(&wire[..length as usize]);
    wire.advance(length as usize);
    wanted - length
}

fn invalid() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the answer has no valid length or chunks")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_the_same_however_its_bytes_arrive() {
        let chunked = (Framing::ChunkSize, &b"3\r\nabc\r\nA\r\n0\r\n\r\ndefgh\r\n0\r\n\r\n"[..]);
        for (start, sent) in [chunked, (Framing::Length(13), b"abc0\r\n\r\ndefgh")] {
            for step in 1..=sent.len() {
                let (mut framing, mut wire, mut body) = (start, BytesMut::new(), Vec::new());
                for piece in sent.chunks(step) {
                    assert_ne!(framing, Framing::Done);
                    wire.extend_from_slice(piece);
                    framing.decode(&mut wire, &mut body).unwrap();
                }
                assert_eq!((framing, &*body, wire.len()), (Framing::Done, &b"abc0\r\n\r\ndefgh"[..], 0));
            }
        }
    }

    #[test]
    fn a_chunk_longer_than_it_says_is_an_error() {
        let mut framing = Framing::ChunkSize;
        assert!(framing.decode(&mut "1\r\nabc\r\n".into(), &mut Vec::new()).is_err());
    }
}
