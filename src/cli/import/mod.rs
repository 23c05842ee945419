//! `import`: models as other tools describe them, made into TrainedModels.
//!
//! Each format's reader makes a [`Draft`] of what it can carry over and names the rest; every draft then has to pass
//! the same checks as a manifest would.

mod modelfile;
mod ollama;
mod operators;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    Exit,
    deploy::pasted_uri,
    manifests::{Files, Schemas, Source},
    output::{self, Output, count, printable},
    target::Target,
};
use crate::api::{names, uri::Uri};

#[derive(Debug, clap::Args)]
#[command(group(clap::ArgGroup::new("input").required(true).multiple(true).args(["paths", "modelfile", "ollama"])))]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// A Modelfile, or - for standard input; -f takes one too if it is named like one
    #[arg(long, value_name = "FILE")]
    modelfile: Vec<PathBuf>,
    /// The address of a running Ollama, such as 127.0.0.1:11434
    #[arg(long, value_name = "URL")]
    ollama: Option<String>,
    /// The name for a Modelfile's model [default: from the name of the file or its folder]
    #[arg(long)]
    name: Option<String>,
    /// Where the weights are that a Modelfile's FROM names by a local path
    #[arg(long, value_name = "URI", value_parser = pasted_uri)]
    from: Option<String>,
    /// Where the adapter is that a Modelfile's ADAPTER names
    #[arg(long, value_name = "URI", value_parser = pasted_uri)]
    adapter: Option<String>,
    /// The pool to serve the models [default: default]
    #[arg(long, value_name = "POOL")]
    pool: Option<String>,
    #[command(flatten)]
    output: Output,
}

/// A model on its way in.
#[derive(Clone, Debug, Default)]
struct Draft {
    /// Where it was found, such as `models.yaml:12`.
    origin: String,
    metadata: Value,
    spec: Value,
    /// What is not carried over, and what else its owner should know.
    remarks: Vec<String>,
    /// Why it cannot be imported at all.
    refusal: Option<String>,
}

pub async fn run(mut args: Args, target: &Target) -> anyhow::Result<Exit> {
    args.modelfile.extend(args.files.paths.extract_if(.., |path| modelfile::is_named_like_one(path)));
    let is_for_one = args.name.is_some() || args.from.is_some() || args.adapter.is_some();
    if is_for_one && args.modelfile.len() != 1 {
        return Err(super::invalid("--name, --from and --adapter go with one Modelfile"));
    }

    let mut drafts = Vec::new();
    if !args.files.paths.is_empty() {
        drafts.extend(args.files.documents()?.iter().flat_map(operators::read));
    }
    for path in &args.modelfile {
        drafts.push(read_modelfile(path, &args)?);
    }
    if let Some(address) = &args.ollama {
        drafts.extend(ollama::read(address).await?);
    }
    anyhow::ensure!(!drafts.is_empty(), "found no model of KServe, ollama-operator, KubeAI or Ollama to import");

    let (schemas, mut manifests, mut refused) = (Schemas::new(), Vec::new(), 0);
    for draft in drafts {
        let say = |what: &str| output::note(printable(&format!("{}: {}: {what}", draft.origin, draft.name())));
        match draft.manifest(args.pool.as_deref(), target.namespace.as_deref(), &schemas, &manifests) {
            Ok(manifest) => {
                draft.remarks.iter().for_each(|remark| say(remark));
                manifests.push(manifest);
            }
            Err(why) => {
                say(&format!("refused: {why}"));
                refused += 1;
            }
        }
    }
    args.output.print_manifests(&manifests)?;
    output::note(format_args!("{} converted, {refused} refused", count(manifests.len(), "model")));
    Ok(Exit::met_if(refused == 0))
}

fn read_modelfile(path: &Path, args: &Args) -> anyhow::Result<Draft> {
    let source = Source::read(path)?;
    let instructions = modelfile::parse(&source)?;
    let name = args.name.clone().or_else(|| modelfile::name_from(path));
    let mut draft =
        Draft::named(&source.name, &name.ok_or_else(|| anyhow::anyhow!("give the model a name with --name"))?);
    modelfile::carry(&instructions, args.from.as_deref(), args.adapter.as_deref(), &mut draft);
    Ok(draft)
}

impl Draft {
    /// Under the nearest name that Kubernetes allows, with the one that clients know as an alias.
    fn named(origin: &str, known_as: &str) -> Self {
        let canonical = names::canonical(known_as);
        let words = |part: &str| {
            let words: Vec<_> = part.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
            (!words.is_empty()).then(|| words.join("-"))
        };
        let name = canonical.split('.').filter_map(words).collect::<Vec<_>>().join(".");
        let mut draft = Self { origin: origin.into(), metadata: json!({"name": name}), ..Self::default() };
        draft.alias(known_as);
        draft
    }

    fn name(&self) -> &str {
        self.metadata["name"].as_str().unwrap_or_default()
    }

    fn alias(&mut self, known_as: &str) {
        if names::canonical(known_as) != self.name() {
            self.spec["aliases"] = json!([known_as]);
        }
    }

    fn leave_out(&mut self, field: &str, advice: &str) {
        let remark = format!("{field} is not carried over{}{advice}", if advice.is_empty() { "" } else { "; " });
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    fn refuse(&mut self, why: impl Into<String>) {
        self.refusal.get_or_insert_with(|| why.into());
    }

    fn manifest(
        &self,
        pool: Option<&str>,
        namespace: Option<&str>,
        schemas: &Schemas,
        earlier: &[Value],
    ) -> Result<Value, String> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let mut manifest = json!({"apiVersion": names::API_VERSION, "kind": "TrainedModel"});
        // Merging leaves out whatever is null.
        json_patch::merge(&mut manifest, &json!({"metadata": self.metadata, "spec": self.spec}));
        json_patch::merge(&mut manifest, &json!({"spec": {"pool": pool}}));
        if let Some(namespace) = namespace {
            manifest["metadata"]["namespace"] = json!(namespace);
        }
        for uri in [&self.spec["model"]["storageUri"], &self.spec["adapter"]].into_iter().filter_map(Value::as_str) {
            uri.parse::<Uri>().map_err(|error| error.to_string())?;
        }
        let faults = schemas.admit(manifest.clone()).err().unwrap_or_default();
        let is_namesake =
            |it: &Value| ["name", "namespace"].iter().all(|key| it["metadata"][key] == manifest["metadata"][key]);
        match faults.first() {
            Some(fault) => Err(format!("as a TrainedModel, {fault}")),
            None if earlier.iter().any(is_namesake) => Err("an earlier model has the same name".into()),
            None => Ok(manifest),
        }
    }
}
