//! Conditions, as kubectl and GitOps tools read them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
pub const RESOLVED: &str = "Resolved";
pub const SCHEDULED: &str = "Scheduled";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const STORE_READY: &str = "StoreReady";
pub const SHARDS_READY: &str = "ShardsReady";
pub const GATEWAY_READY: &str = "GatewayReady";
pub const ROUTE_READY: &str = "RouteReady";
pub const MODELS_PRESENT: &str = "ModelsPresent";
pub const NAME_CONFLICT: &str = "NameConflict";

/// One fact about a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Which fact this is.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: Truth,
    /// Why, in one word for programs.
    #[serde(default)]
    pub reason: String,
    /// Why, for people.
    #[serde(default)]
    pub message: String,
    /// The generation of the spec that it describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// When the status last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_transition_time: Option<jiff::Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            status: if holds { Truth::True } else { Truth::False },
            reason: reason.into(),
            message: message.into(),
            observed_generation: 0,
            last_transition_time: None,
        }
    }

    pub fn holds(&self) -> bool {
        self.status == Truth::True
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(Condition::holds)
}
