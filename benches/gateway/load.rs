//! Load, and what it costs.

use std::{fs, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use lab::Scratch;
use serde::Deserialize;
use serde_json::json;
use tokio::{process::Command, time::timeout};

use crate::{
    backend::{CHAT, IN_STEP, STEP},
    contenders::Proxy,
};

/// Prose has quotes and line breaks, which JSON escapes and a scanner has to stop for.
const PROSE: &str = "The customer wrote that the \"annual plan\" was billed twice, and asks us to look into it.\n";
const STEPS: usize = 20;
/// A chunk that has not come by then is being held for the next, which is not sent until it comes.
const HELD_BACK: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Load {
    pub body: PathBuf,
    pub models: usize,
    pub connections: usize,
    pub seconds: u32,
}

/// Times are in microseconds.
#[derive(Deserialize)]
pub struct Summary {
    requests: u64,
    failed: u64,
    pub p50: f64,
    pub p99: f64,
}

impl Load {
    /// Chats of about `bytes` each.
    pub fn new(scratch: &Scratch, bytes: usize, stream: bool) -> Result<Self> {
        let messages = json!([{"role": "user", "content": PROSE.repeat(bytes / json!(PROSE).to_string().len())}]);
        let body = scratch.join(format!("{bytes}-{stream}.json"));
        fs::write(&body, json!({"messages": messages, "model": "MODEL", "stream": stream}).to_string())?;
        Ok(Self { body, models: crate::FEW, connections: 32, seconds: 2 })
    }

    pub async fn run(&self, address: SocketAddr) -> Result<Summary> {
        let mut wrk = Command::new(lab::tools::debian("wrk", "wrk")?);
        wrk.args(["-t1", "--timeout=60s", &format!("-c{}", self.connections), &format!("-d{}s", self.seconds), "-s"]);
        wrk.arg(lab::repo_path("benches/gateway/requests.lua")).arg(format!("http://{address}{CHAT}"));
        wrk.arg(&self.body).arg(self.models.to_string()).arg(&*crate::contenders::KEY);
        let output = String::from_utf8(wrk.output().await?.stdout)?;
        let summary: Summary = serde_json::from_str(output.lines().last().context("wrk printed nothing")?)?;
        ensure!(summary.requests > 0 && summary.failed == 0, "requests failed:\n{output}");
        Ok(summary)
    }

    pub async fn per_cpu_second(&self, proxy: &Proxy) -> Result<f64> {
        let before = proxy.process.cpu_time()?;
        let requests = self.run(proxy.address).await?.requests;
        Ok(requests as f64 / proxy.process.cpu_time()?.saturating_sub(before).as_secs_f64())
    }
}

/// The proxy's resident MiB with this many streams open. Fails if it holds a chunk back.
pub async fn memory_with_streams(proxy: &Proxy, count: usize) -> Result<f64> {
    let (http, body) = (lab::http(), json!({"model": "m0", "prompt": PROSE.repeat(10), "stream": true}));
    let open = |_| http.post(format!("http://{}{IN_STEP}", proxy.address)).json(&body).send();
    let mut streams = try_join_all((0..count).map(open)).await?;
    for _ in 0..STEPS {
        for stream in &mut streams {
            let chunk = timeout(HELD_BACK, stream.chunk()).await.context("a chunk was held back")??;
            ensure!(chunk.is_some_and(|chunk| chunk.starts_with(b"data: {\"choices") && chunk.ends_with(b"\n\n")));
        }
        STEP.send_replace(());
    }
    resident_mebibytes(proxy)
}

pub fn resident_mebibytes(proxy: &Proxy) -> Result<f64> {
    Ok(proxy.process.resident_bytes()? as f64 / f64::from(1 << 20))
}
