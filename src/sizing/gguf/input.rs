//! GGUF's primitives, read from a stream. Every length is checked before a byte of it is read.

use std::io::{self, BufRead, BufReader, Read};

use super::{Error, MAX_HEADER_BYTES, at_most};

/// Names of keys and tensors are far shorter; llama.cpp allows a tensor's 64 bytes.
const MAX_NAME_BYTES: u64 = 256;

pub struct Input<R> {
    file: BufReader<R>,
    file_len: u64,
    position: u64,
}

impl<R: Read> Input<R> {
    pub fn new(file: R, file_len: u64) -> Self {
        Self { file: BufReader::with_capacity(64 << 10, file), file_len, position: 0 }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Error> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// A string that is short enough to keep. A longer one is skipped.
    pub fn short_string(&mut self) -> Result<Option<String>, Error> {
        let length = self.u64()?;
        if length > MAX_NAME_BYTES {
            return self.skip(length).map(|()| None);
        }
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8(bytes).ok())
    }

    pub fn name(&mut self) -> Result<String, Error> {
        self.short_string()?.ok_or(Error::Damaged("a name is not UTF-8 text of at most 256 bytes"))
    }

    pub fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        self.advance(bytes.len() as u64)?;
        self.file.read_exact(bytes).map_err(failure)
    }

    pub fn skip(&mut self, length: u64) -> Result<(), Error> {
        self.advance(length)?;
        if length <= self.file.buffer().len() as u64 {
            self.file.consume(length as usize);
            return Ok(());
        }
        let skipped = io::copy(&mut self.file.by_ref().take(length), &mut io::sink()).map_err(failure)?;
        if skipped == length { Ok(()) } else { Err(Error::Truncated) }
    }

    /// Whether the header can go on for `length` more bytes.
    pub fn check_room(&self, length: u64) -> Result<u64, Error> {
        match self.position.checked_add(length) {
            Some(end) if end <= self.file_len => at_most(end, MAX_HEADER_BYTES, "bytes"),
            _ => Err(Error::Truncated),
        }
    }

    fn advance(&mut self, length: u64) -> Result<(), Error> {
        self.position = self.check_room(length)?;
        Ok(())
    }
}

fn failure(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::UnexpectedEof { Error::Truncated } else { Error::Io(error) }
}
