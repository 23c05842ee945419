//! The gateway's binary against a real API server. Statuses are written by hand, and in the agent's place stands
//! either a real Ollama or a scripted server that fails on cue.

#![expect(clippy::unwrap_used, reason = "a helper that cannot set the stage fails its test")]

mod agent;
mod clients;
mod keys;
mod lifecycle;
mod limits;
mod monitoring;
mod names;
mod ollama;
mod pool;
mod routing;
mod streams;
