//! Which cluster and namespace a command is about, chosen as kubectl chooses them.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, CustomResourceExt, Resource,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::runtime::api_server;

/// Someone is waiting at a terminal, and a cluster that answers at all does so sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The namespace [default: that of the context]
    #[arg(short, long, global = true, value_name = "NAMESPACE")]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl Target {
    /// A client whose default namespace is the chosen one.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let mut config = self.config().await.context("no cluster to talk to; check --kubeconfig and --context")?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        api_server::client(config)
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}

/// `-A`, for the commands that can look at the whole cluster.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Scope {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl Scope {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(self, client: &Client) -> Api<K> {
        if self.all_namespaces { Api::all(client.clone()) } else { Api::default_namespaced(client.clone()) }
    }
}

/// An object's name, also as kubectl prints it: `trainedmodel.modelshard.dev/a`, `trainedmodel/a` or `tm/a`.
pub fn name_of<K: Resource<DynamicType = ()> + CustomResourceExt>(text: &str) -> Result<String, String> {
    let Some((kind, name)) = text.split_once('/') else { return Ok(text.into()) };
    let kind = kind.split('.').next().unwrap_or_default();
    let (singular, plural) = (K::kind(&()), K::plural(&()));
    let mut spellings = [&*singular, &*plural].into_iter().chain(K::shortnames().iter().copied());
    let is_it = spellings.any(|spelling| spelling.eq_ignore_ascii_case(kind));
    if is_it { Ok(name.into()) } else { Err(format!("it is not the name of a {singular}")) }
}
