//! Hands each change that a watch brings to its pool's worker.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use kube::Client;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
};

use super::{
    Context,
    view::{Found, Kind, Update},
    watches::Scope,
    worker,
};
use crate::runtime::watch::{Change, Key};

/// Runs until it is dropped, and its workers with it.
pub async fn run(client: Client, namespaces: &[String], context: Arc<Context>) {
    let scopes: Vec<_> =
        if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
    let scopes: Vec<_> = scopes.into_iter().map(|namespace| Scope { client: client.clone(), namespace }).collect();
    let required: Vec<_> = scopes.iter().flat_map(Scope::required).collect();
    let route_wanted = Arc::new(Notify::new());
    let optional = scopes.iter().map(|scope| scope.http_routes(route_wanted.clone()));

    let mut unsynced: std::collections::HashSet<_> = (0..required.len()).collect();
    let numbered = required.into_iter().chain(optional).enumerate();
    let mut changes = stream::select_all(numbered.map(|(number, changes)| changes.map(move |change| (number, change))));
    let (synced, _) = watch::channel(false);
    let mut router = Router { context, synced, pools: HashMap::new(), homes: HashMap::new(), workers: JoinSet::new() };
    loop {
        tokio::select! {
            Some((number, (kind, change))) = changes.next() => match change {
                Change::Put((key, pool, found)) => {
                    if matches!(&found, Found::Pool(pool) if pool.spec.gateway.http_route.is_some()) {
                        route_wanted.notify_waiters();
                    }
                    router.put(kind, key, pool, found);
                }
                Change::Gone(key) => router.remove(kind, key),
                Change::Synced if unsynced.remove(&number) && unsynced.is_empty() => {
                    tracing::info!("every watch has synced");
                    router.synced.send_replace(true);
                }
                Change::Synced => {}
            },
            // A pool without a worker would be neglected in silence; a restart puts that right.
            Some(Err(failure)) = router.workers.join_next() => std::panic::resume_unwind(failure.into_panic()),
        }
    }
}

struct Router {
    context: Arc<Context>,
    synced: watch::Sender<bool>,
    /// Each pool's worker, and how many objects it has. A worker ends when it has none.
    pools: HashMap<Key, (mpsc::UnboundedSender<Update>, usize)>,
    /// The pool that each object was last seen in.
    homes: HashMap<(Kind, Key), String>,
    workers: JoinSet<()>,
}

impl Router {
    fn put(&mut self, kind: Kind, key: Key, pool: String, found: Found) {
        let object = (kind, key);
        if self.homes.get(&object).is_some_and(|home| *home != pool) {
            self.remove(kind, object.1.clone());
        }
        let pool = Key { namespace: object.1.namespace.clone(), name: pool };
        let (updates, objects) = self.pools.entry(pool.clone()).or_insert_with(|| {
            let (updates, inbox) = mpsc::unbounded_channel();
            self.workers.spawn(worker::run(self.context.clone(), pool.clone(), inbox, self.synced.subscribe()));
            (updates, 0)
        });
        *objects += usize::from(self.homes.insert(object, pool.name).is_none());
        _ = updates.send(Update::Put(found));
    }

    fn remove(&mut self, kind: Kind, key: Key) {
        let Some(((_, Key { namespace, name }), pool)) = self.homes.remove_entry(&(kind, key)) else { return };
        let pool = Key { namespace, name: pool };
        let Some((updates, objects)) = self.pools.get_mut(&pool) else { return };
        _ = updates.send(Update::Gone(kind, name));
        *objects -= 1;
        if *objects == 0 {
            self.pools.remove(&pool);
        }
    }
}
