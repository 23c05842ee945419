//! Each interface that users call, on the whole product and a real kubelet, at a usual size and at ten times that.
//! Name `install`, `sources`, `routes`, `commands` or `pools` to run one part.

mod commands;
mod install;
mod pools;
mod routes;
#[expect(dead_code, reason = "the benchmark needs only part of the tests' stage")]
#[path = "../../tests/e2e/site.rs"]
mod site;
mod sources;

use std::time::Instant;

use anyhow::Result;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // First, as `uninstall` refuses while models exist.
    if lab::is_wanted("install") {
        site::scenario(install::measure).await?;
    }
    if lab::is_wanted("sources") {
        site::scenario(sources::measure).await?;
    }
    if lab::is_wanted("routes") {
        site::scenario(routes::measure).await?;
    }
    if lab::is_wanted("commands") {
        site::scenario(commands::measure).await?;
    }
    if lab::is_wanted("pools") {
        site::scenario(pools::measure).await?;
    }
    Ok(())
}

async fn milliseconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}

fn median(times: Vec<f64>) -> f64 {
    modelshard::tune::median(times).unwrap_or(f64::NAN)
}

/// Prints a table whose columns were measured one after another.
fn print_table(heading: &str, columns: &[Vec<(String, String)>]) {
    println!("\n{heading}");
    for (row, (name, _)) in columns[0].iter().enumerate() {
        println!("| {name} | {} |", columns.iter().map(|cells| &*cells[row].1).collect::<Vec<_>>().join(" | "));
    }
}
