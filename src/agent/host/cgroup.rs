//! What the kernel says of the memory of Ollama's container.

use std::{fs, path::Path};

use super::process::field;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// What is left before the kernel kills. It takes back page cache first.
    pub headroom: u64,
    /// What is left if page cache counts as used, which is how Ollama counts.
    pub untouched: u64,
}

/// Where one version of cgroups keeps the figures, under its mount point.
struct Layout {
    folder: &'static str,
    limit: &'static str,
    usage: &'static str,
    cache: [&'static str; 2],
}

const V1: Layout = Layout {
    folder: "memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};
/// Its `file` would count tmpfs too, which cannot be taken back.
const V2: Layout =
    Layout { folder: "", limit: "memory.max", usage: "memory.current", cache: ["active_file", "inactive_file"] };
/// Version 1 writes "no limit" as a number near 2^63.
const NO_LIMIT: u64 = 1 << 62;

/// The figures of the cgroup that `server` sees as its root, if that is a container of its own with a limit.
pub fn memory(server: u32) -> Option<Memory> {
    read(Path::new(&format!("/proc/{server}/root/sys/fs/cgroup")), server, std::process::id())
}

fn read(mount: &Path, server: u32, agent: u32) -> Option<Memory> {
    [V2, V1].iter().find_map(|layout| {
        let text = |name| fs::read_to_string(mount.join(layout.folder).join(name)).ok();
        let number = |name| text(name)?.trim().parse::<u64>().ok();
        let limit = number(layout.limit).filter(|&limit| limit < NO_LIMIT)?;
        let members: Vec<u32> = text("cgroup.procs")?.lines().filter_map(|pid| pid.parse().ok()).collect();
        if !members.contains(&server) || members.contains(&agent) {
            return None;
        }
        let (usage, stat) = (number(layout.usage)?, text("memory.stat")?);
        let cache = layout.cache.iter().map(|key| field(&stat, key)).sum::<Option<u64>>()?;
        Some(Memory {
            headroom: limit.saturating_sub(usage.saturating_sub(cache)),
            untouched: limit.saturating_sub(usage),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: u32 = 7;
    const AGENT: u32 = 20;

    fn memory_in(files: &[(&str, &str)]) -> Option<Memory> {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir(mount.path().join("memory")).unwrap();
        for (name, text) in files {
            fs::write(mount.path().join(name), text).unwrap();
        }
        read(mount.path(), SERVER, AGENT)
    }

    fn v2(limit: &str, members: &str) -> Option<Memory> {
        let stat =
            "anon 400\nfile 450\nshmem 150\nfile_mapped 20\ninactive_anon 550\ninactive_file 200\nactive_file 100\n";
        memory_in(&[
            ("memory.max", limit),
            ("memory.current", "900\n"),
            ("memory.stat", stat),
            ("cgroup.procs", members),
        ])
    }

    fn v1(limit: &str) -> Option<Memory> {
        memory_in(&[
            ("memory/memory.limit_in_bytes", limit),
            ("memory/memory.usage_in_bytes", "900\n"),
            ("memory/memory.stat", "cache 1\ninactive_file 1\ntotal_inactive_file 200\ntotal_active_file 100\n"),
            ("memory/cgroup.procs", "7\n31\n"),
        ])
    }

    #[test]
    fn page_cache_is_headroom_but_tmpfs_is_not_in_either_version() {
        let expected = Some(Memory { headroom: 400, untouched: 100 });
        assert_eq!(v2("1000\n", "7\n31\n"), expected);
        assert_eq!(v1("1000\n"), expected);
    }

    #[test]
    fn a_cgroup_without_a_limit_says_nothing() {
        assert_eq!(v2("max\n", "7\n"), None);
        assert_eq!(v1("9223372036854771712\n"), None);
    }

    #[test]
    fn a_cgroup_that_is_not_ollamas_own_says_nothing() {
        assert_eq!(v2("1000\n", "1\n7\n20\n"), None);
        assert_eq!(v2("1000\n", "1\n"), None);
    }
}
