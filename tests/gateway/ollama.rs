//! Every route against a real Ollama that holds its models under their revisions' names.

use lab::{Ollama, gguf};
use serde_json::{Value, json};

use crate::pool::{Gateway, Pool, outcome, report};

const TEMPLATE: &str = "{{ range .Tools }}{{ .Function.Name }} {{ end }}{{ range .Messages }}{{ .Content }}{{ end }}";

/// A gateway to the models `chat`, `other` and `embed`.
pub struct Served {
    pub gateway: Gateway,
    pub ollama: Ollama,
    /// Ollama's name for `chat`.
    pub chat: String,
    pub pool: Pool,
}

impl Served {
    pub async fn start() -> Self {
        let (pool, ollama) = (Pool::new().await, Ollama::start_with(&[("OLLAMA_KEEP_ALIVE", "-1")]).await.unwrap());
        let mut copies = Vec::new();
        let llama = gguf::Model::llama;
        for (name, model) in [("chat", llama().seed(1)), ("other", llama().seed(2)), ("embed", gguf::Model::bert())] {
            let (file, revision) = (pool.scratch.join(name), pool.model(name, &json!({})).await);
            model.write(&file).unwrap();
            ollama.import(name, &file).await.unwrap();
            let parameters = json!({"num_predict": 6, "temperature": 0, "num_thread": 1});
            let create = json!({
                "model": revision.ollama_name(), "from": name, "template": TEMPLATE, "parameters": parameters, "stream": false,
            });
            ollama.post("/api/create", &create).await.unwrap();
            copies.push((name, revision, "Loaded"));
        }
        pool.shard(0, report(ollama.address(), &copies)).await;
        Self { gateway: pool.gateway(&[]).await, ollama, chat: copies[0].1.ollama_name(), pool }
    }
}

#[tokio::test]
async fn every_route_answers_under_the_clients_name_and_its_tokens_are_counted() {
    let served = Served::start().await;
    let gateway = &served.gateway;
    let messages = json!([{"role": "user", "content": "hello"}]);
    let routes = [
        ("/api/chat", "Chat", json!({"messages": messages})),
        ("/api/generate", "Chat", json!({"prompt": "hello"})),
        ("/v1/chat/completions", "Chat", json!({"messages": messages, "stream_options": {"include_usage": true}})),
        ("/v1/completions", "Chat", json!({"prompt": "hello", "stream_options": {"include_usage": true}})),
        ("/v1/responses", "Chat", json!({"input": "hello"})),
        ("/v1/messages", "Chat", json!({"messages": messages, "max_tokens": 6})),
        ("/api/embed", "Embed", json!({"input": "hello"})),
        ("/v1/embeddings", "Embed", json!({"input": "hello"})),
    ];
    for (path, model, mut body) in routes {
        for stream in [false, true] {
            let series = format!("input_tokens_total{{model=\"{}\"}}", model.to_lowercase());
            let before = gateway.metric(&series).await.unwrap_or(0);
            (body["model"], body["stream"]) = (model.into(), stream.into());
            let text = gateway.post(path, &body).send().await.unwrap().text().await.unwrap();
            assert!(text.contains(&format!("\"model\":\"{model}\"")), "{path}: {text}");
            assert!(!text.contains("modelshard-") && !text.contains("stopped before"), "{path}: {text}");
            lab::eventually("tokens are counted", async || gateway.metric(&series).await > Some(before)).await;
        }
    }
    gateway.metric_reaches(r#"requests_total{model="chat",code="200"}"#, 12).await;
    assert!(gateway.metric(r#"output_tokens_total{model="chat"}"#).await >= Some(12));
    assert_eq!(gateway.metric(r#"first_token_seconds_count{model="chat"}"#).await, Some(12));

    let (_, legacy) = outcome(gateway.post("/api/embeddings", &json!({"model": "embed", "prompt": "hello"}))).await;
    assert!(legacy["embedding"][0].is_number(), "{legacy}");
    let (_, shown) = outcome(gateway.post("/api/show", &json!({"name": "chat"}))).await;
    assert!(shown["template"] == TEMPLATE && !shown.to_string().contains(&served.chat), "{shown}");
    let refused = outcome(gateway.post("/api/chat", &json!({"model": "embed", "messages": messages}))).await;
    assert_eq!(refused, (400, json!({"error": "\"embed\" does not support chat"})));
}

#[tokio::test]
async fn no_spelling_of_a_request_unloads_reloads_or_reaches_another_model() {
    let Served { gateway, ollama, chat, pool } = &Served::start().await;
    let other = pool.models.get("other").await.unwrap().revision().unwrap().id.ollama_name();
    let generate = async |members: &str| {
        let body = format!(r#"{{"stream":false,"model":"chat",{members}}}"#);
        outcome(gateway.http.post(gateway.url("/api/generate")).body(body)).await
    };
    let expected = ollama.post("/api/generate", &json!({"model": chat, "prompt": "a", "stream": false})).await.unwrap();
    let runners = || ollama.process().log().matches("starting runner").count();
    let started = runners();
    assert!(started > 0);

    for members in [
        r#""keep_alive":0"#,
        r#""KEEP_ALIVE":"1s","\u212aeep_alive":0"#,
        r#""options":{"num_ctx":64}"#,
        r#""Option\u017f":{"num\u005fbatch":8,"use_mmap":false},"options":{"num_thread":2,"num_gpu":1}"#,
        &format!(r#""MODEL":"{other}","model":"chat","name":"{other}""#),
    ] {
        assert_eq!(generate(members).await.0, 200, "{members}");
        let (_, answer) = generate(&format!(r#""prompt":"a",{members}"#)).await;
        assert_eq!(answer["response"], expected["response"], "{members}");
    }
    assert_eq!(generate(&format!(r#""MODEL":"{other}""#)).await.0, 404);
    assert_eq!(generate(r#""prompt":"a"}{"keep_alive":0"#).await.0, 400);
    assert_eq!(generate(r#""prompt":"a","options":{"num_ctx":64,"num_predict":1}"#).await.1["eval_count"], 1);

    let loaded = ollama.get("/api/ps").await.unwrap();
    assert_eq!(runners(), started);
    assert_eq!(loaded["models"].as_array().map(Vec::len), Some(1));
    assert!(loaded["models"][0]["expires_at"].as_str().unwrap() > "2200", "{loaded}");
}

#[tokio::test]
async fn tools_and_a_schema_reach_the_model() {
    let served = Served::start().await;
    let chat = async |mut extra: Value| {
        let base = json!({"model": "chat", "stream": false, "messages": [{"role": "user", "content": "hi"}]});
        json_patch::merge(&mut extra, &base);
        outcome(served.gateway.post("/api/chat", &extra)).await.1
    };
    let tools = json!([{"type": "function", "function": {"name": "weather"}}]);
    let rendered = chat(json!({"tools": tools, "_debug_render_only": true})).await;
    assert_eq!(rendered["_debug_info"]["rendered_template"], "weather hi", "{rendered}");
    let formed = chat(json!({"format": {"enum": ["yes"]}, "options": {"num_predict": 20}})).await;
    assert_eq!(formed["message"]["content"].as_str().map(str::trim), Some("\"yes\""), "{formed}");
}
