//! The resources of KServe, ollama-operator and KubeAI.
//!
//! A reader takes out of the object each field that it carries over. Whatever is left is named, so a field that these
//! projects add later is never lost in silence.

use serde_json::{Value, json};

use super::Draft;
use crate::{
    api::uri::{self, Uri},
    cli::{manifests::Document, output},
};

/// Quantisations that only GPU servers load, as they appear in the names of repositories.
const FOREIGN_QUANTISATIONS: [&str; 7] = ["awq", "gptq", "fp8", "nvfp4", "bnb", "w4a16", "w8a8"];
/// The flags for context length of vLLM, SGLang and llama.cpp.
const CONTEXT_FLAGS: [&str; 4] = ["--max-model-len", "--context-length", "--ctx-size", "-c"];

pub(super) fn read(document: &Document) -> Vec<Draft> {
    let reader = match (document.group(), document.kind()) {
        ("serving.kserve.io", "TrainedModel") => kserve,
        ("ollama.ayaka.io", "Model") => ollama_operator,
        ("kubeai.org", "Model") => kubeai,
        (_, kind) => {
            let (place, name) = (document.place("kind"), document.text("/metadata/name"));
            output::note(output::printable(&format!("{place}: {name}: passed over, since it is a {kind}")));
            return Vec::new();
        }
    };
    let mut draft = Draft { origin: document.place("metadata.name"), metadata: metadata(document), ..Draft::default() };
    let mut rest = document.value["spec"].clone();
    let variants = reader(&mut rest, &mut draft);
    name_the_rest("spec", &rest, &mut draft);
    for field in ["ownerReferences", "finalizers"] {
        name_the_rest(&format!("metadata.{field}"), &document.value["metadata"][field], &mut draft);
    }
    [draft].into_iter().chain(variants).collect()
}

fn metadata(document: &Document) -> Value {
    let old = &document.value["metadata"];
    let mut annotations = old["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    let annotations = (!annotations.is_empty()).then_some(annotations);
    json!({"name": old["name"], "namespace": old["namespace"], "labels": old["labels"], "annotations": annotations})
}

fn take(rest: &mut Value, pointer: &str) -> Value {
    rest.pointer_mut(pointer).map(Value::take).unwrap_or_default()
}

fn take_text(rest: &mut Value, pointer: &str, draft: &mut Draft) -> String {
    let text = take(rest, pointer).as_str().unwrap_or_default().to_owned();
    if text.is_empty() {
        draft.refuse(format!("spec{} is missing, or is not text", pointer.replace('/', ".")));
    }
    text
}

fn name_the_rest(path: &str, rest: &Value, draft: &mut Draft) {
    match rest {
        Value::Null => {}
        Value::Array(items) if items.iter().all(Value::is_null) => {}
        Value::Array(items) if items.iter().any(Value::is_null) => {
            items.iter().enumerate().for_each(|(index, item)| name_the_rest(&format!("{path}[{index}]"), item, draft));
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| name_the_rest(&format!("{path}.{name}"), it, draft));
        }
        _ => draft.leave_out(path, advice(path.split(['.', '[']).nth(1).unwrap_or_default())),
    }
}

/// Where a field's counterpart is, if it has one.
fn advice(field: &str) -> &'static str {
    match field {
        "inferenceService" => "a ModelPool takes its place, which --pool names",
        "storageClassName" | "persistentVolumeClaim" | "persistentVolume" | "cacheProfile" => {
            "see the pool's spec.store"
        }
        "resources" | "resourceProfile" => "memory is estimated from the file; see also the pool's spec.shard",
        "env" | "envFrom" => "see the pool's spec.ollama.env, and spec.sources for credentials",
        "image" => "see the pool's spec.ollama.image",
        "imagePullPolicy" | "imagePullSecrets" | "runtimeClassName" | "podTemplate" | "priorityClassName"
        | "jsonPatches" | "files" => "see the pool's spec.shard.podTemplate",
        "maxReplicas" | "targetRequests" | "scaleDownDelaySeconds" => "point an autoscaler at the TrainedModel",
        _ => "",
    }
}

fn kserve(rest: &mut Value, draft: &mut Draft) -> Vec<Draft> {
    let (uri, framework) = (take_text(rest, "/model/storageUri", draft), take_text(rest, "/model/framework", draft));
    // KServe requires the field, so people who have no figure write 0.
    let memory = Some(take(rest, "/model/memory")).filter(|memory| *memory != 0 && memory != "0");
    draft.spec = json!({"model": {"storageUri": uri, "memory": memory}});
    match framework.to_ascii_lowercase().as_str() {
        "ollama" | "gguf" | "llamacpp" | "llama.cpp" => {}
        _ if uri::is_gguf(&uri::redacted(&uri)) => {}
        "huggingface" | "transformers" | "safetensors" | "vllm" => needs_conversion(&uri, draft),
        _ => draft.refuse(format!("Ollama serves GGUF and safetensors language models, not the framework {framework}")),
    }
    remark_on_claim(&uri, draft);
    Vec::new()
}

