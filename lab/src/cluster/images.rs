//! Container images made from this machine's own programs, as archives that containerd imports.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::process::run;
use crate::tools;

/// Hold the binaries that the cluster was started with, laid out as the Dockerfile does.
pub(super) const MODELSHARD: [&str; 2] = ["lab.invalid/modelshard:dev", "lab.invalid/modelshard:next"];
/// conda-forge's Ollama and BusyBox, under the stock image's name so that a pool's defaults work.
pub(super) const OLLAMA: &str = "docker.io/ollama/ollama:0.24.0";
/// `node.sh` names it too.
const PAUSE: &str = "lab.invalid/pause:1";

const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
const PATH: &str = "PATH=/usr/bin:/bin";

/// Writes the archives into `folder`.
pub(super) fn build(folder: &Path, modelshard: &[&Path]) -> Result<()> {
    let pause = Image::new(folder, "pause")?;
    pause.add_program(&tools::debian("catatonit", "catatonit")?, "pause")?;
    pause.save(PAUSE, &json!({"Entrypoint": ["/usr/bin/pause", "-P"], "User": "65535:65535"}))?;

    let ollama = Image::new(folder, "ollama")?;
    let program = tools::program("ollama")?;
    ollama.add_program(&program, "ollama")?;
    run(Command::new("cp").arg("-a").arg(program.with_file_name("../lib/ollama")).arg(ollama.root.join("usr/lib")))?;
    ollama.add_shell()?;
    let env = [PATH, "OLLAMA_HOST=0.0.0.0:11434"];
    ollama.save(OLLAMA, &json!({"Entrypoint": ["/usr/bin/ollama"], "Cmd": ["serve"], "Env": env}))?;

    for (number, (binary, name)) in modelshard.iter().zip(MODELSHARD).enumerate() {
        let image = Image::new(folder, &format!("modelshard{number}"))?;
        image.add_program(binary, "modelshard")?;
        image.add_file(Path::new(CA_BUNDLE), Path::new(CA_BUNDLE))?;
        image.save(name, &json!({"Entrypoint": ["/usr/bin/modelshard"], "User": "65532:65532", "Env": [PATH]}))?;
    }
    Ok(())
}

struct Image {
    work: PathBuf,
    root: PathBuf,
}

impl Image {
    fn new(folder: &Path, name: &str) -> Result<Self> {
        let work = folder.join(name);
        let root = work.join("root");
        for inner in ["bin", "tmp", "usr/lib"] {
            fs::create_dir_all(root.join(inner))?;
        }
        fs::set_permissions(root.join("tmp"), fs::Permissions::from_mode(0o1777))?;
        Ok(Self { work, root })
    }

    fn add_file(&self, file: &Path, at: &Path) -> Result<()> {
        let copy = self.root.join(at.strip_prefix("/")?);
        fs::create_dir_all(copy.parent().context("a file lies in a folder")?)?;
        fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display())).map(drop)
    }

    /// Adds `/usr/bin/<name>` and its libraries.
    fn add_program(&self, program: &Path, name: &str) -> Result<()> {
        self.add_file(program, &Path::new("/usr/bin").join(name))?;
        // `ldd` fails on a static program.
        let libraries = run(Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH")).unwrap_or_default();
        for library in libraries.split_whitespace().map(Path::new).filter(|word| word.is_absolute()) {
            // conda's programs look for theirs in ../lib.
            let beside = library.file_name().filter(|_| library.starts_with(tools::cache()));
            self.add_file(library, &beside.map_or_else(|| library.into(), |name| Path::new("/usr/lib").join(name)))?;
        }
        Ok(())
    }

    fn add_shell(&self) -> Result<()> {
        let busybox = tools::debian("busybox", "busybox")?;
        self.add_program(&busybox, "busybox")?;
        let applets = run(Command::new(busybox).arg("--list"))?;
        applets.lines().try_for_each(|applet| Ok(symlink("/usr/bin/busybox", self.root.join("bin").join(applet))?))
    }

    /// Writes a one-layer archive in the format of `docker save`.
    fn save(self, name: &str, config: &Value) -> Result<()> {
        let tar = |args: &[&str]| run(Command::new("tar").current_dir(&self.work).args(args));
        tar(&["--create", "--file=layer", "--directory=root", "--owner=0", "--group=0", "--mode=a+rX", "."])?;
        let layer = crate::digest(&fs::read(self.work.join("layer"))?);
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let rootfs = json!({"type": "layers", "diff_ids": [layer]});
        let config = json!({"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs});
        fs::write(self.work.join("config.json"), config.to_string())?;
        let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer"]}]);
        fs::write(self.work.join("manifest.json"), manifest.to_string())?;
        tar(&["--create", "--file=image", "manifest.json", "config.json", "layer"])?;
        fs::rename(self.work.join("image"), self.work.with_extension("tar"))?;
        Ok(fs::remove_dir_all(&self.work)?)
    }
}
