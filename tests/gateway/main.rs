//! The gateway's binary against a real API server. Statuses are written by hand, and in the agent's place stands
//! either a real Ollama or a scripted server that fails on cue.

mod agent;
mod clients;
mod keys;
mod lifecycle;
mod limits;
mod names;
mod ollama;
mod pool;
mod routing;
mod streams;
