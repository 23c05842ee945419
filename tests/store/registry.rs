//! A real registry on loopback, and pushing to it.

use std::{path::Path, process::Command};

use lab::{Process, Scratch, free_port, tools};
use serde_json::{Value, json};

pub const LOGIN: (&str, &str) = ("team", "reg-secret");
/// The same, with the password hashed by bcrypt.
const HTPASSWD: &str = "team:$2y$04$abcdefghijklmnopqrstuusgx9K.MT91lDt6/dfciauKvMrMkFoQm";

pub struct Registry {
    /// `127.0.0.1:PORT`
    pub host: String,
    /// The certificate of its CA; empty for plain HTTP.
    pub ca: String,
    url: String,
    http: reqwest::Client,
    _process: Process,
    _files: Scratch,
}

impl Registry {
    /// A private one has a CA of its own and wants [`LOGIN`]. Any other is open, over plain HTTP.
    pub async fn start(private: bool) -> Self {
        let (files, host) = (Scratch::new("registry").unwrap(), format!("127.0.0.1:{}", free_port()));
        let mut config = json!({"version": "0.1", "log": {"level": "error"}, "http": {"addr": host},
            "storage": {"filesystem": {"rootdirectory": files.join("data")}}});
        let (mut http, mut ca) = (lab::http(), String::new());
        if private {
            ca = issue_certificate(&files);
            std::fs::write(files.join("htpasswd"), HTPASSWD).unwrap();
            config["http"]["tls"] = json!({"certificate": files.join("server.crt"), "key": files.join("server.key")});
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": files.join("htpasswd")}});
            let trusted = reqwest::Certificate::from_pem(ca.as_bytes()).unwrap();
            http = reqwest::Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap();
        }
        std::fs::write(files.join("config.yml"), config.to_string()).unwrap();
        let mut command = Command::new(tools::debian("docker-registry", "docker-registry").unwrap());
        let process = Process::spawn(command.arg("serve").arg(files.join("config.yml")), files.join("log")).unwrap();
        let url = format!("{}://{host}", if private { "https" } else { "http" });
        process.wait_until("the registry answers", async || Ok(http.get(&url).send().await.map(drop)?)).await.unwrap();
        Self { host, ca, url, http, _process: process, _files: files }
    }

    /// Returns the blob's descriptor.
    pub async fn blob(&self, repository: &str, media_type: &str, bytes: Vec<u8>) -> Value {
        let digest = lab::digest(&bytes);
        let descriptor = json!({"mediaType": media_type, "digest": digest, "size": bytes.len()});
        let upload = self.send(self.http.post(format!("{}/v2/{repository}/blobs/uploads/", self.url))).await;
        let location = upload.headers()["location"].to_str().unwrap();
        self.send(self.http.put(location).query(&[("digest", digest)]).body(bytes)).await;
        descriptor
    }

    /// Returns the manifest's digest.
    pub async fn manifest(&self, repository: &str, tag: &str, manifest: &Value) -> String {
        let request = self.http.put(format!("{}/v2/{repository}/manifests/{tag}", self.url));
        let request =
            request.header("content-type", manifest["mediaType"].as_str().unwrap()).body(manifest.to_string());
        self.send(request).await.headers()["docker-content-digest"].to_str().unwrap().into()
    }

    /// Pushes a model as Ollama does, with layers such as `model` and `template`. Returns the manifest's digest.
    pub async fn push(&self, repository: &str, tag: &str, config: Value, layers: Vec<(&str, Vec<u8>)>) -> String {
        let config = self.blob(repository, "application/vnd.docker.container.image.v1+json", config.to_string().into());
        let mut descriptors = Vec::new();
        for (kind, bytes) in layers {
            descriptors.push(self.blob(repository, &format!("application/vnd.ollama.image.{kind}"), bytes).await);
        }
        let media_type = "application/vnd.docker.distribution.manifest.v2+json";
        let manifest =
            json!({"schemaVersion": 2, "mediaType": media_type, "config": config.await, "layers": descriptors});
        self.manifest(repository, tag, &manifest).await
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> reqwest::Response {
        request.basic_auth(LOGIN.0, Some(LOGIN.1)).send().await.unwrap().error_for_status().unwrap()
    }
}

/// Writes `server.crt` and `server.key` for 127.0.0.1, and returns their CA's certificate.
fn issue_certificate(folder: &Path) -> String {
    let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for rest in [
        "-subj /CN=ca -keyout ca.key -out ca.crt",
        "-subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let mut openssl = Command::new(tools::debian("openssl", "openssl").unwrap());
        let output =
            openssl.current_dir(folder).args(common.split(' ').chain(rest.split_whitespace())).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    std::fs::read_to_string(folder.join("ca.crt")).unwrap()
}
