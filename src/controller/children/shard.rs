//! A shard's Deployment and disruption budget.

use kube::ResourceExt;
use serde_json::json;

use super::{
    Child, ChildKind, Component, metadata,
    pod::{self, Container},
    store,
};
use crate::{
    api::{ModelPool, ModelShard, ModelShardSpec, Quantity},
    sizing::{AGENT_MEMORY, OLLAMA_ENV, Serving},
};

const HOME: &str = "/var/lib/modelshard";

/// `size` is the shard's own, which during a resize is not the pool's. The model list is no part of the pod.
pub fn children(pool: &ModelPool, shard: &ModelShard, size: &ModelShardSpec, image: &str) -> [Child; 2] {
    let (name, settings, parallel) = (shard.name_any(), &pool.spec.shard, pool.spec.ollama.parallel);
    let component = Component::Shard(&name);
    // The agent's share keeps it answering while the runners take all the CPU that they can.
    let agent_cpu = settings.cpu.millis() / 10;
    let resources = |millis: u64, bytes: u64| {
        let memory = Quantity::from_bytes(bytes);
        json!({"resources": {"requests": {"cpu": format!("{millis}m"), "memory": memory}, "limits": {"memory": memory}}})
    };

    let agent = Container::role(pool, "agent", image, pod::PORT)
        .with(&resources(agent_cpu, AGENT_MEMORY))
        .beside_ollama(HOME)
        .write("models", HOME)
        .env("OLLAMA_NUM_PARALLEL", parallel)
        .env("MODELSHARD_SHARD", &name)
        .env("MODELSHARD_CAPACITY", size.capacity)
        .env("MODELSHARD_SIZING", Serving::of(&pool.spec).fingerprint())
        .env("MODELSHARD_THREADS", settings.threads())
        .env("MODELSHARD_DRAIN_SECONDS", settings.drain_seconds)
        .env("MODELSHARD_STORE_URL", store::url(pool))
        .env_from_field("MODELSHARD_POD_NAME", "metadata.name")
        .env_from_field("MODELSHARD_POD_UID", "metadata.uid")
        .env_from_field("MODELSHARD_POD_IP", "status.podIP");
    let ollama = Container::ollama(pool, HOME)
        .with(&resources(settings.cpu.millis() - agent_cpu, size.memory.value().saturating_sub(AGENT_MEMORY)))
        .write("models", HOME)
        .env("OLLAMA_NUM_PARALLEL", parallel)
        // The agent alone decides what is loaded, so Ollama's own limits are put out of reach.
        .env("OLLAMA_KEEP_ALIVE", -1)
        .env("OLLAMA_MAX_LOADED_MODELS", 10_000)
        // Later releases would keep a prompt cache that nobody has booked.
        .env("LLAMA_ARG_CACHE_RAM", 0);
    let ollama = OLLAMA_ENV.iter().fold(ollama, |ollama, (name, value)| ollama.env(name, value));
    let ollama = pool.spec.ollama.env.iter().fold(ollama, |ollama, variable| ollama.put("env", json!(variable)));

    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": component.selector(pool)});
    let spec = json!({
        "initContainers": [ollama.spec],
        // So that the agent can measure the runners.
        "shareProcessNamespace": true,
        "volumes": [{"name": "models", "emptyDir": {}}],
        "topologySpreadConstraints": pod::spread_over_nodes(pool, Component::Shards),
        "affinity": {"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}],
        }},
    });
    let template = pod::template(pool, component, agent, &spec, settings.pod_template.as_ref());
    [
        (ChildKind::Deployment, pod::surging(pool, component, settings.replicas, &template)),
        (ChildKind::DisruptionBudget, pod::disruption_budget(pool, component)),
    ]
    .map(|(kind, body)| Child::new(component, kind, metadata(pool, &name, component, Some(shard)), &body))
}
