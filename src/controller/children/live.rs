//! A child as it is in the cluster.

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, TypeMeta},
};
use serde_json::{Value, json};

use super::{CHECKSUM, ChildKind, Rollout};
use crate::api::{Id, names};

/// What every pass reads is at hand. The rest stays text, since a tree takes ten times the memory.
pub struct Live {
    pub uid: Option<String>,
    pub version: Option<String>,
    /// It does not merely copy our labels. The store's claim, which has no owner, never is.
    pub is_owned: bool,
    /// Of a Deployment.
    pub rollout: Rollout,
    pub template_checksum: Option<Id>,
    /// Why its pods do not come, in Kubernetes's words.
    pub refusal: Option<String>,
    json: Box<str>,
}

impl Live {
    pub fn new(kind: ChildKind, mut child: DynamicObject) -> Self {
        // The items of a list come without these.
        let ApiResource { api_version, kind, .. } = kind.resource();
        child.types = Some(TypeMeta { api_version, kind });
        let (object, mut owners) = (json!(child), child.owner_references().iter());
        Self {
            uid: child.uid(),
            version: child.resource_version(),
            is_owned: child.annotations().contains_key(CHECKSUM)
                && owners.any(|owner| owner.api_version == names::API_VERSION),
            rollout: Rollout::of(&object),
            template_checksum: template_checksum(&object),
            refusal: items(&object["status"]["conditions"]).find_map(refusal),
            json: object.to_string().into(),
        }
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

fn refusal(condition: &Value) -> Option<String> {
    let refused = condition["type"] == "ReplicaFailure" || condition["reason"] == "ProgressDeadlineExceeded";
    condition["message"].as_str().filter(|_| refused).map(String::from)
}

pub fn template_checksum(deployment: &Value) -> Option<Id> {
    deployment["spec"]["template"]["metadata"]["annotations"][CHECKSUM].as_str()?.parse().ok()
}

/// The items of what may be a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
