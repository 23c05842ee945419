//! `uninstall`: removes what `install` made, and nothing else.

use std::fmt::Debug;

use anyhow::ensure;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::Deployment, coordination::v1::Lease},
};
use kube::{
    Api, Client, Discovery, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams},
    discovery::{Scope, verbs},
};
use serde::de::DeserializeOwned;

use super::{
    bundle::CONTROLLER,
    controller::Controller,
    part::{CRD, Part},
};
use crate::{
    api::{ModelPool, TrainedModel, names},
    cli::{
        Exit, describe, invalid,
        output::{self, count},
        target::Target,
        wait::{Step, Wait},
    },
};

/// What Kubernetes itself puts in a namespace.
const FURNITURE: [&str; 2] = ["ServiceAccount/default", "ConfigMap/kube-root-ca.crt"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Delete every model and pool in every namespace too. The stores' claims stay
    #[arg(long)]
    delete_models: bool,
    /// Remove only the controller; models, pools and CRDs stay, and what serves goes on serving
    #[arg(long, conflicts_with = "delete_models")]
    keep_models: bool,
    /// How long to wait for the pools' pods to go, such as 90s or 1h
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = Wait::of)]
    timeout: Wait,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    if args.delete_models && target.namespace.is_some() {
        return Err(invalid("--delete-models deletes the models of every namespace, so it does not go with -n"));
    }
    let client = target.connect().await?;
    let (controller, parts) = (Controller::find(&client).await?, Part::installed(&client).await?);
    controller.iter().try_for_each(|controller| controller.refuse_if_helms("uninstall"))?;
    ensure!(
        controller.is_none() || parts.iter().any(|part| part.kind() == "Deployment"),
        "`modelshard install` did not make this controller; remove it with `kubectl delete -k config/controller`"
    );
    if parts.is_empty() {
        output::print("Nothing that `modelshard install` made is in this cluster")?;
        return Ok(Exit::Done);
    }
    let (models, pools) = (homes::<TrainedModel>(&client).await?, homes::<ModelPool>(&client).await?);
    ensure!(
        args.delete_models || args.keep_models || (models.is_empty() && pools.is_empty()),
        "the cluster has {} and {}; add --delete-models to delete them too, or --keep-models to leave them",
        count(models.len(), "model"),
        count(pools.len(), "pool"),
    );

    for part in parts.iter().rev().filter(|part| ![CRD, "Namespace"].contains(&part.kind())) {
        part.delete().await?;
    }
    if let Some(controller) = controller {
        let leases = Api::<Lease>::namespaced(client.clone(), &controller.settings().namespace);
        let by_name = ListParams::default().fields(&format!("metadata.name={CONTROLLER}"));
        leases.delete_collection(&DeleteParams::default(), &by_name).await?;
    }
    if !args.keep_models {
        delete_all::<TrainedModel>(&client, models).await?;
        delete_all::<ModelPool>(&client, pools).await?;
        // Once a CRD is gone, the garbage collector can no longer tell that an owner of its kind is.
        if args.timeout.until(async || pools_gone(&client).await).await? == Exit::Unmet {
            return Ok(Exit::Unmet);
        }
    }
    for namespace in parts.iter().filter(|part| part.kind() == "Namespace") {
        match resident(&client, &namespace.object.name_any()).await {
            Ok(None) => namespace.delete().await?,
            Ok(Some(resident)) => output::print(format_args!("{namespace} stays, because it holds {resident}"))?,
            Err(error) => output::print(format_args!(
                "{namespace} stays, because it may not be empty: {}",
                describe(&error.into())
            ))?,
        }
    }
    // Last, since discovery fails for a moment after a CRD has gone.
    for crd in parts.iter().filter(|part| part.kind() == CRD && !args.keep_models) {
        crd.delete().await?;
    }
    Ok(Exit::Done)
}

/// The namespace of each object of a kind.
async fn homes<K>(client: &Client) -> kube::Result<Vec<String>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    match Api::<K>::all(client.clone()).list_metadata(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(Vec::new()),
        found => Ok(found?.into_iter().filter_map(|object| object.metadata.namespace).collect()),
    }
}

async fn delete_all<K>(client: &Client, mut homes: Vec<String>) -> anyhow::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    homes.dedup();
    for namespace in homes {
        let api = Api::<K>::namespaced(client.clone(), &namespace);
        api.delete_collection(&DeleteParams::background(), &ListParams::default()).await?;
        output::print(format_args!("{} in {namespace} deleted", K::plural(&())))?;
    }
    Ok(())
}

async fn pools_gone(client: &Client) -> anyhow::Result<Step> {
    let of_pools = ListParams::default().labels(names::POOL_LABEL);
    let deployments = Api::<Deployment>::all(client.clone()).list_metadata(&of_pools).await?;
    let owned = |it: &&_| ResourceExt::owner_references(*it).iter().any(|it| it.api_version == names::API_VERSION);
    Ok(match deployments.iter().filter(owned).count() {
        0 => Step::Done("no pool is left".into()),
        left => Step::Waiting(format!("waiting for {} of pools to go", count(left, "Deployment"))),
    })
}

/// Something in the namespace that someone else put there, and that would be deleted with it.
async fn resident(client: &Client, namespace: &str) -> kube::Result<Option<String>> {
    let discovery = Discovery::new(client.clone()).exclude(&["metrics.k8s.io"]).run().await?;
    for (resource, abilities) in discovery.groups().flat_map(kube::discovery::ApiGroup::recommended_resources) {
        if abilities.scope == Scope::Cluster || !abilities.supports_operation(verbs::LIST) || resource.kind == "Event" {
            continue;
        }
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        let objects = match api.list(&ListParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => continue,
            objects => objects?,
        };
        let standing =
            objects.iter().filter(|it| it.owner_references().is_empty() && it.meta().deletion_timestamp.is_none());
        let mut names = standing.map(|object| format!("{}/{}", resource.kind, object.name_any()));
        if let Some(name) = names.find(|name| !FURNITURE.contains(&name.as_str())) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