fn ollama_operator(rest: &mut Value, draft: &mut Draft) -> Vec<Draft> {
    let image = take_text(rest, "/image", draft);
    draft.spec = json!({"model": {"storageUri": format!("ollama://{image}")}, "replicas": take(rest, "/replicas")});
    // Its clients send the image as the model's name.
    draft.alias(&image);
    Vec::new()
}

/// Returns a model for each adapter.
fn kubeai(rest: &mut Value, draft: &mut Draft) -> Vec<Draft> {
    let (url, engine) = (take_text(rest, "/url", draft), take_text(rest, "/engine", draft));
    let uri = kubeai_uri(&url, &engine, draft);
    match engine.as_str() {
        "OLlama" | "LlamaCpp" => {}
        "VLLM" | "SGLang" | "Infinity" => needs_conversion(&uri, draft),
        _ => draft.refuse(format!("Ollama cannot serve the models of the engine {engine}")),
    }
    let features = take(rest, "/features");
    let features = features.as_array().into_iter().flatten().filter_map(Value::as_str);
    let (served, unserved): (Vec<_>, Vec<_>) =
        features.partition(|it| ["TextGeneration", "TextEmbedding"].contains(it));
    if served.is_empty() && !unserved.is_empty() {
        draft.refuse(format!("Ollama generates and embeds text, and has no {}", unserved.join(" or ")));
    }
    for feature in unserved {
        draft.leave_out(&format!("the feature {feature}"), "");
    }

    let (least, now) = (take(rest, "/minReplicas").as_u64().unwrap_or(0), take(rest, "/replicas").as_u64());
    let is_fixed = take(rest, "/autoscalingDisabled") == true;
    if is_fixed && least > 0 {
        draft.leave_out("spec.minReplicas", "spec.replicas counts, since autoscaling is off");
    } else if !is_fixed && now.is_some_and(|now| now > least.max(1)) {
        draft.leave_out("spec.replicas", "the autoscaler set it; spec.minReplicas counts");
    }
    draft.spec = json!({
        "model": {"storageUri": uri},
        "contextLength": context_length(rest),
        "replicas": if is_fixed { now } else { (least > 1).then_some(least) },
        "residency": (!is_fixed && least == 0).then_some("OnDemand"),
    });
    remark_on_claim(&uri, draft);

    let with_adapter = |adapter: &Value| {
        let (base, name) = (draft.name(), adapter["name"].as_str().unwrap_or_default());
        let mut variant = Draft { remarks: Vec::new(), ..draft.clone() };
        variant.metadata["name"] = json!(format!("{base}-{name}"));
        variant.spec["adapter"] = json!(adapter["url"].as_str().unwrap_or_default());
        variant.alias(&format!("{base}_{name}"));
        variant
    };
    take(rest, "/adapters").as_array().into_iter().flatten().map(with_adapter).collect()
}

/// KubeAI keeps settings of its own in the query.
fn kubeai_uri(url: &str, engine: &str, draft: &mut Draft) -> String {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let mut uri = base.to_owned();
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match (&*key, base.starts_with("pvc://")) {
            ("model", true) if engine == "OLlama" => {
                draft.refuse("its claim holds an Ollama's models folder, which is no source; name the model's registry or GGUF file");
            }
            ("model", true) => uri = format!("{}/{value}", base.trim_end_matches('/')),
            _ => draft.leave_out(&format!("?{key} in spec.url"), "see the pool's spec.sources"),
        }
    }
    uri
}

fn context_length(rest: &mut Value) -> Option<u32> {
    let number = |value: &Value| value.as_str()?.parse().ok();
    if let Some(length) = number(&rest["env"]["OLLAMA_CONTEXT_LENGTH"]) {
        take(rest, "/env/OLLAMA_CONTEXT_LENGTH");
        return Some(length);
    }
    let args = rest.get_mut("args")?.as_array_mut()?;
    let (words, length) = args.iter().enumerate().find_map(|(at, arg)| match arg.as_str()?.split_once('=') {
        Some((flag, length)) => CONTEXT_FLAGS.contains(&flag).then_some((at..=at, length.parse().ok()?)),
        None => CONTEXT_FLAGS.contains(&arg.as_str()?).then_some((at..=at + 1, number(args.get(at + 1)?)?)),
    })?;
    args[words].fill(Value::Null);
    Some(length)
}

fn needs_conversion(uri: &str, draft: &mut Draft) {
    let lower = uri.to_ascii_lowercase();
    match lower.split(['/', '-', '_', '.', ':']).find(|word| FOREIGN_QUANTISATIONS.contains(word)) {
        Some(kind) => {
            draft.refuse(format!("Ollama cannot load {} weights; name a 16-bit or GGUF build", kind.to_uppercase()));
        }
        None => draft
            .remarks
            .push("its safetensors will be converted, which works for the architectures that Ollama knows".into()),
    }
}

fn remark_on_claim(uri: &str, draft: &mut Draft) {
    if let Ok(Uri::Claim(location)) = uri.parse() {
        draft.remarks.push(format!("the pool has to list pvc://{}/ in its spec.sources", location.root));
    }
}
