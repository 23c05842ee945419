//! The lab's own tests: what every other test takes for granted.

mod control_plane;
mod file_server;
mod models;
mod process;
