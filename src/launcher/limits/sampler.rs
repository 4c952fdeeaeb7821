//! Measures the resource usage of the monitored launches, and attributes writes to commands across samples.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
};

use super::{
    capacity::Capacity,
    policy::{Consumer, FullDirectory, Owner, Role, Sample},
    process_table::{Launch, Launches, Member, ProcessTable, WriteCounters, list_wrapper_chain},
    temporary_space::{TEMPORARY_DIRECTORIES, TemporaryDirectory},
};

/// The state of one consumer after the previous sample.
#[derive(Default)]
struct History {
    counters: WriteCounters,
    /// Written since the free space fell below the reserve.
    disk_bytes: u64,
    /// The most free space since that time. Its decline bounds `disk_bytes`, which also counts overwritten data and
    /// other file systems.
    max_free_disk_bytes: u64,
    temporary_bytes: u64,
}

/// The state of one launch after the previous sample.
#[derive(Default)]
pub struct LaunchState {
    members: Vec<Member>,
    /// Each keeps its file system's memory allocated, so the state must not outlive the launch.
    directories: Vec<TemporaryDirectory>,
    /// The directories that stayed full after their files were deleted. They are not reported again.
    reported_paths: HashSet<&'static str>,
    temporary_bytes: u64,
    histories: HashMap<Role, History>,
}

pub struct Sampler {
    pub table: ProcessTable,
    pub states: HashMap<String, LaunchState>,
    disk_floors: BTreeMap<Owner, u64>,
    capacity: Capacity,
    state_directory: PathBuf,
    disk_reserve_bytes: u64,
    free_disk_bytes: u64,
}

impl Sampler {
    pub fn new(capacity: Capacity, state_directory: PathBuf, disk_reserve_bytes: u64) -> Self {
        let (table, states) = (ProcessTable::default(), HashMap::new());
        Sampler {
            table,
            states,
            disk_floors: BTreeMap::new(),
            capacity,
            state_directory,
            disk_reserve_bytes,
            free_disk_bytes: 0,
        }
    }

    /// Measures memory as resident size, which counts a shared page once for each process and so is an upper bound.
    pub fn take_sample(&mut self, launches: &Launches) -> Sample {
        let mut members_by_launch = self.table.scan_launches(launches);
        let statistics = rustix::fs::statvfs(&self.state_directory).ok();
        let free_disk_bytes = statistics.map(|statistics| statistics.f_bavail.saturating_mul(statistics.f_frsize));
        let free_bytes = free_disk_bytes.unwrap_or(u64::MAX);
        let previous_free_bytes = std::mem::replace(&mut self.free_disk_bytes, free_bytes);
        let is_reserve_intact = free_bytes >= self.disk_reserve_bytes;
        if is_reserve_intact {
            self.disk_floors.clear();
        }
        let (memory, disk_floors) = (self.capacity.read_memory_state(), self.disk_floors.clone());
        let mut sample = Sample { memory, free_disk_bytes, disk_floors, ..Sample::default() };

        for (launch_id, launch) in launches {
            let state = self.states.entry(launch_id.clone()).or_default();
            state.members = members_by_launch.remove(launch_id).unwrap_or_default();
            let previous_temporary_bytes = state.temporary_bytes;
            sample.full_directories.extend(state.measure_directories(launch_id, launch));
            let temporary_growth = state.temporary_bytes.saturating_sub(previous_temporary_bytes);
            let mut previous_histories = std::mem::take(&mut state.histories);
            let mut members_by_role = BTreeMap::<_, Vec<_>>::new();
            state.members.iter().for_each(|member| members_by_role.entry(member.role).or_default().push(member));
            for (role, members) in members_by_role {
                let new_history = || History { max_free_disk_bytes: previous_free_bytes, ..History::default() };
                let mut history = previous_histories.remove(&role).unwrap_or_else(new_history);
                let written = history.update_counters(&members);
                // Truncating an old file cancels writes too, so a cancellation offsets only those of the same interval.
                let written_disk_bytes = written.disk_bytes.saturating_sub(written.cancelled_bytes);
                history.temporary_bytes =
                    (history.temporary_bytes + written.total_bytes.min(temporary_growth)).min(state.temporary_bytes);
                (history.disk_bytes, history.max_free_disk_bytes) = match is_reserve_intact {
                    true => (0, free_bytes),
                    false => (history.disk_bytes + written_disk_bytes, history.max_free_disk_bytes.max(free_bytes)),
                };
                // A command that has stopped writing is not responsible for a later decline.
                let decline = if written_disk_bytes > 0 { history.max_free_disk_bytes - free_bytes } else { 0 };
                sample.consumers.push(Consumer {
                    launch_id: launch_id.clone(),
                    owner: get_owner(launch),
                    role,
                    memory_bytes: members.iter().map(|member| member.resident_bytes).sum(),
                    thread_count: members.iter().map(|member| member.thread_count).sum(),
                    disk_bytes: history.disk_bytes.min(decline),
                    has_seen_intact_reserve: history.max_free_disk_bytes >= self.disk_reserve_bytes,
                    temporary_bytes: 0,
                });
                state.histories.insert(role, history);
            }
        }
        for consumer in &mut sample.consumers {
            consumer.temporary_bytes = self.states[&consumer.launch_id].get_temporary_share(consumer.role);
            consumer.memory_bytes += consumer.temporary_bytes;
        }
        sample
    }

