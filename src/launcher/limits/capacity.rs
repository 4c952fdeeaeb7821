//! Reads the memory and the number of threads that this machine, and threadcrew's cgroups, make available.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::{Resource, getrlimit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryState {
    pub total_bytes: u64,
    pub available_bytes: u64,
}

/// The names of the memory controller's files and keys in one version of cgroups.
struct MemoryController {
    limit_file: &'static str,
    usage_file: &'static str,
    /// The keys in `memory.stat` of the page cache, which counts as usage although the kernel can reclaim it.
    cache_keys: [&'static str; 2],
}

static MEMORY_CONTROLLERS: [MemoryController; 2] = [
    MemoryController {
        limit_file: "memory.max",
        usage_file: "memory.current",
        cache_keys: ["active_file ", "inactive_file "],
    },
    MemoryController {
        limit_file: "memory.limit_in_bytes",
        usage_file: "memory.usage_in_bytes",
        cache_keys: ["total_active_file ", "total_inactive_file "],
    },
];

pub struct Capacity {
    meminfo_path: PathBuf,
    /// The cgroups whose limit is below the machine's memory, with that limit in bytes.
    memory_cgroups: Vec<(PathBuf, &'static MemoryController, u64)>,
    pub max_threads: u64,
}

impl Capacity {
    /// `root` is the directory that contains `proc` and `sys`.
    pub fn discover(root: &Path) -> Self {
        let (meminfo_path, cgroups) = (root.join("proc/meminfo"), list_cgroup_directories(root));
        let machine_bytes = read_meminfo(&meminfo_path).map_or(0, |memory| memory.total_bytes);
        let mut memory_cgroups = Vec::new();
        for (directory, controller) in
            cgroups.iter().flat_map(|directory| MEMORY_CONTROLLERS.iter().map(move |entry| (directory, entry)))
        {
            let limit = read_number(&directory.join(controller.limit_file)).filter(|limit| *limit < machine_bytes);
            memory_cgroups.extend(limit.map(|limit| (directory.clone(), controller, limit)));
        }
        let kernel_files = ["pid_max", "threads-max"].map(|name| root.join("proc/sys/kernel").join(name));
        let thread_limits = cgroups.iter().map(|directory| directory.join("pids.max")).chain(kernel_files);
        let thread_limits = thread_limits.filter_map(|path| read_number(&path));
        let max_threads = thread_limits.chain(getrlimit(Resource::Nproc).current).min().unwrap_or(u64::MAX);
        Capacity { meminfo_path, memory_cgroups, max_threads }
    }

    /// Returns the lowest values of the machine and the cgroups, or `None` without `/proc`.
    pub fn read_memory_state(&self) -> Option<MemoryState> {
        let mut state = read_meminfo(&self.meminfo_path)?;
        for (directory, controller, limit) in &self.memory_cgroups {
            let statistics = fs::read_to_string(directory.join("memory.stat")).unwrap_or_default();
            let cache_bytes = controller.cache_keys.iter().filter_map(|key| parse_field(&statistics, key)).sum();
            let used_bytes =
                read_number(&directory.join(controller.usage_file)).unwrap_or(0).saturating_sub(cache_bytes);
            state.total_bytes = state.total_bytes.min(*limit);
            state.available_bytes = state.available_bytes.min(limit.saturating_sub(used_bytes));
        }
        Some(state)
    }
}

/// Returns true if `RLIMIT_NPROC` counts the processes of one user namespace. Before Linux 5.14 it counts all processes
/// of the user.
pub fn is_process_limit_per_namespace() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    release.split('.').map_while(|number| number.parse::<u32>().ok()).ge([5, 14])
}

/// Returns the number that follows `key` at the start of a line in `text`.
pub fn parse_field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

fn read_number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn read_meminfo(path: &Path) -> Option<MemoryState> {
    let text = fs::read_to_string(path).ok()?;
    Some(MemoryState {
        total_bytes: parse_field(&text, "MemTotal:")? << 10,
        available_bytes: parse_field(&text, "MemAvailable:")? << 10,
    })
}

/// Returns the directories of this process's cgroups and of their ancestors. In a container, only the last may exist.
fn list_cgroup_directories(root: &Path) -> Vec<PathBuf> {
    let membership = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut directories = Vec::new();
    for line in membership.lines() {
        // `controllers` is empty for cgroup v2.
        if let [_, controllers @ ("" | "memory" | "pids"), path] = Vec::from_iter(line.splitn(3, ':'))[..] {
            let mount_point = root.join("sys/fs/cgroup").join(controllers);
            directories.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|path| mount_point.join(path)));
        }
    }
    directories
}

#[cfg(test)]
mod tests {
    use super::*;

    fn discover_capacity(files: &[(&str, &str)]) -> (MemoryState, u64) {
        let root = tempfile::tempdir().unwrap();
        let machine_files =
            [("proc/meminfo", "MemTotal:  100 kB\nMemAvailable:  80 kB\n"), ("proc/sys/kernel/pid_max", "50\n")];
        for (path, text) in machine_files.iter().chain(files) {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        let capacity = Capacity::discover(root.path());
        (capacity.read_memory_state().unwrap(), capacity.max_threads)
    }

    #[test]
    fn machine_values_apply_without_cgroup_limit() {
        let files = [("proc/self/cgroup", "0::/a\n"), ("sys/fs/cgroup/a/memory.max", "max\n")];
        assert_eq!(discover_capacity(&files), (MemoryState { total_bytes: 102_400, available_bytes: 81_920 }, 50));
    }

    #[test]
    fn limit_of_ancestor_applies_and_page_cache_is_available() {
        let files = [
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/b/pids.max", "20\n"),
            ("sys/fs/cgroup/a/memory.max", "1000\n"),
            ("sys/fs/cgroup/a/memory.current", "900\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n"),
        ];
        assert_eq!(discover_capacity(&files), (MemoryState { total_bytes: 1000, available_bytes: 400 }, 20));
    }

    #[test]
    fn limit_of_version_1_container_applies() {
        let files = [
            ("proc/self/cgroup", "4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n"),
        ];
        assert_eq!(discover_capacity(&files).0, MemoryState { total_bytes: 1000, available_bytes: 700 });
    }
}
