//! What pods ask for and use, as the node sees it.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use modelshard::api::Quantity;

use crate::site::Site;

pub async fn of_pool(site: &Site) -> Result<Vec<Pod>> {
    Ok([site.pods("shard").await?, site.pods("store").await?, site.pods("gateway").await?].concat())
}

/// The memory requests of all containers, sidecars included.
pub fn requested(pods: &[Pod]) -> Result<u64> {
    let specs = pods.iter().filter_map(|pod| pod.spec.as_ref());
    let containers = specs.flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
    let requests = containers.filter_map(|container| container.resources.as_ref()?.requests.as_ref()?.get("memory"));
    requests.map(|request| Ok(request.0.parse::<Quantity>()?.value())).sum()
}

/// The proportional set size of their processes, which counts a shared page once.
pub fn resident(pods: &[Pod]) -> Result<u64> {
    Ok(processes(pods)?.iter().filter_map(|pid| number_in(&format!("/proc/{pid}/smaps_rollup"), "Pss:")).sum::<u64>()
        << 10)
}

pub fn processes(pods: &[Pod]) -> Result<BTreeSet<u32>> {
    let uids: Vec<_> = pods.iter().filter_map(|pod| pod.metadata.uid.as_deref()).collect();
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let inside = |cgroups: String| uids.iter().any(|uid| cgroups.contains(uid));
    Ok(pids.filter(|pid| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(inside)).collect())
}

/// The kernel's count of kills for lack of memory, in any cgroup of the machine.
pub fn oom_kills() -> Result<u64> {
    number_in("/proc/vmstat", "oom_kill ").context("the kernel does not count its kills")
}

/// The models and values of one of the agents' metrics.
pub async fn metric(shards: &[Pod], name: &str) -> Result<Vec<(String, f64)>> {
    let mut samples = Vec::new();
    for pod in shards {
        let probe = pod.spec.iter().flat_map(|spec| &spec.containers).find_map(|it| it.readiness_probe.as_ref());
        let ports = pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|it| it.ports.iter().flatten());
        let probed = serde_json::json!(probe.and_then(|probe| probe.http_get.as_ref()).context("no probe")?.port);
        let port =
            ports.into_iter().find(|port| probed == serde_json::json!(port.name) || probed == port.container_port);
        let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()).context("no address")?;
        let url = format!("http://{address}:{}/metrics", port.context("no admin port")?.container_port);
        let text = lab::http().get(url).send().await?.text().await?;
        samples.extend(text.lines().filter(|line| line.starts_with(&format!("{name}{{"))).filter_map(|line| {
            let model = line.split_once("model=\"")?.1.split('"').next()?;
            Some((model.to_owned(), line.rsplit(' ').next()?.parse().ok()?))
        }));
    }
    Ok(samples)
}

fn number_in(path: &str, key: &str) -> Option<u64> {
    fs::read_to_string(path)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}
