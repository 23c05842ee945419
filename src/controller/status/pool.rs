//! A ModelPool's status, and its shards' summaries.

use std::collections::BTreeSet;

use super::standing::State;
use crate::{
    api::{
        CopyState, ModelPool, ModelPoolStatus, ServiceType, ShardSummary,
        condition::{
            Condition, GATEWAY_READY, MODELS_PRESENT, NAME_CONFLICT, READY, ROUTE_READY, SHARDS_READY, STORE_READY,
        },
        human, names,
    },
    controller::{
        children::{ChildKind, Problem, Rollout, items, service_url},
        metrics::Totals,
        view::View,
        writer::Error,
    },
    placement::Policy,
};

/// A reason and a message.
type Trouble = (&'static str, String);

pub fn gateway_serves(view: &View) -> bool {
    rollout(view, &names::gateway(&view.key.name)).available > 0
}

pub fn summary(view: &View, policy: &Policy, index: u32) -> ShardSummary {
    let (shard, pods) = (&view.shards[&index], rollout(view, &view.shard_name(index)));
    let booked_bytes = shard.load.booked(policy);
    ShardSummary {
        models: shard.load.models as u32,
        booked_bytes,
        booked: human(booked_bytes).to_string(),
        used: human(view.reports(shard).map(|report| report.used).max().unwrap_or(0)).to_string(),
        capacity: human(shard.spec.as_ref().map_or(0, |spec| spec.capacity)).to_string(),
        ready_pods: format!("{}/{}", pods.available, pods.wanted),
    }
}

pub fn status(
    view: &View,
    pool: &ModelPool,
    policy: &Policy,
    totals: &Totals,
    held_back: &BTreeSet<u32>,
    problems: &[&Problem],
) -> ModelPoolStatus {
    let troubled: Vec<_> =
        view.shards.keys().filter_map(|&index| shard_trouble(view, policy, held_back, index)).collect();
    let ready_shards = (view.shards.len() - troubled.len()) as u32;
    let shards = troubled.into_iter().min_by_key(|(reason, _)| !FAILURES.contains(reason));
    let (url, route) = route(view, pool);
    let parts = [
        (STORE_READY, workload_trouble(view, &names::store(&view.key.name))),
        (SHARDS_READY, shards),
        (GATEWAY_READY, workload_trouble(view, &names::gateway(&view.key.name))),
        (ROUTE_READY, route),
    ]
    .map(|(kind, trouble)| match write_trouble(kind, problems).or(trouble) {
        Some((reason, message)) => Condition::new(kind, false, reason, message),
        None => Condition::new(kind, true, "Available", ""),
    });
    let ready = match parts.iter().filter(|part| !part.holds()).min_by_key(|part| !is_failure(part)) {
        Some(part) => Condition::new(READY, false, &part.reason, &part.message),
        None => Condition::new(READY, true, "Available", ""),
    };
    let any = !view.roster.models().is_empty();
    let present = Condition::new(MODELS_PRESENT, any, if any { "ModelsFound" } else { "NoModels" }, "");
    ModelPoolStatus {
        observed_generation: pool.metadata.generation.unwrap_or(0),
        url,
        shard_capacity: policy.capacity,
        shards: totals.shards as u32,
        ready_shards,
        models: view.roster.models().len() as u32,
        ready_models: totals.models[State::Ready as usize] as u32,
        booked_bytes: totals.booked_bytes,
        utilisation: (100.0 * totals.booked_bytes as f64 / totals.capacity.max(1) as f64).round() as u32,
        conditions: [ready].into_iter().chain(parts).chain([present]).collect(),
    }
}

const FAILURES: [&str; 4] = [NAME_CONFLICT, "WriteFailed", "PodFailing", "RolloutStuck"];

/// Whether a condition is worth an Event. `Ready` only repeats one of the others.
pub fn is_failure(condition: &Condition) -> bool {
    condition.kind != READY && FAILURES.contains(&&*condition.reason)
}

fn rollout(view: &View, name: &str) -> Rollout {
    view.child(ChildKind::Deployment, name).map_or(Rollout { wanted: 1, ..Rollout::default() }, |live| live.rollout)
}

fn write_trouble(kind: &str, problems: &[&Problem]) -> Option<Trouble> {
    let lasting = problems.iter().filter(|problem| problem.condition == kind && !problem.error.is_stale_view());
    let Problem { object, error, .. } = lasting.min_by_key(|problem| &problem.object)?;
    Some(match error {
        Error::NameConflict(_) => (NAME_CONFLICT, error.to_string()),
        _ => ("WriteFailed", format!("Cannot write {object}: {error}")),
    })
}

fn workload_trouble(view: &View, name: &str) -> Option<Trouble> {
    let progress = rollout(view, name);
    if progress.is_complete() {
        return None;
    }
    let own_pods = view.pods.range(name.to_owned()..).take_while(|(pod, _)| pod.starts_with(name));
    let mut unready = own_pods.filter(|(_, pod)| pod.workload == name && !pod.ready);
    let pod_trouble = unready.find_map(|(pod, health)| Some(format!("Pod {pod}: {}", health.trouble.as_ref()?)));
    let refusal = view.child(ChildKind::Deployment, name).and_then(|live| live.refusal.clone());
    Some(match (pod_trouble.or(refusal), progress.rolling) {
        (Some(cause), true) => ("RolloutStuck", cause),
        (Some(cause), false) => ("PodFailing", cause),
        (None, true) => {
            ("RollingOut", format!("{name} waits for a new pod to be ready; the old one serves until then"))
        }
        (None, false) => ("Starting", format!("{name} has {} of {} pods ready", progress.available, progress.wanted)),
    })
}

fn shard_trouble(view: &View, policy: &Policy, held_back: &BTreeSet<u32>, index: u32) -> Option<Trouble> {
    let (shard, name) = (&view.shards[&index], view.shard_name(index));
    let trouble = workload_trouble(view, &name);
    if trouble.as_ref().is_some_and(|(reason, _)| *reason == "RollingOut") {
        let is_new = |pod: &str| view.pods.get(pod).is_some_and(|pod| !pod.ready);
        let serves_elsewhere = |revision| {
            view.reports(shard).flat_map(|it| &it.models).any(|copy| copy.revision == revision && copy.state.serves())
        };
        let stuck = view.reports(shard).filter(|report| is_new(&report.name)).find_map(|report| {
            let failed =
                report.models.iter().find(|copy| copy.state == CopyState::Failed && serves_elsewhere(copy.revision))?;
            Some(format!("The new pod {} cannot load {}: {}", report.name, failed.name, failed.message))
        });
        return stuck.map(|message| ("RolloutStuck", message)).or(trouble);
    }
    let leaving = |reason, purpose| (reason, format!("{name} waits for models to move away, in order to {purpose}"));
    trouble
        .or_else(|| held_back.contains(&index).then(|| ("RollingOut", format!("{name} waits for its turn"))))
        .or_else(|| shard.is_draining().then(|| leaving("Draining", "be removed")))
        .or_else(|| (shard.load.resident() > policy.capacity).then(|| leaving("Resizing", "shrink")))
}

/// The pool's address, and what keeps it from working.
fn route(view: &View, pool: &ModelPool) -> (String, Option<Trouble>) {
    let settings = &pool.spec.gateway;
    let status = |kind| view.child_object(kind, &names::gateway(&view.key.name))["status"].clone();
    let address = |kind| {
        let first = &status(kind)["loadBalancer"]["ingress"][0];
        let ip = || first["ip"].as_str().map(|ip| if ip.contains(':') { format!("[{ip}]") } else { ip.into() });
        first["hostname"].as_str().map(String::from).or_else(ip)
    };
    let (mut url, mut trouble) = (service_url(pool), None);
    if settings.service.kind == ServiceType::LoadBalancer {
        match address(ChildKind::Service) {
            Some(address) => url = format!("http://{address}:{}", names::GATEWAY_PORT),
            None => trouble = Some("The Service has no load balancer yet".into()),
        }
    }
    if let Some(route) = &settings.http_route {
        url = route.hostnames.first().map_or(url, |host| format!("http://{host}"));
        let status = status(ChildKind::HttpRoute);
        let conditions = items(&status["parents"]).flat_map(|parent| items(&parent["conditions"]));
        let verdict =
            conditions.filter(|condition| condition["type"] == "Accepted").max_by_key(|it| it["status"] == "True");
        match verdict {
            Some(accepted) if accepted["status"] == "True" => {}
            Some(refused) => trouble = Some(format!("The HTTPRoute is not accepted: {}", refused["message"])),
            None => trouble = Some("No Gateway has accepted the HTTPRoute; is the Gateway API installed?".into()),
        }
    }
    if let Some(ingress) = &settings.ingress {
        url = format!("{}://{}", if ingress.tls_secret_name.is_some() { "https" } else { "http" }, ingress.host);
        if address(ChildKind::Ingress).is_none() {
            trouble = Some("No ingress controller has given the Ingress an address".into());
        }
    }
    (url, trouble.map(|message| ("RoutePending", message)))
}
