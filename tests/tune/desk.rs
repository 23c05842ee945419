//! A folder to run the command in.

use std::{fs, path::PathBuf, process::Command};

use lab::Scratch;
use serde_json::{Value, json};

pub struct Desk {
    pub folder: Scratch,
    /// Names no file unless a test has a cluster.
    pub kubeconfig: PathBuf,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn new() -> Self {
        let folder = Scratch::new("tune").expect("a scratch folder");
        Self { kubeconfig: folder.join("no-cluster"), folder }
    }

    /// With these objects in `in.yaml`.
    pub fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        let desk = Self::new();
        desk.write_objects(objects);
        desk
    }

    pub fn write_objects(&self, objects: impl IntoIterator<Item = Value>) {
        self.write("in.yaml", &objects.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join("\n---\n"));
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.join(name), text).expect("a writable folder");
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).expect("a file that was written")
    }

    /// `line` is split at its spaces.
    pub fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_modelshard"));
        command.args(line.split(' ')).arg("--kubeconfig").arg(&self.kubeconfig).current_dir(&self.folder);
        let output = command.output().expect("the binary runs");
        let text = |bytes| String::from_utf8(bytes).expect("UTF-8");
        Ran { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        let Ran { code, out, err } = self.run(&format!("{line} -o json"));
        assert_eq!(code, 0, "{out}{err}");
        serde_json::from_str(&out).expect("JSON")
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, saying: &str) {
        let Ran { code, err, .. } = self.run(line);
        assert!([1, 2].contains(&code) && err.contains(saying), "{line} ended with {code}: {err}");
    }
}

/// `spec` over a source of the model's own.
pub fn model(name: &str, spec: &Value) -> Value {
    let mut merged = json!({"model": {"storageUri": format!("s3://models/{name}.gguf")}});
    json_patch::merge(&mut merged, spec);
    object("TrainedModel", name, &merged)
}

pub fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "modelshard.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// One field of each item of a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().expect("a list").iter().map(|item| item[field].clone()).collect()
}
