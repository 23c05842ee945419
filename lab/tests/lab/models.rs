use std::collections::HashSet;

use anyhow::Result;
use lab::gguf::Model;
use lab::{Ollama, Scratch};
use serde_json::json;

async fn import(ollama: &Ollama, name: &str, model: &Model) -> Result<()> {
    let folder = Scratch::new("test")?;
    model.write(folder.join("model.gguf"))?;
    ollama.import(name, &folder.join("model.gguf")).await
}

#[tokio::test]
async fn each_seed_has_an_output_of_its_own() -> Result<()> {
    let ollama = Ollama::start().await?;
    let mut outputs = HashSet::new();
    for model in [Model::llama(), Model::qwen3().vocabulary(1000).mebibytes(2)] {
        for seed in 0..2 {
            let name = format!("m{}", outputs.len());
            import(&ollama, &name, &model.clone().seed(seed)).await?;
            let output = ollama.signature(&name).await?;
            assert_eq!(ollama.signature(&name).await?, output);
            assert!(outputs.insert(output), "{outputs:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn bert_embeds() -> Result<()> {
    let ollama = Ollama::start().await?;
    import(&ollama, "bert", &Model::bert()).await?;
    let answer = ollama.post("/api/embed", &json!({"model": "bert", "input": "a b"})).await?;
    assert_eq!(answer["embeddings"][0].as_array().unwrap().len(), 64);
    Ok(())
}

#[tokio::test]
async fn an_adapter_changes_the_output() -> Result<()> {
    use sha2::Digest;
    let ollama = Ollama::start().await?;
    import(&ollama, "base", &Model::llama()).await?;
    let adapter = Model::llama().lora().bytes();
    let digest = format!("sha256:{}", hex::encode(sha2::Sha256::digest(&adapter)));
    lab::http().post(format!("{}/api/blobs/{digest}", ollama.url())).body(adapter).send().await?.error_for_status()?;
    let tuned = json!({"model": "tuned", "from": "base", "adapters": {"lora.gguf": digest}, "stream": false});
    ollama.post("/api/create", &tuned).await?;
    assert_ne!(ollama.signature("base").await?, ollama.signature("tuned").await?);
    Ok(())
}

#[test]
fn a_model_has_about_the_size_asked_for() {
    for model in [Model::llama(), Model::qwen3(), Model::bert()] {
        let mebibytes = model.mebibytes(20).bytes().len() as f64 / f64::from(1 << 20);
        assert!((19.5..20.5).contains(&mebibytes), "{mebibytes}");
    }
}
