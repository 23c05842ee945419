//! Every inference route through the Service, against the same request to a bare Ollama.

use anyhow::{Result, ensure};
use lab::{Ollama, gguf::Model, http};
use serde_json::{Value, json};

use crate::{median, milliseconds, print_table, site::Site};

const ROUNDS: usize = 41;
/// Each is one token.
const WORDS: [usize; 2] = [50, 500];

pub async fn measure(site: &Site) -> Result<()> {
    site.apply_pool(json!({})).await?;
    let bare = Ollama::start().await?;
    for (name, model) in [("chat", Model::llama()), ("embedder", Model::bert())] {
        model.write(site.folder.join(name))?;
        site.apply_model(name, &site.files.url(name)).await?;
        let (digest, parameters) =
            (bare.upload(&site.folder.join(name)).await?, json!({"num_ctx": 2048, "num_thread": 2}));
        let create = json!({"model": name, "files": {"m.gguf": digest}, "parameters": parameters, "stream": false});
        bare.post("/api/create", &create).await?;
        site.until_ready(name).await;
    }
    let (client, servers) = (http(), [site.gateway().await?.to_owned(), bare.url()]);
    let mut columns = Vec::new();
    for words in WORDS {
        let mut cells = Vec::new();
        for (path, body) in requests(&" a".repeat(words)) {
            let mut times = [Vec::new(), Vec::new()];
            for (server, turn) in servers.iter().zip(0..).cycle().take(2 * ROUNDS) {
                let call = async {
                    let answer = client.post(format!("{server}{path}")).json(&body).send().await?;
                    let (status, text) = (answer.status(), answer.text().await?);
                    ensure!(status.is_success(), "{server}{path}: {text}");
                    Ok(())
                };
                times[turn].push(milliseconds(call).await?);
            }
            let [ours, theirs] = times.map(median);
            let stream = if body["stream"] == true { ", streamed" } else { "" };
            cells.push((format!("`{path}`{stream}"), format!("{ours:.1} ms | {:.2}x", ours / theirs)));
        }
        columns.push(cells);
    }
    print_table(
        &format!("Routes with prompts of {WORDS:?} tokens: the median, and its ratio to bare Ollama's"),
        &columns,
    );
    Ok(())
}

fn requests(text: &str) -> Vec<(&'static str, Value)> {
    let (messages, options) = (json!([{"role": "user", "content": text}]), json!({"num_predict": 8, "temperature": 0}));
    let openai = |key: &str, input: Value, stream: bool| json!({"model": "chat", key: input, "max_tokens": 8, "max_output_tokens": 8, "temperature": 0, "stream": stream});
    vec![
        ("/api/generate", json!({"model": "chat", "prompt": text, "options": options, "stream": false})),
        ("/api/chat", json!({"model": "chat", "messages": messages, "options": options, "stream": true})),
        ("/api/embed", json!({"model": "embedder", "input": text})),
        ("/api/embeddings", json!({"model": "embedder", "prompt": text})),
        ("/api/show", json!({"model": "chat"})),
        ("/v1/chat/completions", openai("messages", messages.clone(), true)),
        ("/v1/completions", openai("prompt", text.into(), false)),
        ("/v1/embeddings", json!({"model": "embedder", "input": text})),
        ("/v1/responses", openai("input", text.into(), true)),
        ("/v1/messages", openai("messages", messages, true)),
    ]
}
