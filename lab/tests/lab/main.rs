//! The lab's own tests: what every other test takes for granted.

mod cluster;
mod control_plane;
mod file_server;
mod models;
mod process;
mod stand_in;
