//! modelshard
