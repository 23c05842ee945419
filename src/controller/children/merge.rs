//! Lays a user's `podTemplate` over a generated one.

use serde_json::{Value, json};

use super::items;
use crate::api::Fragment;

/// Maps merge by key, and a null removes. Lists of named things merge by name; other lists are replaced.
pub fn merge_template(template: &mut Value, overlay: &Fragment) {
    let mut overlay = json!(overlay);
    // Ollama is a sidecar among the init containers, which users should not have to know.
    let is_sidecar = |name: &Value| items(&template["spec"]["initContainers"]).any(|sidecar| sidecar["name"] == *name);
    if let Some(containers) = overlay.pointer_mut("/spec/containers").and_then(Value::as_array_mut) {
        let sidecars: Vec<_> = containers.extract_if(.., |container| is_sidecar(&container["name"])).collect();
        merge(template, &json!({"spec": {"initContainers": sidecars}}));
    }
    merge(template, &overlay);
}

/// Whether two items of a list describe the same thing. One volume may be mounted twice, so mounts go by their path.
pub fn same_item(a: &Value, b: &Value) -> bool {
    identity(a).is_some() && identity(a) == identity(b)
}

fn identity(item: &Value) -> Option<&Value> {
    item.get("mountPath").or(item.get("name"))
}

fn merge(base: &mut Value, overlay: &Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            // A variable has a value or a source of one, and a volume has one source.
            for exclusive in ["value", "valueFrom", "emptyDir"] {
                if overlay.contains_key("name") && overlay.len() > 1 && !overlay.contains_key(exclusive) {
                    base.remove(exclusive);
                }
            }
            for (key, value) in overlay {
                if value.is_null() {
                    base.remove(key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(base), Value::Array(overlay))
            if base.iter().chain(overlay).all(|item| identity(item).is_some()) =>
        {
            for item in overlay {
                match base.iter_mut().find(|base| same_item(base, item)) {
                    Some(base) => merge(base, item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, overlay) => *base = overlay.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(overlay: &Value) -> Value {
        let mut template = json!({"spec": {
            "securityContext": {"runAsUser": 1, "runAsNonRoot": true},
            "initContainers": [{"name": "ollama", "env": [{"name": "A", "value": "1"}]}],
            "containers": [{"name": "agent", "args": ["agent"]}],
            "volumes": [{"name": "models", "emptyDir": {}}],
        }});
        merge_template(&mut template, &serde_json::from_value(json!({"spec": overlay})).unwrap());
        template["spec"].take()
    }

    #[test]
    fn ollama_is_found_from_either_list() {
        for list in ["containers", "initContainers"] {
            let spec = merged(&json!({list: [{"name": "ollama", "env": [{"name": "B", "value": "2"}]}]}));
            let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
            assert_eq!(spec["initContainers"], json!([{"name": "ollama", "env": env}]));
            assert_eq!(spec["containers"], json!([{"name": "agent", "args": ["agent"]}]));
        }
    }

    #[test]
    fn a_null_removes_and_a_list_without_names_is_replaced() {
        let spec =
            merged(&json!({"securityContext": {"runAsUser": null}, "containers": [{"name": "agent", "args": ["x"]}]}));
        assert_eq!(spec["securityContext"], json!({"runAsNonRoot": true}));
        assert_eq!(spec["containers"][0]["args"], json!(["x"]));
    }

    #[test]
    fn a_volume_can_be_given_another_source() {
        let volumes = json!([{"name": "models", "ephemeral": {"volumeClaimTemplate": {}}}]);
        assert_eq!(merged(&json!({"volumes": volumes}))["volumes"], volumes);
    }
}
