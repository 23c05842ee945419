//! The agent's binary between a real API server and a real Ollama. A file server stands in for the store, and the tests
//! for the controller and the gateway.
#![allow(clippy::unwrap_used)]

mod faults;
mod handover;
mod memory;
mod pinned;
mod pod;
mod requests;
mod shard;
