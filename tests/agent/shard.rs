//! A shard with no controller: the test writes its list and reads its status.

use std::{fs, path::PathBuf};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use lab::{ControlPlane, FileServer, Scratch, gguf::Model};
use modelshard::{
    api::{Blob, Content, Entry, GIB, MIB, ModelShard, ModelShardSpec, Prompting, Quantity, Revision, names},
    sizing::{self, gguf},
};
use serde_json::{Value, json};

pub const NAME: &str = "pool-0";
/// Several times what a tiny model uses.
pub const BOOKING: u64 = 100 * MIB;

pub struct Shard {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    pub shards: Api<ModelShard>,
    pub config_maps: Api<ConfigMap>,
    pub store: FileServer,
    files: Scratch,
}

impl Shard {
    pub async fn new() -> Self {
        let plane = ControlPlane::shared().await.unwrap();
        let (client, namespace) = (plane.client().await.unwrap(), plane.namespace().await.unwrap());
        let shards = Api::namespaced(client.clone(), &namespace);
        let spec = ModelShardSpec { pool: "pool".into(), index: 0, memory: Quantity::from_bytes(GIB), capacity: GIB };
        shards.create(&PostParams::default(), &ModelShard::new(NAME, spec)).await.unwrap();
        let files = Scratch::new("store").unwrap();
        fs::create_dir(files.join("blobs")).unwrap();
        let (config_maps, store) = (Api::namespaced(client, &namespace), FileServer::start(&*files).unwrap());
        Self { plane, namespace, shards, config_maps, store, files }
    }

    pub fn path_of(&self, blob: &Blob) -> PathBuf {
        self.files.join("blobs").join(&blob.digest)
    }

    pub fn downloads_of(&self, blob: &Blob) -> usize {
        self.store.requests_for(&format!("blobs/{}", blob.digest))
    }

    pub fn hold(&self, bytes: &[u8]) -> Blob {
        let blob = Blob { digest: lab::digest(bytes), size: bytes.len() as u64 };
        fs::write(self.path_of(&blob), bytes).unwrap();
        blob
    }

    pub fn content(&self, model: &Model) -> Content {
        let bytes = model.bytes();
        let shape = sizing::shape(&gguf::read(&*bytes, bytes.len() as u64).unwrap(), None, None);
        Content { weights: self.hold(&bytes), projector: None, adapter: None, shape, prompting: Prompting::default() }
    }

    /// A pinned tiny model with weights of its own.
    pub fn tiny(&self, seed: u64) -> Entry {
        entry(&format!("m{seed}"), &self.content(&Model::llama().seed(seed)), json!({}))
    }

    pub fn on_demand(&self, seed: u64) -> Entry {
        Entry { residency: modelshard::api::Residency::OnDemand, ..self.tiny(seed) }
    }

    pub async fn list(&self, entries: impl IntoIterator<Item = &Entry>) {
        self.write_list(&json!(Vec::from_iter(entries)).to_string()).await;
    }

    pub async fn write_list(&self, text: &str) {
        let name = names::config_map(NAME);
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {names::MODELS_KEY: text}});
        self.config_maps.patch(&name, &PatchParams::apply("test"), &Patch::Apply(object)).await.unwrap();
    }

    pub fn reports_written(&self) -> usize {
        self.plane.write_counts(&self.namespace).unwrap().get("modelshards/status").copied().unwrap_or(0)
    }
}

/// `spec` holds fields of a TrainedModel's spec.
pub fn entry(name: &str, content: &Content, mut spec: Value) -> Entry {
    spec["model"] = json!({"storageUri": "http://models.test/m.gguf"});
    let spec: modelshard::api::TrainedModelSpec = serde_json::from_value(spec).unwrap();
    let revision = Revision::new(content, &spec);
    serde_json::from_value(json!({
        "modelName": name,
        "modelSpec": {"storageUri": spec.model.storage_uri, "framework": "ollama", "memory": BOOKING},
        "uid": name,
        "source": revision.runner,
        "residency": spec.residency,
        "revision": revision,
    }))
    .unwrap()
}

pub fn revision(entry: &Entry) -> &Revision {
    entry.revision.as_ref().unwrap()
}

pub fn booking(mut entry: Entry, bytes: u64) -> Entry {
    entry.model_spec.memory = Quantity::from_bytes(bytes);
    entry
}

/// The model's file with one more key in its header. `value` starts with its type.
pub fn with_key(model: &Model, key: &str, value: &[u8]) -> Vec<u8> {
    let pair = |key: &str, value: &[u8]| [&text(key)[4..], value].concat();
    let (file, added) = (model.bytes(), pair(key, value));
    // A second key keeps the tensors aligned.
    let length = added.len() + pair("padding", &text("")).len();
    let padding = pair("padding", &text(&" ".repeat(length.next_multiple_of(32) - length)));
    let keys = u64::from_le_bytes(file[16..24].try_into().unwrap()) + 2;
    [&file[..16], &keys.to_le_bytes(), &added, &padding, &file[24..]].concat()
}

/// A GGUF string, with its type.
pub fn text(text: &str) -> Vec<u8> {
    [&8u32.to_le_bytes()[..], &(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}
