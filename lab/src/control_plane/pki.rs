//! The control plane's certificates.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::process::run;
use crate::tools;

/// Writes `ca.crt`, `accounts.key` for signing tokens, and `admin.crt` with `admin.key`, which is both the server's
/// certificate and the administrator's. Returns the administrator's kubeconfig.
pub(super) fn issue(folder: &Path, address: Ipv4Addr, port: u16) -> Result<PathBuf> {
    let program = tools::debian("openssl", "openssl")?;
    let openssl = |args: &str| run(Command::new(&program).current_dir(folder).args(args.split_whitespace()));
    for key in ["ca", "admin", "accounts"] {
        openssl(&format!("ecparam -genkey -noout -name prime256v1 -out {key}.key"))?;
    }
    openssl("req -x509 -days 365 -key ca.key -subj /CN=lab -out ca.crt")?;
    openssl("req -new -key admin.key -subj /O=system:masters/CN=admin -out admin.csr")?;
    let names = format!("IP:{address},IP:{},DNS:kubernetes.default.svc", super::API_SERVICE_IP);
    fs::write(folder.join("admin.ext"), format!("subjectAltName={names}\nextendedKeyUsage=serverAuth,clientAuth\n"))?;
    openssl(
        "x509 -req -days 365 -in admin.csr -extfile admin.ext -CA ca.crt -CAkey ca.key -set_serial 1 -out admin.crt",
    )?;

    let cluster =
        json!({"server": format!("https://{address}:{port}"), "certificate-authority": folder.join("ca.crt")});
    let user = json!({"client-certificate": folder.join("admin.crt"), "client-key": folder.join("admin.key")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    });
    let path = folder.join("kubeconfig");
    fs::write(&path, config.to_string())?;
    Ok(path)
}
