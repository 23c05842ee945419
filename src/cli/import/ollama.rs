//! The models of a running Ollama.

use std::{collections::HashMap, iter::successors, time::Duration};

use anyhow::Context;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{
    Draft,
    modelfile::{self, Instruction},
};
use crate::{
    api::names::{self, GATEWAY_PORT},
    cli::output::{self, Progress},
};

/// For each call, which reads one file's header.
const TIMEOUT: Duration = Duration::from_mins(1);
/// What Ollama shows for a model that has no template.
const NO_TEMPLATE: &str = "{{ .Prompt }}";

#[derive(Deserialize)]
struct Tags {
    models: Vec<Tag>,
}

#[derive(Deserialize)]
struct Tag {
    name: String,
    #[serde(default)]
    remote_host: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Shown {
    system: String,
    template: String,
    /// A line for each: its name, and its value as Go writes it.
    parameters: String,
    license: String,
    messages: Vec<serde_json::Value>,
    modelfile: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    parent_model: String,
    format: String,
}

pub(super) async fn read(address: &str) -> anyhow::Result<Vec<Draft>> {
    let base = base_url(address).with_context(|| format!("{address:?} is not an address such as 127.0.0.1:11434"))?;
    let client = reqwest::Client::builder().no_proxy().timeout(TIMEOUT).build()?;
    let tags = async { client.get(format!("{base}/api/tags")).send().await?.error_for_status()?.json::<Tags>().await };
    let mut tags = tags.await.with_context(|| format!("cannot list the models of an Ollama at {base}"))?.models;
    tags.sort_by(|a, b| a.name.cmp(&b.name));

    let (progress, mut shown) = (Progress::start(), HashMap::new());
    progress.set(format_args!("reading {}", output::count(tags.len(), "model")));
    for tag in tags.iter().filter(|tag| tag.remote_host.is_empty()) {
        let request = client.post(format!("{base}/api/show")).json(&json!({"model": tag.name}));
        let answer = async { request.send().await?.error_for_status()?.json::<Shown>().await };
        shown.insert(names::canonical(&tag.name), (tag.name.clone(), answer.await));
    }
    // Ollama records which model another was made from. That of a pulled one is its publisher's, and is not here.
    let parent = |name: &String| {
        let own = shown.get(&names::canonical(name))?.1.as_ref().ok()?;
        shown.get(&names::canonical(&own.details.parent_model)).map(|parent| parent.0.clone())
    };
    let draft = |tag: &Tag| {
        let mut draft = Draft::named(&base, &tag.name);
        let ancestor = successors(Some(tag.name.clone()), parent).take(tags.len()).last().unwrap_or_default();
        match shown.get(&names::canonical(&tag.name)) {
            None => draft.refuse(format!("it runs at {}, and has no weights here", tag.remote_host)),
            Some((_, Err(error))) => draft.refuse(format!("Ollama cannot show it: {error}")),
            Some((_, Ok(shown))) => carry(shown, &ancestor, &mut draft),
        }
        draft
    };
    Ok(tags.iter().map(draft).collect())
}

/// Takes what `OLLAMA_HOST` takes.
fn base_url(address: &str) -> Result<String, url::ParseError> {
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let url = match (address.contains("://"), has_port) {
        (true, _) => address.into(),
        (false, true) => format!("http://{address}"),
        (false, false) => format!("http://{address}:{GATEWAY_PORT}"),
    };
    Ok(Url::parse(&url)?.as_str().trim_end_matches('/').into())
}

fn carry(shown: &Shown, ancestor: &str, draft: &mut Draft) {
    let has = |keyword: &str| shown.modelfile.lines().any(|line| line.starts_with(keyword));
    if shown.details.format != "gguf" {
        draft.refuse(format!("its format is {:?}, and a pool's Ollama serves GGUF", shown.details.format));
    }
    if has("ADAPTER ") {
        draft.refuse("its adapter is a local file; import its Modelfile, with --adapter URI");
    }
    let plain = [
        ("FROM", ancestor),
        ("SYSTEM", &shown.system),
        // A template of ours would switch the source's renderer off.
        ("TEMPLATE", if shown.template == NO_TEMPLATE || has("RENDERER ") { "" } else { &shown.template }),
        ("LICENSE", &shown.license),
        ("MESSAGE", if shown.messages.is_empty() { "" } else { "some" }),
    ];
    let plain =
        plain.into_iter().filter(|(_, value)| !value.is_empty()).map(|(keyword, value)| (keyword, "", value.into()));
    let parameters = shown.parameters.lines().map(modelfile::first_word).map(|(name, value)| {
        ("PARAMETER", name, serde_json::from_str::<String>(value).unwrap_or_else(|_| value.trim().into()))
    });
    let instruction =
        |(keyword, key, value): (&str, &str, String)| Instruction { keyword: keyword.into(), key: key.into(), value };
    modelfile::carry(&plain.chain(parameters).map(instruction).collect::<Vec<_>>(), None, None, draft);
    draft.remarks.push(format!(
        "its weights will be pulled as {ancestor}; if that was made from a local file, correct storageUri"
    ));
}
