//! Child processes that never outlive their owner.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::wait::{patience, within};

/// How much of a log goes into a failure's message.
const TAIL_LINES: usize = 30;

/// A shell that runs a script when this is dropped or when our process ends, however it ends: either closes the pipe
/// that the shell is reading.
#[derive(Debug)]
pub(crate) struct Cleanup(Child);

impl Cleanup {
    pub(crate) fn new(script: &str, args: &[&OsStr]) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("trap '' HUP INT TERM; read -r _; {script}")).arg("cleanup").args(args);
        // In a group of its own it survives the Ctrl-C that ends us.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(shell.spawn().context("cannot start /bin/sh")?))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A child with its output in a log file. It is killed, with its descendants, on drop and when this process ends.
/// Dropped during a panic, it prints the end of its log.
#[derive(Debug)]
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
    /// Leads the child's process group, and kills it.
    group: Option<Cleanup>,
}

impl Process {
    /// Starts `command`, appending its stdout and stderr to `log`.
    pub fn spawn(command: &mut Command, log: impl Into<PathBuf>) -> Result<Self> {
        let log = log.into();
        let output = File::options().create(true).append(true).open(&log);
        let output = output.with_context(|| format!("cannot open {}", log.display()))?;
        let group = Cleanup::new("kill -KILL 0", &[])?;
        command.process_group(group.0.id() as i32).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child: Mutex::new(child), log, group: Some(group) })
    }

    pub fn pid(&self) -> u32 {
        self.child().id()
    }

    /// Signals the child alone, not its descendants. Does nothing once it has exited.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child();
        if matches!(child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }

    /// Sends `SIGSTOP`, and waits until every thread has stopped.
    pub async fn pause(&self) {
        self.signal(Signal::STOP);
        let is_stopped = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("status")).is_ok_and(|it| it.contains("State:\tT"))
        };
        let threads = || fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten().flatten();
        crate::eventually("it has stopped", async || threads().all(is_stopped)).await;
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child().try_wait().ok().flatten()
    }

    /// Waits for it to exit by itself.
    pub async fn wait(&self) -> Result<ExitStatus> {
        self.wait_until("it exits", async || self.exit_status().context("still running")).await
    }

    /// Polls `check` until it succeeds. Fails with the end of the log, and at once if the process exits first.
    pub async fn wait_until<T>(&self, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let outcome = within(patience(), what, async || {
            let exited = self.exit_status();
            match (check().await, exited) {
                (Ok(value), _) => Ok(Ok(value)),
                (Err(_), Some(status)) => Ok(Err(status)),
                (Err(error), None) => Err(error),
            }
        });
        match outcome.await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(status)) => bail!("the process ended ({status}) before {what}\n{}", self.log_tail()),
            Err(error) => bail!("{error}\n{}", self.log_tail()),
        }
    }

    /// Waits until it has printed `text`.
    pub async fn until_logged(&self, text: &str) -> Result<()> {
        self.wait_until(text, async || self.log().contains(text).then_some(()).context("not logged yet")).await
    }

    /// Everything that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// The child's resident memory, without its descendants'.
    pub fn resident_bytes(&self) -> Result<u64> {
        const RSS: usize = 24;
        Ok(self.stat(RSS)? * rustix::param::page_size() as u64)
    }

    /// The most that [`Self::resident_bytes`] has been.
    pub fn peak_bytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        Ok(kibibytes.context("no VmHWM")?.parse::<u64>()? << 10)
    }

    /// The child's user and system time, without its descendants'.
    pub fn cpu_time(&self) -> Result<Duration> {
        const UTIME: usize = 14;
        const STIME: usize = 15;
        let ticks = self.stat(UTIME)? + self.stat(STIME)?;
        Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
    }

    /// A field of `/proc/<pid>/stat`, numbered as in proc(5).
    fn stat(&self, field: usize) -> Result<u64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid()))?;
        // The second field is the program's name, which may hold spaces.
        let (_, from_third) = stat.rsplit_once(") ").context("no program name in stat")?;
        Ok(from_third.split(' ').nth(field - 3).context("stat is too short")?.parse()?)
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        format!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        crate::locked(&self.child)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
        drop(self.group.take());
        let mut child = self.child();
        // It may have left its group.
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// Runs `command` to its end. Returns its stdout, or an error with its stderr.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}): {}", output.status, complaint.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
