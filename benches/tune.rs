//! `tune` and `plan` as whole commands, from reading the files to printing the answer.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use lab::Scratch;

/// With the pool's own setting, which is among them, these make fifty.
const SWEEP: &str = "--shard-memory 4Gi,6Gi,8Gi,16Gi,30Gi --strategy Pack,Spread --overcommit 1,2,3,4,8";

fn main() -> Result<()> {
    let (folder, mut random) = (Scratch::new("tune-bench")?, Rng::with_seed(7));
    write_models(&folder.join("thousand.yaml"), 1000, &mut random)?;
    write_models(&folder.join("many.yaml"), 100_000, &mut random)?;
    write_trace(&folder.join("trace.csv"), 1000, 1_000_000, &mut random)?;
    let tune = "tune -f thousand.yaml --trace trace.csv --node m,memory=30Gi,price=1 --request-seconds 1";
    for (what, line) in [
        (
            "tune, 1,000 models, 1,000,000 requests, 1 setting",
            format!("{tune} --shard-memory 8Gi --strategy Pack --overcommit 4"),
        ),
        ("tune, the same with 50 settings", format!("{tune} {SWEEP} --report report.html")),
        ("validate, 100,000 models", "validate -f many.yaml".into()),
        ("plan, 100,000 models", "plan -f many.yaml -o json".into()),
    ] {
        let mut seconds = (0..3).map(|_| time(&folder, &line)).collect::<Result<Vec<_>>>()?;
        seconds.sort_by(f64::total_cmp);
        println!("{what}: {:.2} s ({:.2} to {:.2})", seconds[1], seconds[0], seconds[2]);
    }
    Ok(())
}

fn time(folder: &Path, line: &str) -> Result<f64> {
    let (mut command, start) = (Command::new(env!("CARGO_BIN_EXE_modelshard")), Instant::now());
    let status = command.args(line.split(' ')).current_dir(folder).stdout(Stdio::null()).status()?;
    // 3 says only that no setting meets the goals.
    ensure!(matches!(status.code(), Some(0 | 3)), "{line}: {status}");
    Ok(start.elapsed().as_secs_f64())
}

/// From 100 MiB to 2 GiB, evenly on a logarithmic scale, and one in five of them pinned.
fn write_models(path: &Path, count: usize, random: &mut Rng) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for n in 0..count {
        let mebibytes = (100.0 * 20f64.powf(random.f64())) as u64;
        let residency = if random.u8(..5) == 0 { "Pinned" } else { "OnDemand" };
        writeln!(file, "---\napiVersion: modelshard.dev/v1alpha1\nkind: TrainedModel\nmetadata:\n  name: model-{n}")?;
        writeln!(file, "spec:\n  model:\n    storageUri: s3://models/{n}.gguf\n    memory: {mebibytes}Mi")?;
        writeln!(file, "  residency: {residency}")?;
    }
    Ok(file.flush()?)
}

/// Twenty requests a second, of which the nth model gets a share in proportion to about 1/n.
fn write_trace(path: &Path, models: u32, requests: i64, random: &mut Rng) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "time,model")?;
    for n in 0..requests {
        let time = jiff::Timestamp::from_millisecond(1_800_000_000_000 + 50 * n)?;
        writeln!(file, "{time},model-{}", f64::from(models + 1).powf(random.f64()) as u32 - 1)?;
    }
    Ok(file.flush()?)
}
