//! What the API server does with a custom resource before it stores it, driven by the CRDs themselves.

use std::{cell::RefCell, collections::HashMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::cel::{CompiledSchema, Validator, apply_defaults, compile_schema};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::rules::{with_patterns_hoisted, without_type_function};
use crate::api::{self, names};

const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const LABEL_VALUE: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";

/// What is wrong with one field.
#[derive(Debug, PartialEq)]
pub struct Fault {
    /// Such as `spec.aliases[1]`; empty for the whole object.
    pub field: String,
    pub problem: String,
}

impl Fault {
    pub fn new(field: &str, problem: impl Into<String>) -> Self {
        Self { field: field.trim_start_matches('.').into(), problem: problem.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.field, if self.field.is_empty() { "" } else { ": " }, self.problem)
    }
}

pub struct Schemas {
    /// Each kind's OpenAPI schema and its CEL rules.
    kinds: HashMap<String, (Value, CompiledSchema)>,
    validator: Validator,
    patterns: RefCell<HashMap<String, Option<Regex>>>,
}

impl Default for Schemas {
    fn default() -> Self {
        Self::new()
    }
}

impl Schemas {
    pub fn new() -> Self {
        let kinds = api::crds().map(|crd| {
            let mut schema = json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take();
            // The API server drops a status that comes with a spec, so nothing in it is a fault.
            schema["properties"]["status"] = json!({"x-kubernetes-preserve-unknown-fields": true});
            with_patterns_hoisted(&mut schema);
            without_type_function(&mut schema);
            let rules = compile_schema(&schema);
            // These are the server's own part of every schema.
            for (field, known) in [("apiVersion", json!({})), ("kind", json!({})), ("metadata", metadata_schema())] {
                schema["properties"][field] = known;
            }
            schema["required"] = json!(["metadata", "spec"]);
            (crd.spec.names.kind, (schema, rules))
        });
        Self { kinds: kinds.into(), validator: Validator::new(), patterns: RefCell::default() }
    }

    /// The object as it would be stored, with its defaults, or why it would be refused.
    pub fn admit(&self, mut object: Value) -> Result<Value, Vec<Fault>> {
        if object["apiVersion"] != names::API_VERSION {
            return Err(vec![Fault::new("apiVersion", format!("must be {}", names::API_VERSION))]);
        }
        let Some((schema, rules)) = object["kind"].as_str().and_then(|kind| self.kinds.get(kind)) else {
            return Err(vec![Fault::new("kind", "must be TrainedModel or ModelPool")]);
        };
        let mut faults = Vec::new();
        self.check(schema, &mut object, "", &mut faults);
        // The rules take the types for granted.
        if faults.is_empty() {
            let broken = self.validator.validate_compiled(rules, &object, None).err().into_iter().flatten();
            faults.extend(broken.map(|error| Fault::new(&error.field_path, error.message)));
        }
        if faults.is_empty() { Ok(apply_defaults(schema, &object)) } else { Err(faults) }
    }

    fn check(&self, schema: &Value, value: &mut Value, path: &str, faults: &mut Vec<Fault>) {
        // kubectl sends 2.0 as 2.
        if let Some(whole) = value.as_f64().filter(|it| value.is_f64() && it.fract() == 0.0 && it.abs() < 1e18) {
            *value = if schema["type"] == "number" { value.take() } else { (whole as i64).into() };
        }
        if let Some(problem) = wrong_type(schema, value).or_else(|| out_of_bounds(schema, value)) {
            return faults.push(Fault::new(path, problem));
        }
        match value {
            Value::String(text) => faults.extend(self.mismatch(schema, text).map(|it| Fault::new(path, it))),
            Value::Object(fields) => self.check_fields(schema, fields, path, faults),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.check(&schema["items"], item, &format!("{path}[{index}]"), faults);
                }
                faults.extend(repeated(schema, items).map(|(index, it)| Fault::new(&format!("{path}[{index}]"), it)));
            }
            _ => {}
        }
    }

    fn check_fields(&self, schema: &Value, fields: &mut Map<String, Value>, path: &str, faults: &mut Vec<Fault>) {
        if schema["type"] != "object" || schema["x-kubernetes-preserve-unknown-fields"] == true {
            return;
        }
        fields.retain(|_, value| !value.is_null());
        for (name, value) in &mut *fields {
            let path = format!("{path}.{name}");
            faults.extend(self.mismatch(&schema["propertyNames"], name).map(|it| Fault::new(&path, it)));
            match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                Some(schema) => self.check(schema, value, &path, faults),
                None => faults.push(Fault::new(&path, unknown_field(schema))),
            }
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let missing = required.filter(|&name| !fields.contains_key(name));
        faults.extend(missing.map(|name| Fault::new(&format!("{path}.{name}"), "is required")));
    }

    fn mismatch(&self, schema: &Value, text: &str) -> Option<String> {
        let (pattern, mut patterns) = (schema["pattern"].as_str()?, self.patterns.borrow_mut());
        let regex = patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok()).as_ref()?;
        let rule = || schema["x-rule"].as_str().map_or_else(|| format!("match {pattern}"), |rule| format!("be {rule}"));
        let problem =
            || self.verdict(&schema["x-hoisted"], text).unwrap_or_else(|| format!("{text:?} must {}", rule()));
        (!regex.is_match(text)).then(problem)
    }

    /// What a rule says of a text that breaks it. A message expression that comes out empty stands for the plain message.
    fn verdict(&self, rule: &Value, text: &str) -> Option<String> {
        let plain = rule["message"].as_str()?;
        let broken = self.validator.validate(&json!({"x-kubernetes-validations": [rule]}), &json!(text), None).err();
        let messages = broken.into_iter().flatten().map(|error| error.message);
        messages.chain([plain.into()]).find(|message| !message.is_empty())
    }
}

