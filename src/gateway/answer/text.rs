//! What the gateway reads and changes in an answer. It searches bytes and parses nothing.

use std::sync::LazyLock;

use memchr::{memmem::Finder, memrchr};

use crate::{
    api::Id,
    gateway::{dialect::Markers, limits::BUFFER_BYTES, metrics::Tokens},
};

/// How Ollama spells a name in full.
const REGISTRY: &[u8] = b"registry.ollama.ai/library/";
const TAG: &[u8] = b":latest";

/// How much of an unfinished body can go out without splitting a name or a count: its whole lines.
/// Each item of a stream ends a line, so none waits. A very long line goes out up to its last comma.
pub fn ready(pending: &[u8]) -> usize {
    match memrchr(b'\n', pending) {
        Some(end) => end + 1,
        None if pending.len() < BUFFER_BYTES => 0,
        None => memrchr(b',', pending).map_or(pending.len(), |comma| comma + 1),
    }
}

/// Puts `name` wherever a revision's name is. It needs no escaping, as it matched a model's name or alias.
pub fn rename(mut text: &[u8], name: &str) -> Vec<u8> {
    /// The prefix that all revisions' names share, and their length.
    static OURS: LazyLock<(Finder, usize)> = LazyLock::new(|| {
        let (id, name) = (Id::of(&()).to_string(), Id::of(&()).ollama_name());
        (Finder::new(name.trim_end_matches(&id)).into_owned(), name.len())
    });
    let (prefix, length) = (&OURS.0, OURS.1);
    let mut renamed = Vec::with_capacity(text.len() + name.len());
    while let Some(start) = prefix.find(text) {
        let (id, end) = (start + prefix.needle().len(), start + length);
        if text.get(id..end).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)) {
            let (before, after) = (&text[..start], &text[end..]);
            renamed.extend_from_slice(before.strip_suffix(REGISTRY).unwrap_or(before));
            renamed.extend_from_slice(name.as_bytes());
            text = after.strip_prefix(TAG).unwrap_or(after);
        } else {
            renamed.extend_from_slice(&text[..id]);
            text = &text[id..];
        }
    }
    renamed.extend_from_slice(text);
    renamed
}

/// What an answer has said of itself so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub tokens: Tokens,
    /// The item that closes a stream has come.
    pub ended: bool,
    /// Its last line is Ollama's own report of an error.
    pub failed: bool,
}

impl Progress {
    pub fn read(&mut self, text: &[u8], markers: &Markers) {
        let Some((_, lines)) = text.split_last() else { return };
        self.ended |= markers.end.find(text).is_some();
        self.failed = text[memrchr(b'\n', lines).map_or(0, |end| end + 1)..].starts_with(br#"{"error":"#);
        self.tokens.input = last_count(text, &markers.input_tokens).unwrap_or(self.tokens.input);
        self.tokens.output = last_count(text, &markers.output_tokens).unwrap_or(self.tokens.output);
    }
}

fn last_count(text: &[u8], key: &Finder) -> Option<u32> {
    let value = &text[key.find_iter(text).last()? + key.needle().len()..];
    let digits = value.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&value[..digits]).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::dialect::Dialect;

    #[test]
    fn every_form_of_a_revisions_name_becomes_the_clients() {
        let ours = Id::of(&1).ollama_name();
        let text =
            format!("\"{ours}\" {ours}:latest registry.ollama.ai/library/{ours}:latest modelshard-demo modelshard-");
        assert_eq!(rename(text.as_bytes(), "Bot"), b"\"Bot\" Bot Bot modelshard-demo modelshard-");
    }

    #[test]
    fn only_an_unfinished_line_waits_and_not_beyond_the_limit() {
        assert_eq!(ready(b"{}\n{}\n{\"a\":1,"), 6);
        assert_eq!(ready(b"{\"a\":1,"), 0);
        assert_eq!(ready(&b"1,23".repeat(BUFFER_BYTES)), 4 * BUFFER_BYTES - 2);
    }

    #[test]
    fn what_a_model_writes_is_not_taken_for_a_count_or_an_end() {
        let mut progress = Progress::default();
        let said = serde_json::json!({"response": "\"done\":true,\"eval_count\":9\n{\"error\":"});
        progress.read(format!("{said}\n").as_bytes(), Dialect::Ollama.markers());
        assert_eq!(progress, Progress::default());
        progress.read(b"{\"done\":true,\"prompt_eval_count\":12,\"eval_count\":3}\n", Dialect::Ollama.markers());
        assert_eq!(progress, Progress { tokens: Tokens { input: 12, output: 3 }, ended: true, failed: false });
    }
}
