//! The state under simulated histories.
