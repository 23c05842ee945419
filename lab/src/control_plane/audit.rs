//! Writes, as the API server's own audit log records them.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

pub(super) const POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: ['system:apiserver']}
- {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
";

/// One request to change an object, accepted or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// As in RBAC rules: `configmaps`, `trainedmodels/status`.
    pub resource: String,
    /// Empty for cluster-scoped objects.
    pub namespace: String,
    pub name: String,
    /// `admin`, or `system:serviceaccount:<namespace>:<name>`.
    pub user: String,
    pub user_agent: String,
    /// The HTTP status of the answer.
    pub code: u64,
}

pub(super) fn read(log: &Path) -> Result<Vec<Write>> {
    let text = std::fs::read_to_string(log)?;
    // The server may be half-way through the last line.
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| Ok(parse(&serde_json::from_str(line)?))).collect()
}

fn parse(event: &Value) -> Write {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let object = &event["objectRef"];
    let resource: Vec<_> =
        [&object["resource"], &object["subresource"]].into_iter().filter_map(Value::as_str).collect();
    Write {
        verb: text(&event["verb"]),
        resource: resource.join("/"),
        namespace: text(&object["namespace"]),
        name: text(&object["name"]),
        user: text(&event["user"]["username"]),
        user_agent: text(&event["userAgent"]),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
    }
}
