//! The planner, driven through whole histories with no cluster.

mod histories;
mod scenarios;
mod world;
