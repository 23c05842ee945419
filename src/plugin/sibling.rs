//! kubectl finds a plugin by the name of its executable. Ours only hand over to the `modelshard` beside them.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

/// Becomes `modelshard FIRST... ARGS...`, and returns only if that fails.
pub fn hand_over(first: &[&str]) -> ExitCode {
    let beside = env::current_exe().and_then(|path| path.canonicalize()).unwrap_or_default();
    let program = beside.with_file_name("modelshard");
    let error = Command::new(&program).arg0("kubectl modelshard").args(first).args(env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {}, which belongs in the same folder as this plugin: {error}", program.display());
    ExitCode::FAILURE
}
