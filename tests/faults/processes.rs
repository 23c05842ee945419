//! The processes of the cluster's pods, seen from the machine.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use rustix::process::{Pid, Signal, kill_process};

use crate::site::Site;

pub const ROLES: [&str; 4] = ["controller", "store", "agent", "gateway"];

/// The processes in this pod's cgroup whose first argument is `role`: one of [`ROLES`], "serve" or "runner".
pub fn of(pod: &Pod, role: &str) -> Vec<i32> {
    let cgroup = format!("/pod{}/", pod.uid().unwrap_or_default());
    let is_it = |pid: &i32| {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        read("cmdline").split('\0').nth(1) == Some(role) && read("cgroup").contains(&cgroup)
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids: Vec<_> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_it).collect();
    pids.sort_unstable();
    pids
}

pub fn kill(pid: i32) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid).context("no such process")?, Signal::KILL)?)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub mebibytes: usize,
    pub threads: usize,
    pub files: usize,
}

impl Usage {
    /// Memory is what the process has allocated, without its program's pages.
    fn of(pid: i32) -> Option<Self> {
        let count = |folder| Some(fs::read_dir(format!("/proc/{pid}/{folder}")).ok()?.count());
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kibibytes: usize = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(Self { mebibytes: kibibytes / 1024, threads: count("task")?, files: count("fd")? })
    }

    /// Files and threads come and go with requests.
    pub fn is_level_with(self, earlier: Self, mebibytes: usize) -> bool {
        self.mebibytes <= earlier.mebibytes + mebibytes
            && self.threads <= earlier.threads + 8
            && self.files <= earlier.files + 24
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            mebibytes: self.mebibytes.max(other.mebibytes),
            threads: self.threads.max(other.threads),
            files: self.files.max(other.files),
        }
    }
}

/// Each process of our roles, by its role and id.
pub type Usages = BTreeMap<(&'static str, i32), Usage>;

pub async fn usages(site: &Site) -> Result<Usages> {
    let pods = Api::<Pod>::all(site.cluster.client().await?).list(&ListParams::default()).await?;
    let all =
        ROLES.into_iter().flat_map(|role| pods.iter().flat_map(move |pod| of(pod, role)).map(move |pid| (role, pid)));
    let usages: Usages = all.filter_map(|key| Some((key, Usage::of(key.1)?))).collect();
    ensure!(ROLES.iter().all(|role| usages.keys().any(|(found, _)| found == role)), "only these run: {usages:?}");
    Ok(usages)
}
