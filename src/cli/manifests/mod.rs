//! `-f`: manifests as people have them, checked as the API server would check them.
//!
//! ```text
//! files, folders, stdin ──source──▶ Document (Lists unpacked) ──schema──▶ ModelPool, TrainedModel
//!                                        └──lines──▶ "file:line: field: problem"
//! ```

mod lines;
mod rules;
mod schema;
mod source;

use std::{collections::HashMap, io, path::PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::{
    schema::{Fault, Schemas},
    source::{Document, Source},
};
use crate::api::{ModelPool, TrainedModel, names};

/// More than a screenful helps nobody, and a generator's mistake repeats in every document.
const MOST_FAULTS: usize = 20;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Files {
    /// A file or folder of YAML or JSON manifests, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Read the folders within folders too
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

/// Our own kinds among the documents, in the order of the files. A status that came with one is kept.
#[derive(Debug, Default)]
pub struct Manifests {
    pub pools: Vec<ModelPool>,
    pub models: Vec<TrainedModel>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no manifests were given; name a file, a folder or - with -f")]
    NoInput,
    #[error("cannot read {0}")]
    Read(String, #[source] io::Error),
    #[error("{0} has no .yaml, .yml or .json file; -R reads the folders within it")]
    EmptyFolder(String),
    /// Each as `file:line: field: problem`.
    #[error("{}", .0.join("\n"))]
    Invalid(Vec<String>),
}

impl Files {
    pub fn read(&self) -> Result<Manifests, Error> {
        Manifests::of(&self.documents()?)
    }

    /// The objects of every kind, unchecked.
    pub fn documents(&self) -> Result<Vec<Document>, Error> {
        if self.paths.is_empty() {
            return Err(Error::NoInput);
        }
        let mut documents = Vec::new();
        for path in &self.paths {
            for file in source::files(path, self.recursive)? {
                documents.extend(Source::read(&file)?.documents()?);
            }
        }
        Ok(documents)
    }
}

impl Manifests {
    pub fn of(documents: &[Document]) -> Result<Self, Error> {
        let (schemas, mut found, mut faults) = (Schemas::new(), Self::default(), Vec::new());
        let mut seen = HashMap::new();
        for document in documents.iter().filter(|document| is_ours(document)) {
            let identity = (document.kind(), document.text("/metadata/namespace"), document.text("/metadata/name"));
            let outcome = match seen.insert(identity, document) {
                // The same object twice, as when a folder and a file in it are both named, is that object.
                Some(earlier) if earlier.value == document.value => Ok(()),
                Some(earlier) if !identity.2.is_empty() => {
                    let problem = format!("{} is also defined at {}", identity.2, earlier.place("metadata.name"));
                    Err(vec![Fault::new("metadata.name", problem)])
                }
                _ => schemas.admit(document.value.clone()).and_then(|object| found.add(document.kind(), object)),
            };
            faults.extend(outcome.err().iter().flatten().take(MOST_FAULTS).map(|fault| document.describe(fault)));
            if faults.len() >= MOST_FAULTS {
                faults.push("the rest was not checked".into());
                break;
            }
        }
        if faults.is_empty() { Ok(found) } else { Err(Error::Invalid(faults)) }
    }

    fn add(&mut self, kind: &str, object: Value) -> Result<(), Vec<Fault>> {
        fn typed<T: DeserializeOwned>(object: Value) -> Result<T, Vec<Fault>> {
            serde_json::from_value(object).map_err(|error| vec![Fault::new("", error.to_string())])
        }
        match kind {
            "ModelPool" => self.pools.push(typed(object)?),
            "TrainedModel" => self.models.push(typed(object)?),
            _ => {}
        }
        Ok(())
    }
}

/// One of our kinds under a wrong group counts, so that it is refused and not passed over. KServe has a kind of its own.
fn is_ours(document: &Document) -> bool {
    let named_like_ours = ["ModelPool", "TrainedModel"].contains(&document.kind());
    document.group() == names::GROUP || (named_like_ours && document.group() != "serving.kserve.io")
}
