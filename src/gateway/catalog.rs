//! The pool's models, listed as Ollama and OpenAI list theirs.

use bytes::Bytes;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    answer::{self, Response},
    error::Error,
    request::Buffer,
    routes::{Facts, Listing, Routes},
};
use crate::api::OLLAMA_VERSION;

/// No model unloads by the clock. Ollama's CLI shows a date this far off as "Forever".
const NEVER: &str = "2300-01-01T00:00:00Z";

pub fn version(routes: &Routes) -> Result<Response, Error> {
    page("", [json!({"version": routes.ollama_version().as_deref().unwrap_or(OLLAMA_VERSION)})], "")
}

/// Every name that can be asked for, aliases too.
pub fn tags(listings: &[Listing]) -> Result<Response, Error> {
    page(r#"{"models":["#, listings.iter().map(tag), "]}")
}

/// The models that are in memory, each once.
pub fn running(listings: &[Listing]) -> Result<Response, Error> {
    let mut seen = std::collections::HashSet::new();
    let own_names_first = listings.iter().filter(|l| !l.is_alias()).chain(listings.iter().filter(|l| l.is_alias()));
    let loaded = own_names_first.filter(|listing| listing.loaded && seen.insert(&listing.facts.claim.model));
    let entries = loaded.map(|listing| {
        let mut entry = tag(listing);
        entry["size"] = listing.facts.memory.into();
        entry["size_vram"] = 0.into();
        entry["context_length"] = listing.facts.context_length.into();
        entry["expires_at"] = NEVER.into();
        entry
    });
    page(r#"{"models":["#, entries, "]}")
}

pub fn models(listings: &[Listing]) -> Result<Response, Error> {
    let entries = listings.iter().map(|listing| Card::new(&listing.name, &listing.facts));
    page(r#"{"object":"list","has_more":false,"data":["#, entries, "]}")
}

pub fn model(name: &str, facts: &Facts) -> Result<Response, Error> {
    page("", [Card::new(name, facts)], "")
}

fn tag(Listing { name, facts, .. }: &Listing) -> Value {
    let name = if name.contains(':') { name.clone() } else { format!("{name}:latest") };
    json!({
        "name": name,
        "model": name,
        "modified_at": facts.claim.created,
        "size": facts.file_bytes,
        "digest": hex::encode(facts.digest),
        "details": {
            "parent_model": "",
            "format": "gguf",
            "family": facts.family,
            "families": [facts.family],
            "parameter_size": parameter_size(facts.parameters),
            "quantization_level": facts.quantization,
        },
    })
}

/// Such as 134.5M or 1.2B.
fn parameter_size(count: u64) -> String {
    let unit = [(1e9, "B"), (1e6, "M"), (1e3, "K")].into_iter().find(|&(unit, _)| count as f64 >= unit);
    unit.map(|(unit, letter)| format!("{:.1}{letter}", count as f64 / unit)).unwrap_or_default()
}

/// OpenAI's fields and then Anthropic's, as their clients ask at the same path.
#[derive(Serialize)]
struct Card<'a> {
    id: &'a str,
    object: &'a str,
    created: i64,
    owned_by: &'a str,
    r#type: &'a str,
    display_name: &'a str,
    created_at: Timestamp,
}

impl<'a> Card<'a> {
    fn new(id: &'a str, facts: &Facts) -> Self {
        let created_at = facts.claim.created;
        let created = created_at.as_second();
        Self { id, object: "model", created, owned_by: "library", r#type: "model", display_name: id, created_at }
    }
}

/// Writes one entry at a time, into memory that counts against the limit on bodies: a list can run to megabytes.
fn page(open: &str, entries: impl IntoIterator<Item = impl Serialize>, close: &str) -> Result<Response, Error> {
    let mut page = Buffer::default();
    page.push(open.as_bytes())?;
    for (index, entry) in entries.into_iter().enumerate() {
        if index > 0 {
            page.push(b",")?;
        }
        page.push(&serde_json::to_vec(&entry).expect("plain data serialises"))?;
    }
    page.push(close.as_bytes())?;
    Ok(answer::whole(answer::JSON, Bytes::from_owner(page)))
}
