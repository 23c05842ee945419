//! `plan`, `tune` and `bench`, as commands: on files, and on a real cluster.

mod advice;
mod desk;
mod live;
mod plan;
#[expect(dead_code, reason = "the end-to-end suite uses the rest")]
#[path = "../e2e/site.rs"]
mod site;
mod traces;
