//! Who may do what: each component's account and rights, the network policies and the pool's token.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Child, ChildKind, Component, metadata, pod};
use crate::{
    api::{ModelPool, names},
    controller::view::View,
    runtime,
};

const FOLLOW: &[&str] = &["get", "list", "watch"];

pub fn token_name(pool: &ModelPool) -> String {
    format!("{}-token", pool.name_any())
}

pub fn token(pool: &ModelPool) -> Secret {
    Secret {
        metadata: metadata(pool, &token_name(pool), Component::Store, Some(pool)),
        string_data: Some([("token".into(), runtime::token::generate())].into()),
        ..Secret::default()
    }
}

pub fn children(view: &View, pool: &ModelPool) -> Vec<Child> {
    let shards: Vec<_> = view.shards.keys().map(|&index| view.shard_name(index)).collect();
    let lists: Vec<_> = shards.iter().map(|shard| names::config_map(shard)).collect();
    let ours =
        |resource: &str, verbs: &[&str]| json!({"apiGroups": [names::GROUP], "resources": [resource], "verbs": verbs});
    let config_maps = |verbs: &[&str]| json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs});
    // A rule that names nothing would cover everything.
    let only = |names: &[String], mut rule: Value| {
        rule["resourceNames"] = json!(names);
        (!names.is_empty()).then_some(rule)
    };
    let agent = [
        only(&lists, config_maps(FOLLOW)),
        only(&shards, ours("modelshards", FOLLOW)),
        only(&shards, ours("modelshards/status", &["patch"])),
        only(pool.namespace().as_slice(), json!({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]})),
    ];
    let store = [
        Some(ours("trainedmodels", FOLLOW)),
        Some(ours("trainedmodels/status", &["patch"])),
        Some(ours("modelshards", &["list"])),
        only(&lists, config_maps(&["get"])),
    ];
    let gateway = [Some(ours("trainedmodels", FOLLOW)), Some(ours("modelshards", FOLLOW))];

    let mut children = Vec::new();
    children.extend(account(pool, Component::Shards, &agent));
    children.extend(account(pool, Component::Store, &store));
    children.extend(account(pool, Component::Gateway, &gateway));
    children.push(reachable_only_from(pool, Component::Shards, Component::Gateway));
    children.push(reachable_only_from(pool, Component::Store, Component::Shards));
    children
}

fn account(pool: &ModelPool, component: Component, rules: &[Option<Value>]) -> [Child; 3] {
    let name = component.shared_name(pool);
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": pool.namespace()}],
    });
    [
        (ChildKind::ServiceAccount, json!({"automountServiceAccountToken": false})),
        (ChildKind::Role, json!({"rules": rules.iter().flatten().collect::<Vec<_>>()})),
        (ChildKind::RoleBinding, binding),
    ]
    .map(|(kind, body)| Child::shared(pool, component, kind, &body))
}

/// Health and metrics stay open to all.
fn reachable_only_from(pool: &ModelPool, component: Component, caller: Component) -> Child {
    let policy = json!({"spec": {
        "podSelector": component.selector(pool),
        "policyTypes": ["Ingress"],
        "ingress": [
            {"from": [{"podSelector": caller.selector(pool)}], "ports": [{"protocol": "TCP", "port": pod::PORT}]},
            {"ports": [{"protocol": "TCP", "port": names::ADMIN_PORT}]},
        ],
    }});
    Child::shared(pool, component, ChildKind::NetworkPolicy, &policy)
}
