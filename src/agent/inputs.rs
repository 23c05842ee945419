//! What the state is told from outside: the shard's list, whether Ollama is there, and what an earlier agent left.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{io::AsyncReadExt, net::TcpStream, sync::SetOnce, time::timeout};

use super::{
    driver::Shared,
    host::{Host, process},
    state::Stage,
};
use crate::{api::Entry, runtime::watch::Change};

/// A pod's start waits on this, and a refused connection on loopback costs microseconds.
const KNOCK_EVERY: Duration = Duration::from_millis(20);
/// Ollama accepts connections while it still looks for GPUs.
const START_PATIENCE: Duration = Duration::from_secs(10);

/// Sets `listed` when the first list has been taken in.
pub async fn follow_list(
    changes: impl Stream<Item = Change<ConfigMap>>,
    shared: &Shared,
    host: &Host,
    listed: &SetOnce<()>,
) {
    let mut changes = pin!(changes);
    while let Some(change) = changes.next().await {
        let Change::Put(config_map) = change else { continue };
        match Entry::list_in(&config_map) {
            Ok(entries) => {
                shared.change(|state| state.set_list(&entries, Instant::now()));
                let _ = listed.set(());
                if let Err(error) = host.folder.save_list(&entries) {
                    tracing::warn!(%error, "cannot save the list");
                }
            }
            Err(error) => tracing::warn!(%error, "keeping the last good list"),
        }
    }
}

/// Holds an idle connection to Ollama, whose end tells of a crash at once and at no cost.
pub async fn follow_ollama(address: SocketAddr, shared: &Shared, host: &Host) {
    let mut known = shared.view.borrow().ollama.clone();
    loop {
        let (line, version) = reach(address, host).await.unzip();
        if version != known {
            tracing::info!(version, up = version.is_some(), "Ollama");
            known.clone_from(&version);
            shared.change(|state| state.set_ollama(version));
        }
        if let Some(mut line) = line {
            let _ = line.read(&mut [0]).await;
        }
        tokio::time::sleep(KNOCK_EVERY).await;
    }
}

async fn reach(address: SocketAddr, host: &Host) -> Option<(TcpStream, String)> {
    let line = TcpStream::connect(address).await.ok()?;
    Some((line, timeout(START_PATIENCE, host.ollama.version()).await.ok()?.ok()?))
}

/// Takes up where an agent that was killed left off, so that its models keep answering with no reload and no need of
/// the API server, and clears away what its last list does not name.
pub async fn recover(address: SocketAddr, shared: &Shared, host: &Host) {
    let version = reach(address, host).await.map(|(_, version)| version);
    let entries = host.folder.saved_list().unwrap_or_default();
    let revisions: HashMap<_, _> = entries.iter().flat_map(|entry| &entry.revision).map(|it| (it.id, it)).collect();
    let installed = revisions.values().filter(|revision| host.folder.installed(revision.id));
    let named: HashSet<_> = installed.map(|revision| revision.runner).collect();

    for stray in host.folder.revisions().into_iter().filter(|id| !revisions.contains_key(id)) {
        if let Some(runner) = host.folder.runner_of(stray).filter(|runner| !named.contains(runner)) {
            host.stop(runner, Some(stray), true).await;
        }
        host.discard(stray, &[]).await;
    }
    host.folder.keep_only(revisions.values().flat_map(|revision| revision.content.blobs()));
    let (kept, strays): (Vec<_>, Vec<_>) =
        host.runners().partition(|&(runner, process)| named.contains(&runner) && process::is_served(process));
    for (_, stray) in strays {
        process::kill(stray);
    }

    let running = HashMap::<_, _>::from_iter(kept);
    let mut state = shared.state.lock();
    state.set_ollama(version);
    state.set_list(&entries, Instant::now());
    for revision in revisions.values().filter(|revision| revision.content.blobs().all(|blob| host.folder.has(blob))) {
        let reached = if host.folder.installed(revision.id) { Stage::Installed } else { Stage::Fetched };
        state.adopt(revision.id, reached, running.get(&revision.runner).copied());
    }
}
