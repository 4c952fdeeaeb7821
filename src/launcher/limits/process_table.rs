//! Lists the processes of the monitored launches, and assigns each to an agent or a command.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::Read,
    os::unix::fs::DirEntryExt,
    sync::Arc,
};

use super::{capacity::parse_field, policy::Role};
use crate::{
    domain::ExecutionTarget,
    launcher::process_tree::{ProcessTree, read_launch_id},
};

/// A monitored agent process, `setup` or `check`.
pub struct Launch {
    pub tree: ProcessTree,
    pub target: ExecutionTarget,
    pub is_agent: bool,
    /// The explanation, once the monitor has terminated the whole launch.
    pub termination_reason: std::sync::OnceLock<String>,
}

/// Monitored launches by launch id.
pub type Launches = HashMap<String, Arc<Launch>>;

/// A process of a launch. It may be a zombie, which still occupies a pid.
#[derive(Clone, Debug)]
pub struct Member {
    pub pid: i32,
    pub name: String,
    pub role: Role,
    pub thread_count: u64,
    pub resident_bytes: u64,
    parent_pid: i32,
    group: i32,
    start_time: u64,
}

/// Cumulative output of a process.
#[derive(Clone, Copy, Default)]
pub struct WriteCounters {
    /// To any kind of file descriptor.
    pub total_bytes: u64,
    /// To files on block devices.
    pub disk_bytes: u64,
    /// The data, from any writer, that the process deleted before it reached a block device.
    pub cancelled_bytes: u64,
}

impl Member {
    fn from_pid(pid: i32) -> Option<Member> {
        let stat = read_proc_file(&format!("/proc/{pid}/stat"))?;
        // The `comm` field may contain any character. The next field is number 3 in proc(5).
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').take(22).collect();
        let get_field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Member {
            pid,
            name: name.to_owned(),
            role: Role::ProjectCommand,
            thread_count: get_field(20)?,
            resident_bytes: get_field(24)? * rustix::param::page_size() as u64,
            parent_pid: get_field(4)?.try_into().ok()?,
            group: get_field(5)?.try_into().ok()?,
            start_time: get_field(22)?,
        })
    }

    /// A process's counters include its reaped children. An agent's are therefore read from its main thread, so that a
    /// command that has exited does not count against it.
    pub fn read_write_counters(&self) -> WriteCounters {
        let pid = self.pid;
        let path =
            if self.role == Role::Agent { format!("/proc/{pid}/task/{pid}/io") } else { format!("/proc/{pid}/io") };
        let text = read_proc_file(&path).unwrap_or_default();
        let get_counter = |key| parse_field(&text, key).unwrap_or(0);
        WriteCounters {
            total_bytes: get_counter("wchar:"),
            disk_bytes: get_counter("write_bytes:"),
            cancelled_bytes: get_counter("cancelled_write_bytes:"),
        }
    }

    /// Returns this process's proportional share of private memory and of shared memory, in bytes. Mapped files are
    /// excluded, because the kernel can reclaim them. This walks the page tables, so it is slow.
    pub fn measure_proportional_memory(&self) -> (u64, u64) {
        let text = match fs::read_to_string(format!("/proc/{}/smaps_rollup", self.pid)) {
            Ok(text) => text,
            // The process is not dumpable.
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return (self.resident_bytes, 0),
            Err(_) => return (0, 0),
        };
        let get_bytes = |key| parse_field(&text, key).map(|kibibytes| kibibytes << 10);
        // Kernels before 5.3 report only the sum.
        (get_bytes("Pss_Anon:").or(get_bytes("Pss:")).unwrap_or(0), get_bytes("Pss_Shmem:").unwrap_or(0))
    }
}