/// Kubernetes checks metadata in code; this says the same as a schema, with `x-rule` to put each pattern in words.
fn metadata_schema() -> Value {
    let text = |pattern: String, most: u32, rule: &str| json!({"type": "string", "pattern": format!("^{pattern}$"), "maxLength": most, "x-rule": rule});
    let domain = format!(r"{DNS_LABEL}(\.{DNS_LABEL})*");
    let key = |flags| text(format!("{flags}({domain}/)?{LABEL_VALUE}"), 317, "a key such as team or example.com/team");
    let map = |key, value| json!({"type": "object", "propertyNames": key, "additionalProperties": value});
    let known = schemars::schema_for!(ObjectMeta).to_value()["properties"].take();
    let mut fields: Map<_, _> = known.as_object().into_iter().flatten().map(|it| (it.0.clone(), json!({}))).collect();
    let label = text(format!("({LABEL_VALUE})?"), 63, "letters and digits, with dashes, dots or underscores between");
    fields.extend([
        ("name".into(), text(domain.clone(), 253, "lower-case letters and digits, with dashes or dots between")),
        ("namespace".into(), text(format!("({DNS_LABEL})?"), 63, "lower-case letters and digits, with dashes between")),
        ("labels".into(), map(key(""), label)),
        ("annotations".into(), map(key("(?i-u)"), json!({"type": "string"}))),
    ]);
    json!({"type": "object", "required": ["name"], "properties": fields})
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let int_or_string = (schema["x-kubernetes-int-or-string"] == true).then_some("quantity");
    let (fits, wanted) = match schema["type"].as_str().or(int_or_string)? {
        "object" => (value.is_object(), "a map of fields"),
        "array" => (value.is_array(), "a list"),
        "string" => (value.is_string(), "text (put it in quotes)"),
        "boolean" => (value.is_boolean(), "true or false"),
        "integer" => (value.is_i64(), "a whole number"),
        "number" => (value.is_number(), "a number"),
        _ => (value.is_i64() || value.is_string(), "a whole number or a quantity such as 900Mi"),
    };
    let found = || match value {
        Value::Object(_) => "a map".into(),
        Value::Array(_) => "a list".into(),
        scalar => format!("{:.60}", scalar.to_string()),
    };
    (!fits).then(|| format!("must be {wanted}, not {}", found()))
}

fn out_of_bounds(schema: &Value, value: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
        return Some(format!("must be one of {}, not {value}", choices.join(", ")));
    }
    let (size, least, most, unit) = match value {
        Value::Number(number) => (number.as_f64()?, "minimum", "maximum", ""),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", " characters"),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", " items"),
        _ => return None,
    };
    let under = schema[least].as_f64().filter(|&least| size < least).map(|least| ("least", least));
    let (side, bound) = under.or(schema[most].as_f64().filter(|&most| size > most).map(|most| ("most", most)))?;
    Some(format!("must be at {side} {bound}{unit}, not {size}"))
}

/// The first item of a keyed list whose key an earlier one has.
fn repeated(schema: &Value, items: &[Value]) -> Option<(usize, String)> {
    let key = schema["x-kubernetes-list-map-keys"][0].as_str()?;
    let index = (1..items.len()).find(|&index| items[..index].iter().any(|item| item[key] == items[index][key]))?;
    Some((index, format!("repeats the {key} {}", items[index][key])))
}

fn unknown_field(schema: &Value) -> String {
    let known: Vec<_> = schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
    format!("is not a known field; those here are {}", known.join(", "))
}
