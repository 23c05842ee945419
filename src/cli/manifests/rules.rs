//! Rewrites the CRDs' CEL rules for the library that checks them offline. It knows them by their spelling in `api`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

/// The CEL library compiles a pattern anew for every value, which would be most of the time that a large file takes.
/// So a pattern that a rule requires of every string becomes the field's own.
pub fn with_patterns_hoisted(schema: &mut Value) {
    static REQUIRES_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(type\(self\) == string \? )?self\.matches\('([^'\\]*)'\)( &&[^|]*)?$").expect("a valid pattern")
    });
    let first = &schema["x-kubernetes-validations"][0];
    let parts = first["rule"].as_str().and_then(|rule| REQUIRES_PATTERN.captures(rule));
    if let Some(parts) = parts.filter(|_| schema["pattern"].is_null()) {
        let (pattern, rule, mut rest) = (json!(&parts[2]), first.clone(), String::new());
        parts.expand("${1}true${3}", &mut rest);
        (schema["pattern"], schema["x-hoisted"]) = (pattern, rule);
        schema["x-kubernetes-validations"][0]["rule"] = rest.into();
    }
    schema.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(with_patterns_hoisted);
}

/// The CEL library has no `type()`. Only a string equals its own conversion to one, which asks the same.
pub fn without_type_function(schema: &mut Value) {
    static IS_STRING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"type\(([A-Za-z.]+)\) == string").expect("a valid pattern"));
    if let Some(Value::String(rule)) = schema.get_mut("rule") {
        *rule = IS_STRING.replace_all(rule, "$1 == string($1)").into();
    }
    match schema {
        Value::Object(fields) => fields.values_mut().for_each(without_type_function),
        Value::Array(items) => items.iter_mut().for_each(without_type_function),
        _ => {}
    }
}
