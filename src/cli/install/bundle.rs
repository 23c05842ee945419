//! What an installation consists of: the CRDs, and the manifests of `config/` as this binary embeds them.

use serde_json::{Value, json};

use crate::{api, cli::manifests::Source};

/// Where `config/` puts the controller.
pub const DEFAULT_NAMESPACE: &str = "modelshard-system";
/// Its Deployment, ServiceAccount, ClusterRole and Lease.
pub const CONTROLLER: &str = "modelshard-controller";
/// The label on what `install` has made, and so on all that `uninstall` may remove.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "modelshard-install");
pub const NAMESPACES_VARIABLE: &str = "MODELSHARD_NAMESPACES";

const CONTROLLER_FILES: [&str; 3] = [
    include_str!("../../../config/controller/namespace.yaml"),
    include_str!("../../../config/controller/rbac.yaml"),
    include_str!("../../../config/controller/deployment.yaml"),
];
const CATALOG_FILES: [&str; 2] =
    [include_str!("../../../config/samples/pool.yaml"), include_str!("../../../config/samples/models.yaml")];

#[derive(Debug, Default)]
pub struct Settings {
    pub image: String,
    pub namespace: String,
    /// Those that the controller serves; empty for all.
    pub namespaces: Vec<String>,
}

/// In the order in which they are applied.
pub fn objects(settings: &Settings) -> Vec<Value> {
    let mut objects: Vec<_> = api::crds().iter().map(|crd| json!(crd)).collect();
    for mut object in parse(&CONTROLLER_FILES) {
        replace_text(&mut object, DEFAULT_NAMESPACE, &settings.namespace);
        match object["kind"].as_str() {
            Some("ClusterRoleBinding") if !settings.namespaces.is_empty() => {
                object["kind"] = json!("RoleBinding");
                objects.extend(settings.namespaces.iter().map(|name| in_namespace(object.clone(), Some(name))));
                continue;
            }
            Some("Deployment") => configure(&mut object["spec"]["template"]["spec"]["containers"][0], settings),
            _ => {}
        }
        objects.push(object);
    }
    for object in &mut objects {
        object["metadata"]["labels"][MANAGED_BY.0] = json!(MANAGED_BY.1);
    }
    objects
}

/// The starter pool and its models.
pub fn catalog(namespace: Option<&str>) -> Vec<Value> {
    parse(&CATALOG_FILES).into_iter().map(|object| in_namespace(object, namespace)).collect()
}

fn configure(container: &mut Value, settings: &Settings) {
    container["image"] = json!(settings.image);
    replace_text(&mut container["env"], "modelshard", &settings.image);
    if let Some(env) = container["env"].as_array_mut().filter(|_| !settings.namespaces.is_empty()) {
        env.push(json!({"name": NAMESPACES_VARIABLE, "value": settings.namespaces.join(",")}));
    }
}

fn in_namespace(mut object: Value, namespace: Option<&str>) -> Value {
    json_patch::merge(&mut object, &json!({"metadata": {"namespace": namespace}}));
    object
}

fn parse(files: &[&str]) -> Vec<Value> {
    let documents = |text: &&str| Source::new("config", *text).documents().expect("the embedded manifests are valid");
    files.iter().flat_map(documents).map(|document| document.value).collect()
}

/// Replaces every string that is exactly `old`.
fn replace_text(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) if text == old => *text = new.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_text(item, old, new)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_text(field, old, new)),
        _ => {}
    }
}
