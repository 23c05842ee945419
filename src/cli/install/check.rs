//! `check`: what is installed, and what is missing or not ready.

use k8s_openapi::api::{coordination::v1::Lease, storage::v1::StorageClass};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde::Serialize;

use super::{
    bundle::{self, CONTROLLER, DEFAULT_NAMESPACE, Settings},
    controller::Controller,
    part::{CRD, Part, is_established},
};
use crate::{
    api::{
        ModelPool,
        names::{VERSION, VERSION_LABEL},
    },
    cli::{
        Exit, live,
        output::{Output, table},
        status::readiness,
        target::Target,
    },
};

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    client_version: &'static str,
    /// That of the CRDs.
    installed_version: Option<String>,
    image: Option<String>,
    parts: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    part: String,
    state: State,
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum State {
    Ok,
    Warning,
    Missing,
    Unready,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    let client = target.connect().await?;
    let controller = Controller::find(&client).await?;
    let absent = || Settings { namespace: DEFAULT_NAMESPACE.into(), ..Settings::default() };
    let settings = controller.as_ref().map_or_else(absent, Controller::settings);
    let image = controller.as_ref().map(|_| settings.image.clone());
    let mut report = Report { client_version: VERSION, image, ..Report::default() };

    for part in Part::all(&client, bundle::objects(&settings))? {
        report.check_part(&client, &part, controller.as_ref()).await?;
    }
    if controller.is_some() {
        report.check_leader(&client, &settings.namespace).await?;
    }
    let lack = lack_of_storage(&client).await?;
    report.add(
        "default storageclass",
        if lack.is_some() { State::Warning } else { State::Ok },
        lack.unwrap_or_default(),
    );
    if report.parts.iter().any(|it| it.part.contains("/modelpools.") && it.state != State::Missing) {
        report.check_pools(&client, &settings.namespaces).await?;
    }
    args.output.print(&report, Report::text)?;
    Ok(Exit::met_if(report.parts.iter().all(|it| matches!(it.state, State::Ok | State::Warning))))
}

pub(super) async fn lack_of_storage(client: &Client) -> anyhow::Result<Option<&'static str>> {
    let classes = live::list(Api::<StorageClass>::all(client.clone()), ListParams::default()).await?;
    let has_default = classes.iter().any(|it| it.annotations().get(DEFAULT_CLASS).is_some_and(|value| value == "true"));
    Ok((!has_default).then_some(
        "the cluster has no default StorageClass, so a pool needs store.storageClassName, existingClaim or ephemeral",
    ))
}

impl Report {
    fn add(&mut self, part: impl Into<String>, state: State, detail: impl Into<String>) {
        self.parts.push(Finding { part: part.into(), state, detail: detail.into() });
    }

    async fn check_part(
        &mut self,
        client: &Client,
        part: &Part,
        controller: Option<&Controller>,
    ) -> anyhow::Result<()> {
        let (state, detail) = match (part.get().await?, part.kind(), controller) {
            (None, ..) => (State::Missing, String::new()),
            (Some(crd), CRD, _) => {
                self.installed_version = crd.labels().get(VERSION_LABEL).cloned();
                match self.installed_version.as_deref().unwrap_or("unknown") {
                    _ if !is_established(&crd) => (State::Unready, "the API server does not serve it".into()),
                    VERSION => (State::Ok, String::new()),
                    other => (State::Warning, format!("its version is {other}, and this program's is {VERSION}")),
                }
            }
            (_, "Deployment", Some(controller)) => {
                controller.trouble(client).await?.map_or((State::Ok, String::new()), |it| (State::Unready, it))
            }
            _ => (State::Ok, String::new()),
        };
        self.add(part.to_string(), state, detail);
        Ok(())
    }

    /// A replica that stands by is ready too, so ready pods do not show that any leads.
    async fn check_leader(&mut self, client: &Client, namespace: &str) -> anyhow::Result<()> {
        /// Generous, since this machine's clock is compared with the leader's.
        const STALE_AFTER: jiff::SignedDuration = jiff::SignedDuration::from_mins(2);
        let lease = Api::<Lease>::namespaced(client.clone(), namespace).get_opt(CONTROLLER).await?;
        let lease = lease.and_then(|lease| lease.spec).unwrap_or_default();
        let renewed = lease.renew_time.is_some_and(|at| jiff::Timestamp::now().duration_since(at.0) < STALE_AFTER);
        match lease.holder_identity.filter(|holder| renewed && !holder.is_empty()) {
            Some(holder) => self.add("leader", State::Ok, holder),
            None => self.add("leader", State::Unready, "no replica of the controller holds the Lease"),
        }
        Ok(())
    }

    async fn check_pools(&mut self, client: &Client, served: &[String]) -> anyhow::Result<()> {
        for pool in live::list(Api::<ModelPool>::all(client.clone()), ListParams::default()).await? {
            let (namespace, status) = (pool.namespace().unwrap_or_default(), pool.status.clone().unwrap_or_default());
            let name = format!("modelpool/{} in {namespace}", pool.name_any());
            let ready = readiness(&status.conditions, pool.metadata.generation);
            if served.is_empty() || served.contains(&namespace) {
                self.add(name, if ready.holds() { State::Ok } else { State::Unready }, ready.message);
            } else {
                self.add(name, State::Unready, "its namespace is not among the controller's --namespaces");
            }
        }
        Ok(())
    }

    fn text(&self) -> String {
        let version = self.installed_version.as_deref().unwrap_or("of an unknown version");
        let headline = match &self.image {
            Some(image) => format!("modelshard {version} is installed, with the image {image}"),
            None => "modelshard's controller is not installed; run `modelshard install --image REF`".into(),
        };
        let header = ["PART", "STATE", "DETAIL"].map(String::from);
        let rows = self.parts.iter().map(|it| [it.part.clone(), format!("{:?}", it.state), it.detail.clone()]);
        format!("{headline}\n\n{}", table([header].into_iter().chain(rows)))
    }
}
