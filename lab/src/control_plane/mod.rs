//! A real etcd and kube-apiserver, run as any user.

mod audit;
mod pki;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::Result;
pub use audit::Write;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::Api;
use tokio::sync::OnceCell;

use crate::{Access, Process, Scratch, free_port, repo_path, tools};

const SERVICE_RANGE: &str = "10.96.0.0/16";
const API_SERVICE_IP: &str = "10.96.0.1";
/// What turns Deployments into pods and cleans up after a delete.
const WORKLOAD_CONTROLLERS: &str = "garbagecollector,namespace,deployment,replicaset,serviceaccount,pvc-protection";

/// A control plane with RBAC on and the repository's `crds/` installed. It has no nodes.
///
/// It dereferences to [`Access`], for `client`, `kubeconfig`, `kubectl`, `apply` and `namespace`.
#[derive(Debug)]
pub struct ControlPlane {
    access: Access,
    controller_manager: Option<Process>,
    api_server: Mutex<Arc<Process>>,
    api_server_flags: String,
    _etcd: Process,
    folder: Scratch,
}

impl ControlPlane {
    /// The test binary's one instance of [`Self::start`]. Keep to a namespace of your own.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<ControlPlane> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await
    }

    /// The test binary's one instance of [`Self::start_with_controllers`].
    pub async fn shared_with_controllers() -> Result<&'static Self> {
        static SHARED: OnceCell<ControlPlane> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start_with_controllers).await
    }

    /// Starts etcd and the API server on loopback. Nothing acts on the objects: Deployments get no pods, and neither
    /// owned objects nor namespaces are cleaned up.
    pub async fn start() -> Result<Self> {
        Self::start_on(Ipv4Addr::LOCALHOST, None).await
    }

    /// Also starts kube-controller-manager, for Deployments, ServiceAccounts, namespaces and garbage collection.
    pub async fn start_with_controllers() -> Result<Self> {
        Self::start_on(Ipv4Addr::LOCALHOST, Some(WORKLOAD_CONTROLLERS)).await
    }

    pub(crate) async fn start_on(address: Ipv4Addr, controllers: Option<&str>) -> Result<Self> {
        let folder = Scratch::new("control-plane")?;
        let port = free_port();
        let access = Access::new(pki::issue(&folder, address, port)?)?;
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let etcd = daemon(&folder, "etcd", &etcd_flags(&etcd_url))?;
        std::fs::write(folder.join("audit.yaml"), audit::POLICY)?;
        let api_server_flags = api_server_flags(address, port, &etcd_url, controllers.is_some());
        let api_server = Mutex::new(daemon(&folder, "kube-apiserver", &api_server_flags)?.into());
        let mut plane = Self { access, controller_manager: None, api_server, api_server_flags, _etcd: etcd, folder };
        plane.until_serving().await?;
        // Before the garbage collector starts, which looks for new kinds only every 30 s.
        plane.install_crds().await?;
        if let Some(controllers) = controllers {
            plane.start_controller_manager(controllers).await?;
        }
        Ok(plane)
    }

    /// The API server's process: `Signal::STOP` and `Signal::CONT` make an outage.
    pub fn api_server(&self) -> Arc<Process> {
        crate::locked(&self.api_server).clone()
    }

    /// Kills the API server, starts another on the same address and etcd, and waits until that serves.
    pub async fn restart_api_server(&self) -> Result<()> {
        let old = self.api_server();
        old.signal(crate::Signal::KILL);
        old.wait().await?;
        *crate::locked(&self.api_server) = daemon(&self.folder, "kube-apiserver", &self.api_server_flags)?.into();
        self.until_serving().await
    }

    /// Every write so far, oldest first, but for the API server's own.
    pub fn writes(&self) -> Result<Vec<Write>> {
        audit::read(&self.folder.join("audit.log"))
    }

    /// The number of writes so far in one namespace, by resource (`configmaps`, `trainedmodels/status`).
    pub fn write_counts(&self, namespace: &str) -> Result<BTreeMap<String, usize>> {
        let mut counts = BTreeMap::new();
        for write in self.writes()?.into_iter().filter(|write| write.namespace == namespace) {
            *counts.entry(write.resource).or_default() += 1;
        }
        Ok(counts)
    }

    pub(crate) fn ca_file(&self) -> std::path::PathBuf {
        self.folder.join("ca.crt")
    }

    async fn until_serving(&self) -> Result<()> {
        let client = self.client().await?;
        let serves = async || {
            client.request_text(axum::http::Request::get("/readyz").body(Vec::new())?).await?;
            Api::<Namespace>::all(client.clone()).get("default").await?;
            Ok(())
        };
        self.api_server().wait_until("the API server is ready", serves).await
    }

    async fn install_crds(&self) -> Result<()> {
        self.kubectl(&["create", "-k", &repo_path("crds").to_string_lossy()]).await?;
        // kubectl fails at once on a definition that has no conditions yet.
        let established = async || self.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
        self.api_server().wait_until("the CRDs are established", established).await.map(drop)
    }

    async fn start_controller_manager(&mut self, controllers: &str) -> Result<()> {
        let flags = format!(
            "--kubeconfig=kubeconfig --controllers={controllers} --leader-elect=false --secure-port=0
             --root-ca-file=ca.crt --flex-volume-plugin-dir=flex --pvclaimbinder-sync-period=1s
             --kube-api-qps=500 --kube-api-burst=1000"
        );
        let manager = daemon(&self.folder, "kube-controller-manager", &flags)?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client().await?, "default");
        manager.wait_until("the controllers run", async || Ok(accounts.get("default").await?)).await?;
        self.controller_manager = Some(manager);
        Ok(())
    }
}

impl Deref for ControlPlane {
    type Target = Access;

    fn deref(&self) -> &Access {
        &self.access
    }
}

/// Starts a program of the base environment. Paths among its flags are relative to `folder`.
pub(crate) fn daemon(folder: &Path, name: &str, flags: &str) -> Result<Process> {
    let mut command = Command::new(tools::program(name)?);
    command.env_clear().current_dir(folder).args(flags.split_whitespace());
    Process::spawn(&mut command, folder.join(format!("{name}.log")))
}

fn etcd_flags(url: &str) -> String {
    format!(
        "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={url} --advertise-client-urls={url}
         --listen-peer-urls=http://127.0.0.1:{} --experimental-watch-progress-notify-interval=1s",
        free_port()
    )
}

fn api_server_flags(address: Ipv4Addr, port: u16, etcd_url: &str, has_controllers: bool) -> String {
    // Loopback is no valid endpoint for the `kubernetes` Service.
    let endpoints = if address.is_loopback() { "none" } else { "lease" };
    // These wait for a controller: to make a namespace's default account, and to release a deleted claim.
    let skipped = if has_controllers { "" } else { "ServiceAccount,StorageObjectInUseProtection" };
    format!(
        "--etcd-servers={etcd_url} --bind-address={address} --advertise-address={address} --secure-port={port}
         --endpoint-reconciler-type={endpoints} --service-cluster-ip-range={SERVICE_RANGE}
         --disable-admission-plugins={skipped} --authorization-mode=RBAC --client-ca-file=ca.crt
         --tls-cert-file=admin.crt --tls-private-key-file=admin.key
         --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key
         --kubelet-preferred-address-types=InternalIP --service-account-issuer=https://kubernetes.default.svc
         --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
         --audit-policy-file=audit.yaml --audit-log-path=audit.log --audit-log-maxsize=10000"
    )
}
