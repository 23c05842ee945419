//! modelshard packs many small models into a few shared Ollama Deployments and serves them from one endpoint.
//!
//! The roles (`controller`, `store`, `agent`, `gateway`, `cli`) never use each other. They meet in the resources of
//! `api`, share the decisions of `placement` and `sizing`, and stand on the plumbing of `runtime`.

pub mod agent;
pub mod api;
pub mod cli;
pub mod controller;
pub mod gateway;
pub mod placement;
pub mod runtime;
pub mod sizing;
pub mod store;
pub mod tune;
