//! Sends one batch of changes to a pool's children.

use futures::{StreamExt, future, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DynamicObject, Preconditions},
};

use super::{Child, ChildKey, ChildKind, Problem};
use crate::{
    api::{
        ModelPool,
        condition::{SHARDS_READY, STORE_READY},
    },
    controller::{
        ownership::is_ours,
        writer::{CONCURRENT_WRITES, Error, Writer},
    },
};

#[derive(Default)]
pub struct Batch {
    pub token: Option<Secret>,
    /// Each with whether it is known to exist, and so to be ours.
    pub differing: Vec<(Child, bool)>,
    /// Each with its UID.
    pub unwanted: Vec<(ChildKey, Option<String>)>,
}

#[derive(Default)]
pub struct Written {
    pub lacks_token: bool,
    pub applied: Vec<(Child, DynamicObject)>,
    pub deleted: Vec<ChildKey>,
    pub problems: Vec<Problem>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.token.is_none() && self.differing.is_empty() && self.unwanted.is_empty()
    }

    pub async fn write(self, writer: &Writer, pool: &ModelPool) -> Written {
        let (namespace, mut written) = (&pool.namespace().unwrap_or_default(), Written::default());
        if let Some(secret) = &self.token
            && let Err(error) = writer.typed::<Secret>(namespace).put(secret).await
            && !error.is_stale_view()
        {
            written.lacks_token = true;
            written.problems.push(Problem::new(STORE_READY, &secret.name_any(), error));
        }

        // Pods come second, so that they find their rights and their claim in place.
        let (second, first): (Vec<_>, Vec<_>) =
            self.differing.into_iter().partition(|(child, _)| child.kind == ChildKind::Deployment);
        for wave in [first, second] {
            let writes =
                wave.into_iter().map(|(child, known)| async move { (apply(writer, pool, &child, known).await, child) });
            let mut results = stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(CONCURRENT_WRITES);
            while let Some((result, child)) = results.next().await {
                match result {
                    Ok(object) => written.applied.push((child, object)),
                    Err(error) => written.problems.push(child.problem(error)),
                }
            }
        }

        let deletions = self.unwanted.into_iter().map(|((kind, name), uid)| async move {
            tracing::info!(namespace, ?kind, name, "deleting");
            let same = Preconditions { uid, resource_version: None };
            (writer.dynamic(namespace, &kind.resource()).delete(&name, same).await, (kind, name))
        });
        for (result, key) in future::join_all(deletions).await {
            match result {
                Ok(()) => written.deleted.push(key),
                Err(error) => written.problems.push(Problem::new(SHARDS_READY, &key.1, error)),
            }
        }
        written
    }
}

async fn apply(writer: &Writer, pool: &ModelPool, child: &Child, known: bool) -> Result<DynamicObject, Error> {
    let objects = writer.dynamic(&pool.namespace().unwrap_or_default(), &child.kind.resource());
    if !known {
        objects.get_own(&child.name, |found| is_ours(found, pool)).await?;
    }
    objects.apply(&child.name, &child.object).await
}
