//! Whether a live object still says all that we asked of it. It may say more: defaults, and other writers' fields.

use serde_json::Value;

use super::merge::same_item;
use crate::api::Quantity;

/// The path of the first field that differs. Values stay out of it, since a pod's environment may hold secrets.
pub fn difference(wanted: &Value, live: &Value) -> Option<String> {
    match (wanted, live) {
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            // The checksum differs whenever anything does, so it is the least telling.
            let (metadata, rest): (Vec<_>, Vec<_>) = fields.iter().partition(|(key, _)| *key == "metadata");
            let differs = |(key, value): (&String, _)| Some(format!(".{key}{}", difference(value, &live[key])?));
            rest.into_iter().chain(metadata).find_map(differs)
        }
        (Value::Array(items), Value::Array(live)) => items.iter().enumerate().find_map(|(position, item)| {
            let by_position = || live.get(position).filter(|_| live.len() == items.len());
            let twin = live.iter().find(|live| same_item(item, live)).or_else(by_position);
            Some(format!("[{position}]{}", twin.map_or(Some(String::new()), |twin| difference(item, twin))?))
        }),
        // The API server leaves zero values out, and spells quantities its own way.
        (_, Value::Null) if is_zero(wanted) => None,
        _ => (wanted != live && !same_quantity(wanted, live)).then(String::new),
    }
}

fn is_zero(value: &Value) -> bool {
    value.is_null() || value == false || value == 0 || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn same_quantity(a: &Value, b: &Value) -> bool {
    let [a, b] = [a, b].map(|value| serde_json::from_value::<Quantity>(value.clone()).ok());
    a.is_some() && a == b
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_spellings_and_other_writers_fields_are_no_difference() {
        let wanted = json!({"env": [{"name": "A", "value": ""}], "memory": "1024Mi", "emptyDir": {}});
        let live = json!({"env": [{"name": "B"}, {"name": "A"}], "memory": "1Gi", "emptyDir": {}, "dns": "x"});
        assert_eq!(difference(&wanted, &live), None);
    }

    #[test]
    fn a_changed_missing_or_added_item_is_named_by_its_path() {
        let wanted = json!({"rules": [{"verbs": ["get"]}], "spec": {"replicas": 1}});
        for (live, path) in [
            (json!({"rules": [{"verbs": ["get"]}], "spec": {"replicas": 0}}), ".spec.replicas"),
            (json!({"rules": [{"verbs": ["get"]}]}), ".spec.replicas"),
            (json!({"rules": [{"verbs": ["get", "delete"]}], "spec": {"replicas": 1}}), ".rules[0].verbs[0]"),
        ] {
            assert_eq!(difference(&wanted, &live).as_deref(), Some(path));
        }
    }
}
