//! The cluster's network namespace. It has no link to the machine's, and so no way out.

use std::fs::{self, File};
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::process::run;
use crate::{Process, tools};

/// The address of the control plane, of DNS and of whatever a test serves.
pub(super) const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 245, 0, 1);

#[derive(Debug)]
pub(super) struct Network(File);

/// While this lives, the thread that got it is in the cluster's network: so are the sockets that it opens, and the
/// threads and processes that it starts.
#[derive(Debug)]
#[must_use = "the thread leaves the cluster's network when this is dropped"]
pub struct Inside {
    outside: Option<File>,
    _same_thread: PhantomData<*const ()>,
}

impl Network {
    pub(super) async fn create(folder: &Path) -> Result<Self> {
        let ip = tools::debian("iproute2", "ip")?;
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "sh", "-c", "echo made; exec sleep infinity"]);
        let maker = Process::spawn(&mut unshare, folder.join("network.log"))?;
        let made = async || {
            ensure!(maker.log().contains("made"));
            Ok(File::open(format!("/proc/{}/ns/net", maker.pid()))?)
        };
        let network = Self(maker.wait_until("the network namespace exists", made).await?);
        let _inside = network.enter()?;
        run(Command::new(&ip).args(["link", "set", "lo", "up"]))?;
        run(Command::new(&ip).args(["address", "add", &HOST_ADDRESS.to_string(), "dev", "lo"]))?;
        // Nodes reach each other through this namespace. The setting is its own.
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        Ok(network)
    }

    pub(super) fn enter(&self) -> Result<Inside> {
        let one_thread = Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
        ensure!(one_thread, "only one thread enters the cluster's network: use a current_thread runtime");
        let outside = File::open("/proc/thread-self/ns/net")?;
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(Inside { outside: Some(outside), _same_thread: PhantomData })
    }
}

impl Inside {
    /// For an existing cluster, whose network is not ours to enter.
    pub(super) fn stay() -> Self {
        Self { outside: None, _same_thread: PhantomData }
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        if let Some(outside) = &self.outside {
            let _ = move_into_link_name_space(outside.as_fd(), Some(LinkNameSpaceType::Network));
        }
    }
}
