//! A body in memory, within the limits on one body and on all.

use std::io::Read;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::gateway::{
    error::Error,
    limits::{BODY_BYTES, BUFFER_BYTES, Charge},
};

/// Room grows with what has arrived, not with what was announced, so a client cannot hold memory by promises.
const GROWTH: usize = 4;
/// 8 MiB, the most that HTTP's use of zstd allows (RFC 9659).
const ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    announced: Option<usize>,
    charge: Charge,
}

impl Buffer {
    pub async fn collect(mut body: Incoming) -> Result<Self, Error> {
        let announced = body.size_hint().exact().map(|length| length as usize);
        if announced > Some(BODY_BYTES) {
            return Err(Error::TooLarge);
        }
        let mut buffer = Self { announced, ..Self::default() };
        while !body.is_end_stream()
            && let Some(frame) = body.frame().await
        {
            if let Some(data) = frame.map_err(|_| Error::Malformed("it was cut short"))?.data_ref() {
                buffer.push(data)?;
            }
        }
        Ok(buffer)
    }

    pub fn decompress(&self) -> Result<Self, Error> {
        let invalid = |_| Error::Malformed("it is not zstd with a window of at most 8 MiB");
        let mut decoder = zstd::Decoder::with_buffer(self.as_ref()).map_err(invalid)?;
        decoder.window_log_max(ZSTD_WINDOW_LOG).map_err(invalid)?;
        let (mut plain, mut piece) = (Self::default(), vec![0; BUFFER_BYTES]);
        loop {
            match decoder.read(&mut piece).map_err(invalid)? {
                0 => return Ok(plain),
                length => plain.push(&piece[..length])?,
            }
        }
    }

    pub fn push(&mut self, data: &[u8]) -> Result<(), Error> {
        let needed = self.bytes.len() + data.len();
        if needed > BODY_BYTES {
            return Err(Error::TooLarge);
        }
        if needed > self.bytes.capacity() {
            let room = (needed * GROWTH).min(self.announced.unwrap_or(BODY_BYTES)).max(needed);
            self.charge.raise_to(room)?;
            self.bytes.reserve_exact(room - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    pub fn charged(&self) -> usize {
        self.charge.bytes()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}
