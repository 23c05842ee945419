//! A node: `scripts/node.sh` in cgroups that go when it does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::network::HOST_ADDRESS;
use crate::process::Cleanup;
use crate::{ControlPlane, Process, repo_path, tools};

/// Each program that the script needs, after its Debian package.
const PACKAGES: [(&str, &str); 4] = [
    ("containerd", "containerd"),
    ("runc", "runc"),
    ("containernetworking-plugins", "/usr/lib/cni/ptp"),
    ("iptables", "iptables"),
];

/// A cgroup can be removed only once the kernel has ended its processes.
const REMOVE_CGROUPS: &str = r#"
for cgroup; do
  for _ in $(seq 300); do [ -d "$cgroup" ] || break; find "$cgroup" -depth -type d -delete || sleep 0.1; done
done"#;

#[derive(Debug)]
pub(super) struct Node {
    name: String,
    process: Process,
    _cgroups: Cleanup,
}

pub(super) fn install_packages() -> Result<()> {
    PACKAGES.iter().try_for_each(|(package, program)| tools::debian(package, program).map(drop))
}

impl Node {
    /// The calling thread must be inside the cluster's network.
    pub(super) fn start(number: usize, plane: &ControlPlane, cluster_folder: &Path, images: &Path) -> Result<Self> {
        let name = format!("node{number}");
        let folder = cluster_folder.join(&name);
        fs::create_dir(&folder)?;
        let cgroups = cgroup_paths(&format!("lab-{name}-{:08x}", fastrand::u32(..)))?;
        let cleanup = Cleanup::new(REMOVE_CGROUPS, &cgroups.iter().map(|path| path.as_os_str()).collect::<Vec<_>>())?;
        cgroups.iter().try_for_each(|path| create_cgroup(path))?;

        let programs = tools::program("kubelet")?.with_file_name("");
        let mut script = Command::new("bash");
        script.arg(repo_path("lab/scripts/node.sh")).args(&cgroups).env_clear();
        script.env("PATH", format!("{}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", programs.display()));
        script.env("NUMBER", number.to_string()).env("HOST_ADDRESS", HOST_ADDRESS.to_string());
        script.env("FOLDER", &folder).env("IMAGES", images);
        script.env("KUBECONFIG", plane.kubeconfig()).env("CA_FILE", plane.ca_file());
        Ok(Self { name, process: Process::spawn(&mut script, folder.join("kubelet.log"))?, _cgroups: cleanup })
    }

    pub(super) async fn until_ready(&self, plane: &ControlPlane) -> Result<()> {
        let nodes = kube::Api::<k8s_openapi::api::core::v1::Node>::all(plane.client().await?);
        // A node is born with a taint, which goes when it is ready.
        let untainted = async || {
            let taints = nodes.get(&self.name).await?.spec.and_then(|spec| spec.taints).unwrap_or_default();
            anyhow::ensure!(taints.is_empty(), "it has the taints {taints:?}");
            Ok(())
        };
        self.process.wait_until("the node is ready", untainted).await
    }
}

/// With cgroup v1, a child of each of our own cgroups, so that our limits bind the node too. With v2, where a cgroup
/// that has processes can hand down no controller, a child of the root.
fn cgroup_paths(name: &str) -> Result<Vec<PathBuf>> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let child = |line: &str| {
        let (controller, path) =
            line.split_once(':')?.1.split_once(':').filter(|(controller, _)| !controller.is_empty())?;
        Some(Path::new(&format!("/sys/fs/cgroup/{}{path}", controller.trim_start_matches("name="))).join(name))
    };
    let v1: Vec<_> = own.lines().filter_map(child).collect();
    Ok(if v1.is_empty() { vec![Path::new("/sys/fs/cgroup").join(name)] } else { v1 })
}

fn create_cgroup(path: &Path) -> Result<()> {
    fs::create_dir(path).with_context(|| format!("cannot create the cgroup {}", path.display()))?;
    // A new v1 cpuset is empty, and takes no process.
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if let Ok(inherited) = fs::read(path.with_file_name(file)) {
            fs::write(path.join(file), inherited)?;
        }
    }
    Ok(())
}

/// Why this machine cannot host a kubelet, if it cannot.
pub(super) fn obstacle() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("it takes root".into());
    }
    let namespaces = crate::process::run(Command::new("unshare").args(["--net", "--mount", "--cgroup", "true"]));
    let cgroups = || {
        let mut paths = cgroup_paths(&format!("lab-probe-{:08x}", fastrand::u32(..)))?.into_iter();
        paths
            .try_for_each(|path| fs::create_dir(&path).and_then(|()| fs::remove_dir(&path)))
            .context("no cgroup can be made")
    };
    namespaces.and_then(|_| cgroups()).err().map(|error| format!("{error:#}"))
}
