//! Paths of the programs that tests need, installed on first use. These functions block while they install.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::process::run;

const BASE_PACKAGES: &[&str] = &[
    "kubernetes-server=1.34",
    "kubernetes-node=1.34",
    "kubernetes-client=1.34",
    "etcd=3.4",
    "ollama=0.24.0=cpu*",
    "coredns",
];

/// Written last into an installed folder; one without it was interrupted.
const INSTALLED: &str = ".installed";

/// Where everything is installed: `$LAB_CACHE`, else `~/.cache/modelshard`.
pub fn cache() -> PathBuf {
    let default = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache/modelshard");
    env::var_os("LAB_CACHE").map_or_else(default, PathBuf::from)
}

/// A program of the base environment: `etcd`, `kube-apiserver`, `kubectl`, `kubelet`, `ollama`, `coredns`...
pub fn program(name: &str) -> Result<PathBuf> {
    executable(&installed("env", |prefix| create_conda_env(prefix, BASE_PACKAGES))?, name)
}

/// A program of one more conda-forge package, as in `conda("kubernetes-helm", "helm")`.
pub fn conda(package: &str, program: &str) -> Result<PathBuf> {
    executable(&installed(&folder_for("conda", &[package]), |prefix| create_conda_env(prefix, &[package]))?, program)
}

/// A program of a Python environment that holds these PyPI packages, as in `venv(&["openai"], "python")`.
pub fn venv(packages: &[&str], program: &str) -> Result<PathBuf> {
    let prefix = installed(&folder_for("venv", packages), |prefix| {
        run(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
        run(Command::new(prefix.join("bin/pip")).args(["install", "--quiet"]).args(packages)).map(drop)
    })?;
    executable(&prefix, program)
}

/// A program of the system, by name or absolute path, as in `debian("nginx", "nginx")`. If it is lacking, its Debian
/// package is installed, which takes root or `sudo` without a password.
pub fn debian(package: &str, program: &str) -> Result<PathBuf> {
    if let Some(path) = on_path(program) {
        return Ok(path);
    }
    let _turn = lock("apt")?;
    if on_path(program).is_none() {
        eprintln!("lab: installing the Debian package {package}");
        apt(&["update"])
            .and_then(|()| apt(&["install", "--yes", "--no-install-recommends", package]))
            .with_context(|| format!("{program} is lacking: install the package {package}"))?;
    }
    on_path(program).with_context(|| format!("the package {package} has no program {program}"))
}

/// The cache's folder `name`, filled by `install` unless that was done before. Other processes wait meanwhile.
pub(crate) fn installed(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache().join(name);
    let _turn = lock(name)?;
    if !folder.join(INSTALLED).exists() {
        eprintln!("lab: installing {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        install(&folder).with_context(|| format!("cannot install {}", folder.display()))?;
        fs::write(folder.join(INSTALLED), "")?;
    }
    Ok(folder)
}

fn lock(name: &str) -> Result<File> {
    let locks = cache().join("locks");
    fs::create_dir_all(&locks).with_context(|| format!("cannot create {}: set LAB_CACHE", locks.display()))?;
    let file = File::create(locks.join(name))?;
    file.lock()?;
    Ok(file)
}

fn folder_for(kind: &str, packages: &[&str]) -> String {
    format!("{kind}-{}", hex::encode(&Sha256::digest(packages.join(" "))[..6]))
}

fn executable(prefix: &Path, name: &str) -> Result<PathBuf> {
    let path = prefix.join("bin").join(name);
    ensure!(path.exists(), "{} has no program {name}", prefix.display());
    Ok(path)
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let daemons = ["/usr/sbin", "/sbin"].map(PathBuf::from);
    env::split_paths(&path).chain(daemons).map(|folder| folder.join(program)).find(|path| path.is_file())
}

fn create_conda_env(prefix: &Path, packages: &[&str]) -> Result<()> {
    let mut command;
    if let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) {
        command = Command::new(conda);
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    } else {
        command = Command::new(venv(&["py-rattler"], "python")?);
        command.args(["-c", include_str!("../scripts/conda_create.py")]);
    }
    run(command.arg(prefix).args(packages)).map(drop)
}

fn apt(args: &[&str]) -> Result<()> {
    let sudo: &[&str] = if rustix::process::geteuid().is_root() { &[] } else { &["sudo", "--non-interactive"] };
    let apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"];
    run(Command::new("env").args(sudo).args(apt).args(args)).map(drop)
}