/// Reads a file of at most 1 KiB with one system call.
fn read_proc_file(path: &str) -> Option<String> {
    let mut buffer = [0; 1024];
    let length = File::open(path).ok()?.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

struct Entry {
    /// The inode number of `/proc/PID`, which differs after the pid is reused.
    inode: u64,
    launch_id: Option<Arc<str>>,
}

/// Remembers the launch of every process, so that a scan reads nothing about an unrelated process a second time.
#[derive(Default)]
pub struct ProcessTable {
    entries: HashMap<i32, Entry>,
}

impl ProcessTable {
    /// Makes the next scan identify `pid` again. A scan may have seen it before it had its launch id.
    pub fn invalidate_pid(&mut self, pid: i32) {
        self.entries.remove(&pid);
    }

    /// Returns the processes of each of `launches`, oldest first.
    pub fn scan_launches(&mut self, launches: &Launches) -> HashMap<String, Vec<Member>> {
        self.update_entries();
        let mut members_by_launch = HashMap::<_, Vec<_>>::new();
        for (pid, entry) in &self.entries {
            if let Some(launch_id) = entry.launch_id.as_deref().filter(|launch_id| launches.contains_key(*launch_id)) {
                members_by_launch.entry(launch_id).or_default().extend(Member::from_pid(*pid));
            }
        }
        let assign_roles = |(launch_id, mut members): (&str, Vec<Member>)| {
            members.sort_by_key(|member| (member.start_time, member.pid));
            if launches[launch_id].is_agent {
                assign_agent_roles(&launches[launch_id].tree, &mut members);
            }
            (launch_id.to_owned(), members)
        };
        members_by_launch.into_iter().map(assign_roles).collect()
    }

    fn update_entries(&mut self) {
        let listing = fs::read_dir("/proc").into_iter().flatten().flatten();
        let inodes: HashMap<i32, u64> =
            listing.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino()))).collect();
        self.entries.retain(|pid, entry| inodes.get(pid) == Some(&entry.inode));
        let new_pids = inodes.keys().filter(|pid| !self.entries.contains_key(pid));
        let mut new_processes: Vec<_> = new_pids.filter_map(|pid| Member::from_pid(*pid)).collect();
        new_processes.sort_by_key(|process| (process.start_time, process.pid));
        // threadcrew itself has a launch id if another threadcrew started it.
        let own_prefix = format!("{}:", std::process::id());
        for Member { pid, parent_pid, .. } in new_processes {
            let inherited_id = self.entries.get(&parent_pid).and_then(|parent| parent.launch_id.clone());
            let launch_id =
                inherited_id.or_else(|| read_launch_id(pid).filter(|id| id.starts_with(&own_prefix)).map(Arc::from));
            if launch_id.is_some() {
                // If memory runs out between two samples, the kernel kills one of these processes and not threadcrew.
                let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
            }
            self.entries.insert(pid, Entry { inode: inodes[&pid], launch_id });
        }
    }
}

/// Returns the wrapper processes of `tree`, outermost first, followed by its actual command. `members` is sorted by age.
pub fn list_wrapper_chain<'a>(tree: &ProcessTree, members: &'a [Member]) -> impl Iterator<Item = &'a Member> {
    let root = members.iter().find(|member| member.pid == tree.root_pid);
    // The wrapped process is the oldest child. Later children are orphans that were reparented to the wrapper.
    let find_child = |parent: &&Member| members.iter().find(|member| member.parent_pid == parent.pid);
    std::iter::successors(root, find_child).take(tree.wrapper_count + 1)
}

/// Agents start each command in a new process group, so a process outside the agent's group is part of a command.
fn assign_agent_roles(tree: &ProcessTree, members: &mut [Member]) {
    let agent_groups: HashSet<_> = list_wrapper_chain(tree, members).map(|member| member.group).collect();
    let mut commands = HashMap::new();
    for member in members {
        member.role = match commands.get(&member.parent_pid) {
            Some(command) => *command,
            None if agent_groups.contains(&member.group) => Role::Agent,
            None => Role::AgentCommand(member.group),
        };
        if member.role != Role::Agent {
            commands.insert(member.pid, member.role);
        }
    }
}
