//! The store as a process, under its own Role on a real API server.

#![allow(clippy::unwrap_used, reason = "helpers fail a test as the test itself would")]

mod access;
mod buckets;
mod claims;
mod downloads;
mod fixture;
mod hub;
mod limits;
mod registries;
mod registry;
mod resolving;
mod stage;
mod upkeep;
