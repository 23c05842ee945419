//! Services, as loopback TCP forwarders.

use std::collections::hash_map::Entry;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use tokio::net::{TcpListener, TcpStream};

use super::{Node, locked, translate};

/// One port of a Service.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub namespace: String,
    pub name: String,
    pub port: u16,
}

/// The URL of the address's forwarder, which starts on first use.
pub(super) fn url(node: &Arc<Node>, address: Address) -> Result<String> {
    let port = match locked(&node.forwarders).entry(address) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(new) => {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, crate::free_port()))?;
            listener.set_nonblocking(true)?;
            let port = listener.local_addr()?.port();
            node.runtime.spawn(forward(node.clone(), new.key().clone(), listener));
            *new.insert(port)
        }
    };
    Ok(format!("http://127.0.0.1:{port}"))
}

async fn forward(node: Arc<Node>, address: Address, listener: std::net::TcpListener) -> std::io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (mut client, _) = listener.accept().await?;
        let Some(port) = pick_endpoint(&node, &address) else { continue };
        tokio::spawn(async move {
            let mut pod = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            client.set_nodelay(true)?;
            pod.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut pod).await
        });
    }
}

/// The loopback port of a ready pod, chosen at random as kube-proxy does.
fn pick_endpoint(node: &Node, address: &Address) -> Option<u16> {
    let service = node.services.get(&ObjectRef::new(&address.name).within(&address.namespace))?;
    let spec = service.spec.as_ref()?;
    let selector = spec.selector.as_ref()?;
    let target = spec.ports.as_ref()?.iter().find(|port| port.port == i32::from(address.port))?.target_port.as_ref()?;
    let selected = |pod: &Pod| {
        pod.namespace() == service.namespace()
            && pod.metadata.deletion_timestamp.is_none()
            && selector.iter().all(|(key, value)| pod.labels().get(key) == Some(value))
    };
    let endpoint = |pod: &Arc<Pod>| {
        let running = node.running(&address.namespace, &pod.name_any()).filter(|running| running.ready)?;
        running.ports.local(translate::port_number(pod.spec.as_ref()?, target)?)
    };
    let endpoints: Vec<u16> = node.pods.state().iter().filter(|pod| selected(pod)).filter_map(endpoint).collect();
    fastrand::choice(endpoints)
}
