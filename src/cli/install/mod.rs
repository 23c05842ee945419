//! `install`, `check` and `uninstall`.

mod bundle;
pub mod check;
mod controller;
mod part;
pub mod uninstall;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kube::{Client, ResourceExt};
use semver::Version;

use self::{
    bundle::{DEFAULT_NAMESPACE, Settings},
    controller::Controller,
    part::{CRD, Part, is_established},
};
use super::{
    Exit, models,
    output::{self, DryRun},
    target::Target,
    wait::{Step, Wait},
};
use crate::api::names::{VERSION, VERSION_LABEL};

/// The API server needs a moment; one that takes this long has refused the CRD's names.
const ESTABLISHING: Duration = Duration::from_mins(1);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The modelshard image, built from this version and pushed where the cluster can pull it
    #[arg(long, value_name = "REF", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: String,
    /// Serve only these namespaces, with no rights in others; "" for all [default: as installed, or all]
    #[arg(long, value_delimiter = ',', value_name = "NAMESPACE")]
    namespaces: Option<Vec<String>>,
    /// Also create a starter pool and three small models
    #[arg(long)]
    catalog: bool,
    /// Replace a newer version, whose fields the older CRDs may drop from your resources
    #[arg(long)]
    allow_downgrade: bool,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    wait: Wait,
}

impl Args {
    /// What is not said stays as it is installed.
    fn settings(&self, target: &Target, installed: Option<Settings>) -> anyhow::Result<Settings> {
        let fresh = || Settings {
            namespace: target.namespace.clone().unwrap_or_else(|| DEFAULT_NAMESPACE.into()),
            ..Settings::default()
        };
        let Settings { namespace, namespaces, .. } = installed.unwrap_or_else(fresh);
        ensure!(
            self.catalog || target.namespace.as_ref().is_none_or(|asked| *asked == namespace),
            "modelshard is installed in {namespace}, and a cluster has one controller; leave -n out to upgrade it"
        );
        let namespaces = self.namespaces.clone().unwrap_or(namespaces).into_iter().filter(|it| !it.is_empty());
        Ok(Settings { image: self.image.clone(), namespace, namespaces: namespaces.collect() })
    }
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    if let Some(output) = args.dry_run.output() {
        let mut objects = bundle::objects(&args.settings(target, None)?);
        objects.extend(args.catalog.then(|| bundle::catalog(target.namespace.as_deref())).into_iter().flatten());
        output.print_manifests(&objects)?;
        return Ok(Exit::Done);
    }
    let client = target.connect().await?;
    let installed = Controller::find(&client).await?;
    installed.iter().try_for_each(|controller| controller.refuse_if_helms("upgrade"))?;
    let settings = args.settings(target, installed.map(|controller| controller.settings()))?;
    let catalog_namespace = client.default_namespace();
    ensure!(
        !args.catalog || settings.namespaces.is_empty() || settings.namespaces.iter().any(|it| it == catalog_namespace),
        "the catalog would go to {catalog_namespace}, which is not among the namespaces to serve"
    );

    let mut parts = Part::all(&client, bundle::objects(&settings))?;
    let crd_count = parts.iter().filter(|part| part.kind() == CRD).count();
    let (crds, rest) = parts.split_at_mut(crd_count);
    if !args.allow_downgrade {
        refuse_downgrade(crds).await?;
    }
    for stage in [crds, rest] {
        for part in &mut *stage {
            part.apply().await?;
        }
        until_established(stage).await?;
    }
    for stale in Part::installed(&client).await? {
        if ![CRD, "Namespace"].contains(&stale.kind()) && !parts.iter().any(|part| part.is_same(&stale)) {
            stale.delete().await?;
        }
    }
    if let Some(warning) = check::lack_of_storage(&client).await.ok().flatten() {
        output::note(format_args!("warning: {warning}"));
    }
    let exit = args.wait.until(async || rollout(&client).await).await?;
    if args.catalog && exit == Exit::Done { install_catalog(&client, args.wait).await } else { Ok(exit) }
}

async fn refuse_downgrade(crds: &[Part]) -> anyhow::Result<()> {
    let ours: Version = VERSION.parse()?;
    for crd in crds {
        let version = crd.get().await?.and_then(|live| live.labels().get(VERSION_LABEL)?.parse::<Version>().ok());
        if let Some(newer) = version.filter(|version| *version > ours) {
            bail!(
                "the cluster has modelshard {newer} and this is {ours}; use the newer program, or add --allow-downgrade"
            );
        }
    }
    Ok(())
}

async fn until_established(parts: &[Part]) -> anyhow::Result<()> {
    for crd in parts.iter().filter(|part| part.kind() == CRD) {
        let established = async {
            while !crd.get().await?.is_some_and(|live| is_established(&live)) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            anyhow::Ok(())
        };
        tokio::time::timeout(ESTABLISHING, established)
            .await
            .with_context(|| format!("{crd} is not being served"))??;
    }
    Ok(())
}

async fn rollout(client: &Client) -> anyhow::Result<Step> {
    let controller = Controller::find(client).await?.context("the controller's Deployment was deleted")?;
    Ok(match controller.trouble(client).await? {
        Some(trouble) => Step::Waiting(format!("the controller: {trouble}")),
        None => Step::Done(format!("modelshard {VERSION} is ready in {}", controller.settings().namespace)),
    })
}

async fn install_catalog(client: &Client, wait: Wait) -> anyhow::Result<Exit> {
    let parts = Part::all(client, bundle::catalog(Some(client.default_namespace())))?;
    for part in &parts {
        part.offer().await?;
    }
    let models: Vec<_> = parts.iter().filter(|it| it.kind() == "TrainedModel").map(|it| it.object.name_any()).collect();
    models::until_serving(client, &models, wait).await
}
