//! The whole product on a real kubelet. The controller runs in a pod under its shipped RBAC, and each scenario has a
//! `restricted` namespace of its own in one shared cluster.

mod bad_sources;
mod changes;
mod memory;
mod pools;
mod readme;
mod serving;
mod site;
mod tools;
#[expect(dead_code, reason = "the fault run uses the rest")]
mod traffic;
