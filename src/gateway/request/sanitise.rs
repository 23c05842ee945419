//! Takes out of a JSON request whatever names a model, or could unload or resize a runner.
//!
//! What goes is overwritten with spaces, so a megabyte of prompt is neither parsed nor moved.

use super::json::{self, INVALID, Member, Members};
use crate::{api::Parameters, gateway::error::Error};

/// A model's name goes between these, and a sanitised text after them.
pub const AROUND_NAME: [&str; 2] = [r#"{"model":""#, "\""];

/// As in OpenAI's API. Ollama starts work on all of a batch at once.
const MOST_INPUTS: usize = 2048;

/// Returns the name that Ollama would have read: the last one given, or none. `/api/show` also takes it as `name`.
pub fn in_place(text: &mut [u8], is_show: bool) -> Result<String, Error> {
    let (mut model, mut name) = (String::new(), String::new());
    let mut members = Members::new();
    while let Some(member) = members.next(text)? {
        let key = json::string(&text[member.key.clone()]).ok_or(INVALID)?;
        let keep = if means(&key, "model") {
            read_name(&text[member.value.clone()], &mut model)?;
            false
        } else if is_show && means(&key, "name") {
            read_name(&text[member.value.clone()], &mut name)?;
            false
        } else if means(&key, "options") {
            keep_sampling_options(&mut text[member.value.clone()])?
        } else {
            check_cost(&key, &text[member.value.clone()])?;
            // Ollama keeps a verbose answer, with the whole vocabulary, in memory for good.
            !(means(&key, "keep_alive") || means(&key, "shift") || is_show && means(&key, "verbose"))
        };
        settle(text, &member, keep.then_some(b','));
    }
    Ok(if model.is_empty() { name } else { model })
}

/// Refuses what would make Ollama's server, which all of a shard's models share, take memory without bound.
fn check_cost(key: &str, value: &[u8]) -> Result<(), Error> {
    if means(key, "template") && value != b"null" && value != br#""""# {
        return Err(Error::Malformed(
            "a request cannot bring a template; set the TrainedModel's spec.template, or use raw",
        ));
    }
    if means(key, "input") && value.starts_with(b"[") {
        let inputs: Vec<serde::de::IgnoredAny> = serde_json::from_slice(value).map_err(|_| INVALID)?;
        if inputs.len() > MOST_INPUTS {
            return Err(Error::Malformed("input has more than 2,048 items; send it in several requests"));
        }
    }
    Ok(())
}

/// Go matches keys to fields by Unicode case folding, under which two letters outside ASCII equal letters within it.
fn means(key: &str, field: &str) -> bool {
    let folded = key.chars().map(|letter| match letter {
        '\u{212a}' => 'k',
        '\u{17f}' => 's',
        _ => letter.to_ascii_lowercase(),
    });
    folded.eq(field.chars())
}

fn read_name(value: &[u8], name: &mut String) -> Result<(), Error> {
    if value != b"null" {
        *name = json::string(value).ok_or(Error::NoModelName)?.into_owned();
    }
    Ok(())
}

/// Says whether any option is left. Keeping only the harmless ones keeps out those that later releases add.
fn keep_sampling_options(object: &mut [u8]) -> Result<bool, Error> {
    if object == b"null" {
        return Ok(false);
    }
    let invalid = || Error::Malformed("options must be a JSON object");
    let (mut members, mut any) = (Members::new(), false);
    while let Some(member) = members.next(object).map_err(|_| invalid())? {
        let keep = Parameters::NAMES.contains(&&*json::string(&object[member.key.clone()]).ok_or_else(invalid)?);
        settle(object, &member, keep.then_some(if any { b',' } else { b'{' }));
        any |= keep;
    }
    Ok(any)
}

