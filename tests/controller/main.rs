//! The controller, under its shipped RBAC, on a real API server. No pod runs here: where a test needs the store's
//! answer or an agent's report it writes one, and the end-to-end suite covers the real ones.

mod children;
mod fixture;
mod leadership;
mod lists;
mod statuses;
mod validation;
