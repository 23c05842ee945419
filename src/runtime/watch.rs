//! Follows objects through lists, watches and their failures as one plain stream of changes.

use std::{collections::HashSet, fmt::Debug, mem};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;

use super::retry::WatchBackoff;

/// A page is held as text, as a tree and as objects all at once, and one ConfigMap in it may be a megabyte.
const PAGE_SIZE: u32 = 40;

/// An object's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(object: &impl Resource) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }
}

#[derive(Debug)]
pub enum Change<K> {
    Put(K),
    Gone(Key),
    /// Everything that exists has now been put. Comes again after each new list.
    Synced,
}

/// Never ends. An object that cannot be read is logged and passed over, so its last good form stands.
pub fn follow<K>(api: Api<DeserializeGuard<K>>, config: watcher::Config) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let resource = api.resource_url().to_owned();
    let (mut known, mut listed) = (HashSet::new(), HashSet::new());
    watcher::watcher(api, config.page_size(PAGE_SIZE)).backoff(WatchBackoff::default()).flat_map(move |event| {
        stream::iter(match event {
            Ok(Event::Init) => {
                listed.clear();
                Vec::new()
            }
            Ok(Event::InitApply(object)) => {
                listed.insert(Key::of(&object));
                known.insert(Key::of(&object));
                put(object)
            }
            Ok(Event::InitDone) => {
                let before = mem::replace(&mut known, mem::take(&mut listed));
                before
                    .into_iter()
                    .filter(|key| !known.contains(key))
                    .map(Change::Gone)
                    .chain([Change::Synced])
                    .collect()
            }
            Ok(Event::Apply(object)) => {
                known.insert(Key::of(&object));
                put(object)
            }
            Ok(Event::Delete(object)) => {
                let key = Key::of(&object);
                known.remove(&key);
                vec![Change::Gone(key)]
            }
            Err(error) => {
                tracing::warn!(resource, %error, "watch failed; retrying");
                Vec::new()
            }
        })
    })
}

fn put<K: Resource>(object: DeserializeGuard<K>) -> Vec<Change<K>> {
    match object.0 {
        Ok(mut object) => {
            slim(&mut object);
            vec![Change::Put(object)]
        }
        Err(invalid) => {
            tracing::warn!(name = invalid.metadata.name, error = invalid.error, "passing over an unreadable object");
            Vec::new()
        }
    }
}

/// Drops what is most of an object's bytes, and nothing here reads.
pub fn slim(object: &mut impl Resource) {
    object.meta_mut().managed_fields = None;
    if let Some(annotations) = &mut object.meta_mut().annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
}

/// Versions of one kind of object can be compared as numbers.
pub fn version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}