/// Gives a member the separator that it needs now, or with none, blanks it.
fn settle(text: &mut [u8], member: &Member, separator: Option<u8>) {
    match separator {
        Some(separator) => text[member.separator] = separator,
        None => text[member.separator..member.value.end].fill(b' '),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    /// The client's name for the model, and what Ollama would get if the model were known to it as "m".
    fn sanitise(body: &str) -> Result<(String, String), Error> {
        let mut text = body.as_bytes().to_vec();
        let name = in_place(&mut text, true)?;
        Ok((name, AROUND_NAME.join("m") + str::from_utf8(&text).unwrap()))
    }

    fn check(body: &str, name: &str, expected: &Value) {
        let (found, sent) = sanitise(body).unwrap();
        assert_eq!((&*found, &serde_json::from_str::<Value>(&sent).unwrap()), (name, expected), "{body}");
    }

    #[test]
    fn every_spelling_of_model_goes_and_the_last_names_the_model() {
        for body in [
            r#"{"model":"a","MODEL":"b"}"#,
            r#" { "Model" : "a" , "\u006dodel" : "\u0062" } "#,
            r#"{"model":"b","model":null}"#,
            r#"{"model":"","NAME":"b"}"#,
        ] {
            check(body, "b", &json!({"model": "m"}));
        }
    }

    #[test]
    fn every_spelling_of_keep_alive_and_of_runner_options_goes() {
        let body = r#"{"KEEP_ALIVE":0,"\u212aeep_alive":0,"model":"a","option\u017f":{"num_ctx":9},"Shift":false,
            "Options":{"num_gpu":1,"seed":1,"num\u005fctx":9,"stop":["}"],"draft_num_predict":2},"options":null}"#;
        check(body, "a", &json!({"model": "m", "Options": {"seed": 1, "stop": ["}"]}}));
    }

    #[test]
    fn what_is_not_exactly_one_object_is_refused() {
        let bodies = ["", "[]", "{", r#"{"a":1}{"model":"b"}"#, r#"{"a":1,}"#, r#"{"a" 1}"#, r#"{"a":"\"}"#, "{,}"];
        for body in bodies.into_iter().chain([r#"{"model":1}"#, r#"{"options":[]}"#, r#"{"a":}"#, r#"{"a":1"b":2}"#]) {
            assert!(sanitise(body).is_err(), "{body}");
        }
    }

    #[test]
    fn what_would_exhaust_the_shared_server_is_refused_or_goes() {
        let batch = |count| json!({"model": "a", "INPUT": vec!["x"; count], "template": ""}).to_string();
        assert!(sanitise(&batch(MOST_INPUTS)).is_ok() && sanitise(&batch(MOST_INPUTS + 1)).is_err());
        assert!(sanitise(r#"{"model":"a","Template":"{{range 9999999999}}x{{end}}"}"#).is_err());
        check(r#"{"model":"a","verbose":true}"#, "a", &json!({"model": "m"}));
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = r#"model|options|[\\"{}\[\],: é]{0,6}"#;
        prop_oneof![text.prop_map(Value::from), any::<i32>().prop_map(Value::from), Just(Value::Null)].prop_recursive(
            3,
            16,
            4,
            move |inner| {
                prop_oneof![
                    prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                    prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
                ]
            },
        )
    }

    proptest! {
        #[test]
        fn all_else_passes_unharmed(before in values(), after in values()) {
            let body = |model| json!({"messages": before, "model": model, "tools": after});
            check(&body("a").to_string(), "a", &body("m"));
            check(&format!("{:#}", body("a")), "a", &body("m"));
        }

        #[test]
        fn no_damage_to_a_request_gets_anything_past(at in 0..60_usize, cut in 0..4_usize, junk in r#"[\\"{}\[\],: ]{0,4}"#) {
            let mut body = r#"{"a":["b",{"c":"d"}],"model":"x","e":"f","keep_alive":0,"g":{"model":"y"}}"#.to_owned();
            body.replace_range(at..at + cut, &junk);
            // Like Ollama, this reads the first value and ignores what follows.
            let read = |sent: &str| serde_json::Deserializer::from_str(sent).into_iter::<Value>().next()?.ok();
            if let Some(seen) = sanitise(&body).ok().and_then(|(_, sent)| read(&sent)) {
                prop_assert_eq!((&seen["model"], seen.get("keep_alive")), (&json!("m"), None));
            }
        }
    }
}
