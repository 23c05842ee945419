//! Talking to an API server, whoever started it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::{Process, Scratch, net, tools};

/// An administrator's access to an API server.
#[derive(Debug)]
pub struct Access {
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    files: Scratch,
}

impl Access {
    pub fn new(kubeconfig: impl Into<PathBuf>) -> Result<Self> {
        Ok(Self { kubeconfig: kubeconfig.into(), kubectl: tools::program("kubectl")?, files: Scratch::new("access")? })
    }

    /// The administrator's kubeconfig, for `KUBECONFIG`.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A new client. It belongs to the current tokio runtime, so each test makes its own.
    pub async fn client(&self) -> Result<kube::Client> {
        net::choose_tls_provider();
        let file = Kubeconfig::read_from(&self.kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        Ok(config.try_into()?)
    }

    /// Runs kubectl. Returns its stdout, or an error with its stderr.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.kubectl_with_input(args, "").await
    }

    /// `kubectl apply` of YAML or JSON. Objects that name no namespace go to `default`.
    pub async fn apply(&self, manifests: &str) -> Result<String> {
        self.kubectl_with_input(&["apply", "-f", "-"], manifests).await
    }

    /// `kubectl apply -n namespace` of YAML or JSON.
    pub async fn apply_in(&self, namespace: &str, manifests: &str) -> Result<String> {
        self.kubectl_with_input(&["apply", "-n", namespace, "-f", "-"], manifests).await
    }

    /// [`Self::kubectl`] with `input` on its stdin.
    pub async fn kubectl_with_input(&self, args: &[&str], input: &str) -> Result<String> {
        let mut command = tokio::process::Command::from(self.kubectl_command(args));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // If kubectl stops reading, its stderr says why.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
        };
        let output = tokio::join!(feed, child.wait_with_output()).1?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "kubectl {}: {}", args.join(" "), complaint.trim_end());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Starts a kubectl that keeps running, such as `port-forward` or `get --watch`.
    pub fn spawn_kubectl(&self, args: &[&str]) -> Result<Process> {
        Process::spawn(&mut self.kubectl_command(args), self.files.join(format!("{:08x}.log", fastrand::u32(..))))
    }

    fn kubectl_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.kubectl);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.files.join("cache")).args(args);
        command
    }

    async fn create_namespace(&self, level: &str) -> Result<String> {
        use k8s_openapi::api::core::v1::Namespace;
        let name = format!("test-{:08x}", fastrand::u32(..));
        let metadata = json!({"name": name, "labels": {"pod-security.kubernetes.io/enforce": level}});
        let namespace: Namespace = serde_json::from_value(json!({"metadata": metadata}))?;
        kube::Api::all(self.client().await?).create(&kube::api::PostParams::default(), &namespace).await?;
        Ok(name)
    }

    /// Creates a namespace with a fresh name.
    pub async fn namespace(&self) -> Result<String> {
        self.create_namespace("privileged").await
    }

    /// Creates a namespace with a fresh name that admits only pods of the `restricted` Pod Security level.
    pub async fn restricted_namespace(&self) -> Result<String> {
        self.create_namespace("restricted").await
    }

    /// A kubeconfig that acts as an existing ServiceAccount, under its RBAC, and defaults to its namespace.
    pub async fn kubeconfig_for(&self, namespace: &str, service_account: &str) -> Result<PathBuf> {
        let token = self.kubectl(&["create", "token", "-n", namespace, service_account, "--duration=8760h"]).await?;
        let admin = Kubeconfig::read_from(&self.kubeconfig)?;
        let context = admin.contexts.iter().find(|context| Some(&context.name) == admin.current_context.as_ref());
        let cluster = context.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": admin.clusters,
            "users": [{"name": "account", "user": {"token": token.trim()}}],
            "contexts": [{"name": "account", "context": {"cluster": cluster, "user": "account", "namespace": namespace}}],
            "current-context": "account",
        });
        let path = self.files.join(format!("{service_account}-{:08x}.kubeconfig", fastrand::u32(..)));
        std::fs::write(&path, config.to_string())?;
        Ok(path)
    }
}
