use std::process::Command;

use anyhow::Result;
use lab::{Process, Scratch, Signal, eventually};

const OWNER: &str = "process::a_child_and_its_folder_vanish_when_their_owner_is_killed";

fn runs(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// A shell with a child of its own, and that child's pid.
async fn parent_of_sleeper(folder: &Scratch) -> Result<(Process, String)> {
    let shell = Process::spawn(Command::new("sh").args(["-c", "sleep 300 & echo $!; wait"]), folder.join("log"))?;
    let pid = eventually("the shell names its child", async || shell.log().strip_suffix('\n').map(String::from)).await;
    Ok((shell, pid))
}

#[tokio::test]
async fn dropping_a_process_kills_its_descendants() -> Result<()> {
    let folder = Scratch::new("test")?;
    let (shell, sleeper) = parent_of_sleeper(&folder).await?;
    assert!(runs(&sleeper));
    assert!(shell.resident_bytes()? > 0);
    drop(shell);
    eventually("the grandchild is gone", async || !runs(&sleeper)).await;
    Ok(())
}

#[tokio::test]
async fn a_child_and_its_folder_vanish_when_their_owner_is_killed() -> Result<()> {
    let folder = Scratch::new("test")?;
    if std::env::var_os("PLAY_OWNER").is_some() {
        let (shell, sleeper) = parent_of_sleeper(&folder).await?;
        println!("owns {sleeper} {}", folder.display());
        return shell.wait().await.map(drop);
    }
    let mut again = Command::new(std::env::current_exe()?);
    let owner =
        Process::spawn(again.args(["--exact", "--nocapture", OWNER]).env("PLAY_OWNER", "1"), folder.join("log"))?;
    let (sleeper, its_folder) = eventually("the owner names what it owns", async || {
        let log = owner.log();
        let (pid, path) = log.split_once("owns ")?.1.split_once('\n')?.0.split_once(' ')?;
        Some((pid.to_owned(), std::path::PathBuf::from(path)))
    })
    .await;
    assert!(runs(&sleeper) && its_folder.exists());
    owner.signal(Signal::KILL);
    eventually("both are gone", async || !runs(&sleeper) && !its_folder.exists()).await;
    Ok(())
}
