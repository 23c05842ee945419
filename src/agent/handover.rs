//! Make before break between the pods of a shard: when a new one is ready, and when an old one may go.

use std::{collections::HashSet, pin::pin};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::sync::watch;

use super::state::View;
use crate::{
    api::{CopyReport, Id, ModelShard, Report},
    runtime::watch::{Change, version},
};

/// The ModelShard, as last seen.
#[derive(Default)]
pub enum Shard {
    #[default]
    Unknown,
    Gone,
    Seen(Box<ModelShard>),
}

impl Shard {
    pub async fn follow(changes: impl Stream<Item = Change<ModelShard>>, shard: &watch::Sender<Self>) {
        let mut changes = pin!(changes);
        while let Some(change) = changes.next().await {
            let unknown = matches!(*shard.borrow(), Self::Unknown);
            shard.send_replace(match change {
                Change::Put(seen) => Self::Seen(Box::new(seen)),
                Change::Synced if !unknown => continue,
                Change::Synced | Change::Gone(_) => Self::Gone,
            });
        }
    }

    /// Whether the report that this pod wrote in the version `written` has since been removed. The watch may still be behind it.
    pub fn lacks(&self, pod: &str, written: u64) -> bool {
        matches!(self, Self::Seen(shard) if version(&**shard) > written && shard.reports().all(|(uid, _)| uid != pod))
    }

    /// Whether a new pod has loaded each pinned model that a sibling serves, and has tried the rest.
    pub fn is_ready(&self, pod: &str, view: &View) -> bool {
        let Self::Seen(shard) = self else { return false };
        let mine: HashSet<_> = served(&view.copies).map(|(_, revision)| revision).collect();
        let mut theirs = siblings(shard, pod).flat_map(|report| served(&report.models)).map(|(_, revision)| revision);
        let tried = view.ollama.is_some() && !view.loading && !view.fetching;
        tried && theirs.all(|revision| mine.contains(&revision) || !view.pinned.contains(&revision))
    }

    /// Whether nothing would be lost with a terminating pod.
    pub fn can_spare(&self, pod: &str, view: &View) -> bool {
        let theirs: HashSet<_> = match self {
            Self::Unknown => HashSet::new(),
            Self::Seen(shard) if shard.metadata.deletion_timestamp.is_none() => {
                let staying = siblings(shard, pod).filter(|report| !report.terminating);
                staying.flat_map(|report| served(&report.models)).collect()
            }
            Self::Seen(_) | Self::Gone => return true,
        };
        served(&view.copies).all(|copy| theirs.contains(&copy))
    }
}

fn siblings<'a>(shard: &'a ModelShard, pod: &'a str) -> impl Iterator<Item = &'a Report> {
    shard.reports().filter(move |(uid, _)| *uid != pod).map(|(_, report)| report)
}

fn served(copies: &[CopyReport]) -> impl Iterator<Item = (&str, Id)> {
    copies.iter().filter(|copy| copy.state.serves()).map(|copy| (copy.name.as_str(), copy.revision))
}

/// Returns only if the namespace is being deleted. Its pods go before its ModelShards do, and none is replaced.
pub async fn namespace_ends(client: Client, namespace: &str) {
    let found = Api::<Namespace>::all(client).get(namespace).await;
    if !found.is_ok_and(|namespace| namespace.metadata.deletion_timestamp.is_some()) {
        std::future::pending::<()>().await;
    }
}

/// Returns when `holds` does, looking again at each change of either.
pub async fn until(shard: &watch::Sender<Shard>, view: &watch::Sender<View>, holds: impl Fn(&Shard, &View) -> bool) {
    let (mut shard, mut view) = (shard.subscribe(), view.subscribe());
    while !holds(&shard.borrow_and_update(), &view.borrow_and_update()) {
        tokio::select! {
            _ = shard.changed() => {}
            _ = view.changed() => {}
        }
    }
}
