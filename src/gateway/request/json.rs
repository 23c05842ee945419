//! Finds the members of a JSON object without reading their values.
//!
//! Only strings and nesting are followed, which is all that decides where a member ends. So on valid JSON this agrees
//! with Ollama's parser, and a value that is invalid inside stays so, for Ollama to refuse.

use std::{borrow::Cow, ops::Range};

use memchr::memchr;

use crate::gateway::error::Error;

pub const INVALID: Error = Error::Malformed("it must be one JSON object");

pub struct Member {
    /// Where the `{` or `,` before it is.
    pub separator: usize,
    /// With its quotes.
    pub key: Range<usize>,
    pub value: Range<usize>,
}

/// A position in an object. It borrows nothing, so the text behind it may be edited on the way.
pub struct Members {
    at: usize,
    separator: u8,
}

impl Members {
    pub fn new() -> Self {
        Self { at: 0, separator: b'{' }
    }

    /// `text` must hold the object and nothing else.
    pub fn next(&mut self, text: &[u8]) -> Result<Option<Member>, Error> {
        let separator = skip_space(text, self.at);
        let rest = &text[separator..];
        let closing = if self.separator == b'{' { rest.strip_prefix(b"{").ok_or(INVALID)? } else { rest };
        if let Some(after) = closing.trim_ascii_start().strip_prefix(b"}") {
            return if after.trim_ascii_start().is_empty() { Ok(None) } else { Err(INVALID) };
        }
        let member = self.member(text, separator).ok_or(INVALID)?;
        *self = Self { at: member.value.end, separator: b',' };
        Ok(Some(member))
    }

    fn member(&self, text: &[u8], separator: usize) -> Option<Member> {
        let after = |at: usize, byte: u8| (text.get(at) == Some(&byte)).then(|| skip_space(text, at + 1));
        let key = after(separator, self.separator)?;
        after(key, b'"')?;
        let key = key..string_end(text, key)?;
        let value = after(skip_space(text, key.end), b':')?;
        Some(Member { separator, key, value: value..value_end(text, value)? })
    }
}

/// The text of a string, given with its quotes.
pub fn string(quoted: &[u8]) -> Option<Cow<'_, str>> {
    match quoted {
        [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => str::from_utf8(plain).ok().map(Cow::Borrowed),
        _ => serde_json::from_slice(quoted).ok().map(Cow::Owned),
    }
}

fn skip_space(text: &[u8], at: usize) -> usize {
    text.len() - text[at..].trim_ascii_start().len()
}

fn string_end(text: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr(b'"', &text[at..])? + 1;
        let backslashes = text[..at - 1].iter().rev().take_while(|&&byte| byte == b'\\').count();
        if backslashes % 2 == 0 {
            return Some(at);
        }
    }
}

fn value_end(text: &[u8], start: usize) -> Option<usize> {
    if !matches!(text.get(start)?, b'"' | b'{' | b'[') {
        let scalar = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
        return Some(start + text[start..].iter().take_while(scalar).count()).filter(|&end| end > start);
    }
    let (mut at, mut depth) = (start, 0_usize);
    loop {
        match text.get(at)? {
            b'"' => at = string_end(text, at)? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}
