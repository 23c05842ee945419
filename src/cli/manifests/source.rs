//! From paths to the objects in them.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use super::{Error, Fault, lines::Outline};

/// `kubectl get -o yaml` of 100,000 models is below this; a model's weights, named by mistake, are mostly above it.
const MOST_BYTES: u64 = 512 << 20;

/// The text of one file.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// Worked out only when there is something to report.
    outlines: OnceLock<Vec<Outline>>,
}

/// One object, and where it was written.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    source: Arc<Source>,
    /// Which of the file's YAML documents holds it, and the path to it within that.
    position: (usize, String),
}

/// The path itself, or the manifests in it if it is a folder.
pub(super) fn files(path: &Path, recursive: bool) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let name = || path.display().to_string();
    let files = manifests_in(path, recursive).map_err(|error| Error::Read(name(), error))?;
    if files.is_empty() { Err(Error::EmptyFolder(name())) } else { Ok(files) }
}

fn manifests_in(folder: &Path, recursive: bool) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (entry, is_manifest) = (entry?, |it: &_| ["yaml", "yml", "json"].map(std::ffi::OsStr::new).contains(&it));
        // Editors and archivers leave hidden files with the same endings.
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if !entry.file_type()?.is_dir() {
            files.extend(entry.path().extension().is_some_and(is_manifest).then(|| entry.path()));
        } else if recursive {
            files.extend(manifests_in(&entry.path(), recursive)?);
        }
    }
    files.sort();
    Ok(files)
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into(), outlines: OnceLock::new() }
    }

    /// Reads a file, or standard input for `-`: UTF-8, or whatever its byte-order mark says.
    pub fn read(path: &Path) -> Result<Self, Error> {
        fn fits(bytes: u64) -> io::Result<()> {
            if bytes > MOST_BYTES { Err(io::Error::other("it is over 512 MiB")) } else { Ok(()) }
        }
        fn text(input: impl io::Read) -> io::Result<String> {
            let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
            let text = io::read_to_string(io::Read::take(decoder.strip_bom(true).build(input), MOST_BYTES + 1))?;
            fits(text.len() as u64).map(|()| text)
        }
        let (name, text) = match path.to_str() {
            Some("-") => ("standard input".into(), text(io::stdin().lock())),
            _ => (
                path.display().to_string(),
                fs::metadata(path).and_then(|it| fits(it.len())).and_then(|()| text(fs::File::open(path)?)),
            ),
        };
        text.map(|text| Self::new(&name, text)).map_err(|error| Error::Read(name, error))
    }

    /// Every object, with Lists unpacked.
    pub fn documents(mut self) -> Result<Vec<Document>, Error> {
        self.mark_json_documents();
        let values: Vec<Value> = self.parse().map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            Error::Invalid(vec![format!("{}:{line}: not valid YAML or JSON: {}", self.name, error.without_snippet())])
        })?;
        let (source, mut documents) = (Arc::new(self), Vec::new());
        for (index, value) in values.into_iter().enumerate() {
            Document { value, source: source.clone(), position: (index, String::new()) }.unpack(&mut documents)?;
        }
        Ok(documents)
    }

    /// jq writes one JSON object after another, which kubectl reads. YAML needs a marker before each.
    fn mark_json_documents(&mut self) {
        let values: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(&self.text).into_iter().collect();
        let Some(values) = values.ok().filter(|values| values.len() > 1) else { return };
        let (mut marked, mut rest) = (String::new(), self.text.as_str());
        for value in values {
            let (gap, after) = rest.split_once(value.get()).unwrap_or_default();
            marked.extend([
                "\n".repeat(gap.matches('\n').count().max(usize::from(!marked.is_empty()))).as_str(),
                "--- ",
                value.get(),
            ]);
            rest = after;
        }
        self.text = marked;
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<Vec<T>, serde_saphyr::Error> {
        // The parser's own limits suit a configuration file, not a fleet. Those on nesting and on aliases stay.
        let (mut budget, mut options) = (serde_saphyr::Budget::default(), serde_saphyr::Options::default());
        (budget.max_documents, budget.max_events, budget.max_nodes) = (usize::MAX, usize::MAX, usize::MAX);
        (budget.max_total_scalar_bytes, budget.max_merge_keys) = (MOST_BYTES as usize, usize::MAX);
        budget.enforce_alias_anchor_ratio = false;
        options.budget = Some(budget);
        serde_saphyr::from_str_multiple_with_options(&self.text, options)
    }
}

impl Document {
    fn unpack(mut self, into: &mut Vec<Self>) -> Result<(), Error> {
        let is_list = self.kind().ends_with("List");
        let (field, items) = match &mut self.value {
            Value::Null => return Ok(()),
            Value::Array(items) => ("", std::mem::take(items)),
            Value::Object(list) if is_list && list.contains_key("items") => {
                ("items", list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
            }
            // A kustomization alone may leave its kind out.
            _ if self.source.name.contains("kustomization.") => return Ok(()),
            _ => {
                if let Some(field) = ["kind", "apiVersion"].into_iter().find(|&field| !self.value[field].is_string()) {
                    let fault = Fault::new(field, "is missing, so this is not a Kubernetes object");
                    return Err(Error::Invalid(vec![self.describe(&fault)]));
                }
                into.push(self);
                return Ok(());
            }
        };
        items.into_iter().enumerate().try_for_each(|(index, value)| {
            let position = (self.position.0, format!("{}.{field}[{index}]", self.position.1));
            Self { value, source: self.source.clone(), position }.unpack(into)
        })
    }

    /// The string at a JSON pointer, or "".
    pub fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn group(&self) -> &str {
        self.text("/apiVersion").split('/').next().unwrap_or_default()
    }

    /// `file:line` of a field such as `spec.aliases[1]`, or of the nearest thing around it that is written.
    pub fn place(&self, field: &str) -> String {
        let outlines = self.source.outlines.get_or_init(|| self.source.parse().unwrap_or_default());
        let (index, prefix) = &self.position;
        let line = outlines.get(*index).map_or(1, |outline| outline.line_of(&format!("{prefix}.{field}")));
        format!("{}:{line}", self.source.name)
    }

    pub fn describe(&self, fault: &Fault) -> String {
        format!("{}: {fault}", self.place(&fault.field))
    }
}
