//! The GGUF reader, the estimate's rules, and the estimate against real Ollama.
#![cfg(test)]

mod budget;
mod estimates;
mod peaks;
mod reader;
mod trial;
