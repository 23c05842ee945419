//! Ollama's Modelfile.

use std::path::Path;

use serde_json::{Value, json};

use super::Draft;
use crate::{
    api::{Parameters, uri},
    cli::manifests::{Error, Source},
};

const KEYWORDS: [&str; 11] = [
    "FROM",
    "SYSTEM",
    "TEMPLATE",
    "PARAMETER",
    "ADAPTER",
    "MESSAGE",
    "LICENSE",
    "RENDERER",
    "PARSER",
    "REQUIRES",
    "DRAFT",
];

#[derive(Debug, PartialEq)]
pub(super) struct Instruction {
    /// In capitals.
    pub keyword: String,
    /// A parameter's name or a message's role.
    pub key: String,
    pub value: String,
}

/// `Modelfile`, `Modelfile.bot`, `bot.modelfile` and the like.
pub(super) fn is_named_like_one(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains("modelfile") && !path.is_dir() && ![".yaml", ".yml", ".json"].iter().any(|it| name.ends_with(it))
}

/// What the file's name has beside "Modelfile", or else its folder's name.
pub(super) fn name_from(path: &Path) -> Option<String> {
    let own = path.file_name().filter(|name| *name != "-")?.to_str()?.to_lowercase().replace("modelfile", "");
    let own = own.trim_end_matches(".txt").trim_matches(['.', '-', '_']);
    let folder = || Some(path.canonicalize().ok()?.parent()?.file_name()?.to_str()?.to_owned());
    let name = if own.is_empty() { folder()? } else { own.into() };
    // No client knows the model by this name, so it needs no alias.
    Some(Draft::named("", &name).name().into())
}

pub(super) fn parse(source: &Source) -> Result<Vec<Instruction>, Error> {
    let invalid = |line: usize, problem: String| Error::Invalid(vec![format!("{}:{line}: {problem}", source.name)]);
    let text = source.text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut lines, mut instructions) = (text.lines().zip(1..), Vec::new());
    while let Some((line, number)) = lines.next() {
        let (word, rest) = first_word(line);
        if word.is_empty() || word.starts_with('#') {
            continue;
        }
        let keyword = word.to_ascii_uppercase();
        if !KEYWORDS.contains(&keyword.as_str()) {
            return Err(invalid(
                number,
                format!("{word:.40?} is not an instruction; they are {}", KEYWORDS.join(", ")),
            ));
        }
        let (key, rest) =
            if ["PARAMETER", "MESSAGE"].contains(&keyword.as_str()) { first_word(rest) } else { ("", rest) };
        let mut written = rest.to_owned();
        let value = loop {
            if let Some(value) = unquoted(written.trim()) {
                break value.to_owned();
            }
            let unclosed = || invalid(number, format!("{keyword}: no line ends with the closing quotes"));
            written.extend(["\n", lines.next().ok_or_else(unclosed)?.0]);
        };
        instructions.push(Instruction { keyword, key: key.into(), value });
    }
    let has_from = instructions.iter().any(|it| it.keyword == "FROM");
    if has_from { Ok(instructions) } else { Err(invalid(1, "FROM: is required".into())) }
}

pub(super) fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once([' ', '\t']).unwrap_or((text, ""))
}

/// `None` while a quote is open. As in Ollama there are no escapes, and only the end of a line closes a quote.
fn unquoted(text: &str) -> Option<&str> {
    let quotes = ["\"\"\"", "\""].into_iter().find(|quotes| text.starts_with(quotes));
    quotes.map_or(Some(text), |quotes| text.strip_prefix(quotes)?.strip_suffix(quotes))
}

/// `from` and `adapter` are the URIs of what the instructions name by local paths.
pub(super) fn carry(instructions: &[Instruction], from: Option<&str>, adapter: Option<&str>, draft: &mut Draft) {
    draft.spec["adapter"] = json!(adapter);
    let local = |what: &str, flag: &str| {
        format!("{what} is a local path; put it where the cluster can read it, and give {flag} URI")
    };
    for Instruction { keyword, key, value } in instructions {
        match keyword.as_str() {
            "FROM" if !draft.spec["model"].is_null() => {
                draft.leave_out("a second FROM", "a projector comes with its source");
            }
            "FROM" => match from.map(String::from).or_else(|| registry_uri(value)) {
                Some(uri) => draft.spec["model"] = json!({"storageUri": uri}),
                None => draft.refuse(local(&format!("FROM {value}"), "--from")),
            },
            "ADAPTER" if adapter.is_none() => draft.refuse(local(&format!("ADAPTER {value}"), "--adapter")),
            "ADAPTER" => {}
            "SYSTEM" => draft.spec["system"] = json!(value),
            "TEMPLATE" => draft.spec["template"] = json!(value),
            "PARAMETER" => carry_parameter(key, value, draft),
            "MESSAGE" => draft.leave_out(keyword, "send the messages with each request, or put them in spec.system"),
            "RENDERER" | "PARSER" => draft.leave_out(keyword, "the source's own applies, unless spec.template is set"),
            _ => draft.leave_out(keyword, ""),
        }
    }
}

fn registry_uri(from: &str) -> Option<String> {
    let is_path = from.starts_with(['.', '/', '~']) || from.contains('\\') || uri::is_gguf(from);
    (!is_path).then(|| if from.contains("://") { from.into() } else { format!("ollama://{from}") })
}

fn carry_parameter(name: &str, text: &str, draft: &mut Draft) {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
    let number = number.map(|it| {
        text.parse::<i64>().map_or(if it.fract() == 0.0 { json!(it as i64) } else { json!(it) }, Value::from)
    });
    // Of a name that it does not know, `Parameters` keeps nothing.
    let is_known = serde_json::from_value::<Parameters>(json!({name: 1})).is_ok_and(|it| it != Parameters::default());
    match (name, number) {
        ("stop", _) => match &mut draft.spec["parameters"]["stop"] {
            Value::Array(stops) => stops.push(json!(text)),
            none => *none = json!([text]),
        },
        ("num_ctx", Some(number)) => draft.spec["contextLength"] = number,
        (_, Some(number)) if is_known => draft.spec["parameters"][name] = number,
        _ if is_known || name == "num_ctx" => draft.refuse(format!("PARAMETER {name} must be a number, not {text:?}")),
        ("num_thread", _) => draft.leave_out("PARAMETER num_thread", "see the pool's spec.shard.threads"),
        _ => draft.leave_out(&format!("PARAMETER {name}"), ""),
    }
}