    /// Records the free space of the last sample as the floor of `owner`, unless it has one.
    pub fn record_disk_floor(&mut self, owner: Owner) {
        self.disk_floors.entry(owner).or_insert(self.free_disk_bytes);
    }

    /// Call when sampling pauses, so that no command is charged for what other programs write in the meantime.
    pub fn reset_disk_history(&mut self) {
        self.free_disk_bytes = 0;
        for history in self.states.values_mut().flat_map(|state| state.histories.values_mut()) {
            (history.disk_bytes, history.max_free_disk_bytes) = (0, 0);
        }
    }

    pub fn free_directory(&mut self, FullDirectory { launch_id, path, .. }: &FullDirectory) {
        let Some(state) = self.states.get_mut(launch_id) else { return };
        for directory in state.directories.iter().filter(|directory| directory.path == *path) {
            directory.delete_largest_files();
            if directory.measure_space().is_full {
                state.reported_paths.insert(path);
            }
        }
        state.temporary_bytes = state.directories.iter().map(|directory| directory.measure_space().used_bytes).sum();
    }

    /// Replaces the memory usage of the consumers that `predicate` selects with their proportional share.
    pub fn refine_memory(&self, sample: &mut Sample, predicate: impl Fn(&Consumer) -> bool) {
        for consumer in sample.consumers.iter_mut().filter(|consumer| predicate(consumer)) {
            let state = &self.states[&consumer.launch_id];
            let members = state.members.iter().filter(|member| member.role == consumer.role);
            let (private_bytes, shared_bytes) = members
                .map(Member::measure_proportional_memory)
                .fold((0, 0), |total, member| (total.0 + member.0, total.1 + member.1));
            // A mapped file in an in-memory directory is in both.
            consumer.memory_bytes = private_bytes + shared_bytes.max(consumer.temporary_bytes);
        }
    }
}

pub fn get_owner(launch: &Launch) -> Owner {
    let target = &launch.target;
    if target.is_task { Owner::Task(target.project.clone(), target.thread) } else { Owner::Conversations }
}

impl History {
    /// Returns what `members` have written since the previous call.
    fn update_counters(&mut self, members: &[&Member]) -> WriteCounters {
        let previous = std::mem::take(&mut self.counters);
        for counters in members.iter().map(|member| member.read_write_counters()) {
            self.counters.total_bytes += counters.total_bytes;
            self.counters.disk_bytes += counters.disk_bytes;
            self.counters.cancelled_bytes += counters.cancelled_bytes;
        }
        WriteCounters {
            total_bytes: self.counters.total_bytes.saturating_sub(previous.total_bytes),
            disk_bytes: self.counters.disk_bytes.saturating_sub(previous.disk_bytes),
            cancelled_bytes: self.counters.cancelled_bytes.saturating_sub(previous.cancelled_bytes),
        }
    }
}

impl LaunchState {
    /// Updates `temporary_bytes`, and returns the full directories that have not been reported.
    fn measure_directories(&mut self, launch_id: &str, launch: &Launch) -> Vec<FullDirectory> {
        // Once the sandbox's init process has a child, its mounts are complete. No command can change them.
        let chain = Vec::from_iter(list_wrapper_chain(&launch.tree, &self.members));
        if let ([_, init, _, ..], []) = (&chain[..], &self.directories[..]) {
            let open_directory = |path| TemporaryDirectory::open(init.pid, path);
            self.directories = TEMPORARY_DIRECTORIES.into_iter().filter_map(open_directory).collect();
        }
        let mut full_directories = Vec::new();
        self.temporary_bytes = 0;
        for directory in &self.directories {
            let (path, space) = (directory.path, directory.measure_space());
            self.temporary_bytes += space.used_bytes;
            if !space.is_full {
                self.reported_paths.remove(path);
            } else if !self.reported_paths.contains(path) {
                let (launch_id, size_bytes) = (launch_id.to_owned(), space.size_bytes);
                full_directories.push(FullDirectory { launch_id, path, size_bytes });
            }
        }
        full_directories
    }

    /// Returns the part of the in-memory directories that counts as the memory of `role`. Files that no running command
    /// wrote count as the agent's, because only its exit frees them.
    fn get_temporary_share(&self, role: Role) -> u64 {
        match role {
            Role::AgentCommand(_) => self.histories[&role].temporary_bytes,
            Role::ProjectCommand => self.temporary_bytes,
            Role::Agent => {
                let commands = self.histories.iter().filter(|(role, _)| **role != Role::Agent);
                self.temporary_bytes.saturating_sub(commands.map(|(_, history)| history.temporary_bytes).sum())
            }
        }
    }
}
