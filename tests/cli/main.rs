//! The command line, run as a user runs it, against a real API server, real kubectl, Helm and Ollama.

mod import;
mod install;
mod manifests;
mod operate;
mod packaging;
mod plugin;
mod shell;
