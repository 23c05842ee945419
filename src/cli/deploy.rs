//! `deploy`: one model from one line.

use anyhow::bail;
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{
    Exit, live,
    manifests::{self, Schemas},
    models,
    output::{self, DryRun},
    target::Target,
    wait::Wait,
};
use crate::api::{
    ModelPool, ModelPoolSpec, Quantity, TrainedModel, names,
    uri::{self, Uri},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The name that clients will send. If the model exists, only what is given here changes
    #[arg(value_name = "MODEL")]
    name: String,
    /// Where the weights are: a URI, a name as Ollama shows it, or the address of a model's page
    #[arg(value_parser = pasted_uri)]
    uri: String,
    /// The pool to serve it [default: default]
    #[arg(long, value_name = "POOL")]
    pool: Option<String>,
    /// Create the pool, with default settings, if it does not exist
    #[arg(long)]
    create_pool: bool,
    /// The memory to book, such as 900Mi [default: estimated from the file]
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<Quantity>,
    /// The tokens of context for each request [default: 2048]
    #[arg(long, value_name = "TOKENS")]
    context_length: Option<u32>,
    /// The system prompt
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// A LoRA adapter to apply
    #[arg(long, value_name = "URI", value_parser = pasted_uri)]
    adapter: Option<String>,
    /// Quantise 16- or 32-bit weights
    #[arg(long, value_name = "TYPE", value_parser = ["q4_K_S", "q4_K_M", "q8_0"])]
    quantize: Option<String>,
    /// Another name that clients may send; may be repeated, and then these are all of its aliases
    #[arg(long = "alias", value_name = "NAME")]
    aliases: Vec<String>,
    /// How many copies to keep, each on a different shard [default: 1]
    #[arg(long, value_name = "COUNT")]
    replicas: Option<u32>,
    /// Keep it in memory, or load it for a request [default: Pinned]
    #[arg(long, value_parser = ["Pinned", "OnDemand"])]
    residency: Option<String>,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    wait: Wait,
}

/// The URI that someone means. A name with no scheme gets one if only one can be meant.
pub fn pasted_uri(text: &str) -> Result<String, uri::Error> {
    match text.parse::<Uri>() {
        Ok(_) => Ok(text.trim().into()),
        Err(uri::Error::NoScheme(meant)) if meant.parse::<Uri>().is_ok() => Ok(meant),
        Err(error) => Err(error),
    }
}

impl Args {
    /// Holds only what was given, so that it serves as a merge patch too.
    fn manifest(&self, namespace: Option<&str>) -> Value {
        let given = json!({
            "metadata": {"name": self.name, "namespace": namespace},
            "spec": {
                "pool": self.pool,
                "model": {"storageUri": self.uri, "memory": self.memory},
                "contextLength": self.context_length,
                "system": self.system,
                "adapter": self.adapter,
                "quantize": self.quantize,
                "aliases": (!self.aliases.is_empty()).then_some(&self.aliases),
                "replicas": self.replicas,
                "residency": self.residency,
            },
        });
        let mut manifest = json!({"apiVersion": names::API_VERSION, "kind": "TrainedModel"});
        json_patch::merge(&mut manifest, &given);
        manifest
    }
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    let manifest = args.manifest(target.namespace.as_deref());
    let admitted = Schemas::new().admit(manifest.clone());
    let admitted =
        admitted.map_err(|faults| manifests::Error::Invalid(faults.iter().map(ToString::to_string).collect()))?;
    if let Some(output) = args.dry_run.output() {
        if args.create_pool {
            output::note("warning: the pool is not printed, since applying it would reset one that exists");
        }
        output.print_manifests(&[manifest])?;
        return Ok(Exit::Done);
    }

    let client = target.connect().await?;
    let api = Api::<TrainedModel>::default_namespaced(client.clone());
    let (new, existing): (TrainedModel, _) =
        (serde_json::from_value(admitted)?, live::get_opt::<TrainedModel>(&client, &args.name).await?);
    let pool = args.pool.as_ref().unwrap_or(&existing.as_ref().unwrap_or(&new).spec.pool);
    require_pool(&client, pool, args.create_pool).await?;
    let outcome = if let Some(existing) = &existing {
        let patched = api.patch(&args.name, &PatchParams::default(), &Patch::Merge(manifest)).await?;
        if patched.spec == existing.spec { "unchanged" } else { "configured" }
    } else {
        api.create(&PostParams::default(), &new).await.map(|_| "created")?
    };
    output::print(format_args!("trainedmodel/{} {outcome}", args.name))?;
    models::until_serving(&client, &[args.name], args.wait).await
}

async fn require_pool(client: &Client, name: &str, create: bool) -> anyhow::Result<()> {
    let api = Api::<ModelPool>::default_namespaced(client.clone());
    let pools = live::list(api.clone(), ListParams::default()).await?;
    let others: Vec<_> = pools.iter().filter_map(|pool| pool.metadata.name.as_deref()).collect();
    if others.contains(&name) {
        return Ok(());
    }
    if !create {
        let choose = if others.is_empty() { String::new() } else { format!(", or --pool {}", others.join("|")) };
        let namespace = client.default_namespace();
        bail!("there is no ModelPool named {name} in the namespace {namespace}; add --create-pool{choose}");
    }
    api.create(&PostParams::default(), &ModelPool::new(name, ModelPoolSpec::default())).await?;
    Ok(output::print(format_args!("modelpool/{name} created"))?)
}
