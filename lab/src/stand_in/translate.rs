//! From what a container's variables mean in a cluster to what they must be on this machine.
//!
//! | In the pod | Here |
//! |---|---|
//! | `0.0.0.0:8080`, `127.0.0.1:11434` | `127.0.0.1:<a free port>`, the same throughout the pod |
//! | `http://<name>.<namespace>.svc:<port>` | the Service's forwarder |
//! | an absolute path | the same place in the volume's folder, or else in the container's own |

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Container, EnvVar, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::services::Address;
use crate::free_port;

pub(super) const POD_IP: &str = "127.0.0.1";

/// The sidecars, then the main containers.
pub(super) fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

/// The number of a port that a probe or a Service gives by name or number.
pub(super) fn port_number(spec: &PodSpec, port: &IntOrString) -> Option<u16> {
    let mut declared = containers(spec).flat_map(|container| container.ports.iter().flatten());
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => declared.find(|port| port.name.as_ref() == Some(name))?.container_port,
    };
    number.try_into().ok()
}

/// The loopback port for each port on which a pod listens.
#[derive(Clone, Debug)]
pub(super) struct Ports(HashMap<u16, u16>);

impl Ports {
    pub(super) fn allot(spec: &PodSpec) -> Self {
        let variables = containers(spec).flat_map(|container| container.env.iter().flatten());
        let mut ports = HashMap::new();
        for port in variables.filter_map(|variable| listen_port(variable.value.as_ref()?)) {
            ports.entry(port).or_insert_with(free_port);
        }
        Self(ports)
    }

    pub(super) fn local(&self, port: u16) -> Option<u16> {
        self.0.get(&port).copied()
    }
}

fn listen_port(value: &str) -> Option<u16> {
    let address: SocketAddr = value.parse().ok()?;
    (address.ip().is_unspecified() || address.ip().is_loopback()).then_some(address.port())
}

/// A container's view of the file system.
#[derive(Debug)]
pub(super) struct Mounts {
    /// Stands for `/`.
    pub root: PathBuf,
    /// Each mount path and the folder behind it, outermost first.
    pub volumes: Vec<(PathBuf, PathBuf)>,
}

impl Mounts {
    pub(super) fn local(&self, path: &Path) -> PathBuf {
        let mut innermost_first = self.volumes.iter().rev();
        let mounted = innermost_first.find_map(|(at, folder)| Some((folder, path.strip_prefix(at).ok()?)));
        let (folder, rest) = mounted.unwrap_or((&self.root, path.strip_prefix("/").unwrap_or(path)));
        folder.iter().chain(rest).collect()
    }
}

/// The value that `variable` has in the local process.
pub(super) fn value(
    variable: &EnvVar,
    pod: &Pod,
    ports: &Ports,
    mounts: &Mounts,
    service_url: impl FnOnce(Address) -> Result<String>,
) -> Result<String> {
    if let Some(source) = &variable.value_from {
        return Ok(match source.field_ref.as_ref().map(|field| field.field_path.as_str()) {
            Some("metadata.name") => pod.name_any(),
            Some("metadata.namespace") => pod.namespace().unwrap_or_default(),
            Some("metadata.uid") => pod.uid().unwrap_or_default(),
            Some("status.podIP") => POD_IP.into(),
            _ => bail!("the stand-in cannot fill in the variable {}", variable.name),
        });
    }
    let value = variable.value.as_deref().unwrap_or_default();
    Ok(if let Some(port) = listen_port(value).and_then(|port| ports.local(port)) {
        format!("{POD_IP}:{port}")
    } else if let Some((address, path)) = service_address(value) {
        service_url(address)? + path
    } else if value.starts_with('/') && variable.name != "PATH" {
        mounts.local(Path::new(value)).display().to_string()
    } else {
        // The kubelet reads `$$` as an escaped `$`.
        value.replace("$$", "$")
    })
}

fn service_address(url: &str) -> Option<(Address, &str)> {
    let rest = url.strip_prefix("http://")?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = authority.split_once(".svc:")?;
    let (name, namespace) = host.split_once('.')?;
    Some((Address { namespace: namespace.into(), name: name.into(), port: port.parse().ok()? }, path))
}
