//! Each kind of source, from a model's creation to its being resolved, against a plain download of the file.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use anyhow::{Context, Result};
use kube::runtime::wait::await_condition;
use lab::{gguf::Model, http};
use modelshard::api::TrainedModel;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use crate::{milliseconds, print_table, site::Site};

const MEBIBYTES: [u64; 2] = [40, 400];
const SCHEMES: [&str; 7] = ["http", "hf", "ollama", "oci", "s3", "gs", "pvc"];

pub async fn measure(site: &Site) -> Result<()> {
    let claim = site.claim("models").await?;
    // With keys of their own, the buckets' clients look for no metadata service.
    site.kubectl(&[
        "create",
        "secret",
        "generic",
        "s3",
        "--from-literal=AWS_ACCESS_KEY_ID=a",
        "--from-literal=AWS_SECRET_ACCESS_KEY=b",
    ])
    .await?;
    let mirror = |prefix: &str| json!({"prefix": prefix, "endpoint": site.files.base_url()});
    let mut sources =
        ["s3://models/", "gs://models/", "hf://", "ollama://", "oci://registry.example/"].map(mirror).to_vec();
    sources[0]["secretRef"] = json!({"name": "s3"});
    sources.push(json!({"prefix": "pvc://models/"}));
    site.apply_pool(json!({"sources": sources, "store": {"size": "20Gi"}})).await?;
    site.apply_model("first", &site.publish(0)?).await?;
    site.until_ready("first").await;

    let mut columns = Vec::new();
    for mebibytes in MEBIBYTES {
        let (mut bytes, mut cells) = (Model::llama().mebibytes(mebibytes).bytes(), Vec::new());
        for (scheme, mark) in SCHEMES.into_iter().zip(0..) {
            *bytes.last_mut().context("an empty model")? = mark;
            let name = format!("{scheme}{mebibytes}");
            let uri = publish(site, scheme, &name, &bytes, &claim)?;
            rustix::fs::sync();
            let plain = milliseconds(download(site, &name)).await?;
            let ours = milliseconds(resolve(site, &name, &uri)).await?;
            cells.push((format!("`{scheme}://`"), format!("{ours:.0} ms | {:.2}x", ours / plain)));
        }
        columns.push(cells);
    }
    print_table(
        &format!("Sources at {MEBIBYTES:?} MiB: the time, and its ratio to a download that is hashed"),
        &columns,
    );
    Ok(())
}

/// Lays the file out as that kind of source would serve it, and returns its URI.
fn publish(site: &Site, scheme: &str, name: &str, bytes: &[u8], claim: &Path) -> Result<String> {
    let at = |path: String| {
        let path = site.folder.join(path);
        fs::create_dir_all(path.with_file_name("")).map(|()| path)
    };
    let (file, hash, size) = (at(format!("models/{name}.gguf"))?, hex::encode(Sha256::digest(bytes)), bytes.len());
    fs::write(&file, bytes)?;
    Ok(match scheme {
        "http" => site.files.url(&format!("models/{name}.gguf")),
        "hf" => {
            let tree = json!([{"type": "file", "path": "m.gguf", "size": size, "lfs": {"oid": hash}}]);
            fs::write(at(format!("api/models/org/{name}/revision/main"))?, r#"{"sha": "1"}"#)?;
            fs::write(at(format!("api/models/org/{name}/tree/1"))?, tree.to_string())?;
            symlink(file, at(format!("org/{name}/resolve/1/m.gguf"))?)?;
            format!("hf://org/{name}")
        }
        "ollama" | "oci" => {
            let digest = format!("sha256:{hash}");
            let layer = json!({"mediaType": "application/vnd.ollama.image.model", "digest": digest, "size": size});
            fs::write(at(format!("v2/org/{name}/manifests/1"))?, json!({"layers": [layer]}).to_string())?;
            symlink(file, at(format!("v2/org/{name}/blobs/{digest}"))?)?;
            format!("{scheme}://{}org/{name}:1", if scheme == "oci" { "registry.example/" } else { "" })
        }
        _ => {
            fs::hard_link(file, claim.join(format!("{name}.gguf")))?;
            format!("{scheme}://models/{name}.gguf")
        }
    })
}

async fn download(site: &Site, name: &str) -> Result<()> {
    let mut answer = http().get(site.files.url(&format!("models/{name}.gguf"))).send().await?;
    let (mut file, mut hash) = (tokio::fs::File::create(site.folder.join(name)).await?, Sha256::new());
    while let Some(chunk) = answer.chunk().await? {
        file.write_all(&chunk).await?;
        hash.update(&chunk);
    }
    std::hint::black_box(hash.finalize());
    Ok(file.flush().await?)
}

/// With no copies, so that no shard's download runs beside the next measurement.
async fn resolve(site: &Site, name: &str, uri: &str) -> Result<()> {
    site.apply::<TrainedModel>(name, json!({"model": {"storageUri": uri}, "replicas": 0})).await?;
    let answered = |model: Option<&TrainedModel>| {
        model.and_then(TrainedModel::artifact).is_some_and(|it| it.content.is_some() || it.failure.is_some())
    };
    let model = tokio::time::timeout(Duration::from_mins(2), await_condition(site.api(), name, answered)).await??;
    let model = model.context("the model is gone")?;
    model.content().map(drop).with_context(|| format!("{uri}: {:?}", model.artifact()))
}
