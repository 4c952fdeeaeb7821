//! The monitor's thread: samples, decides and terminates. It is a dedicated thread, so it needs no new thread or process
//! when a fork loop has exhausted them.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use tokio::sync::broadcast;
use tracing::{error, warn};

use super::{
    explanation::explain_violation,
    policy::{self, Cause, MAX_INTERVAL, MIN_INTERVAL, ResourceLimits, Role, Scope, Violation},
    process_table::{Launch, Launches},
    sampler::{Sampler, get_owner},
    termination::StoppedProcesses,
};
use crate::domain::ThreadId;

/// The interval is at least this multiple of a sample's duration, up to `MAX_INTERVAL`.
const DUTY_CYCLE_FACTOR: u32 = 20;

/// Tells `thread` that a limit was enforced on its agent.
#[derive(Clone, Debug)]
pub struct LimitNotice {
    pub thread: ThreadId,
    pub text: String,
}

/// A running turn.
pub struct Turn {
    /// `None` if the agent is not on this machine.
    pub launch_id: Option<String>,
    pub working_directory: PathBuf,
}

pub enum Request {
    AddLaunch(Arc<Launch>),
    RemoveLaunch(String),
    BeginTurn(ThreadId, Turn),
    EndTurn(ThreadId),
}

pub struct Monitor {
    pub limits: ResourceLimits,
    pub sampler: Sampler,
    pub state_directory: PathBuf,
    pub notices: broadcast::Sender<LimitNotice>,
    pub launches: Launches,
    pub turns: HashMap<ThreadId, Turn>,
}

impl Monitor {
    /// Serves `requests` until all senders are dropped. Samples only while a turn or a command is running.
    pub fn run_loop(mut self, requests: &Receiver<Request>) {
        let mut next_sample_at: Option<Instant> = None;
        loop {
            let request = match next_sample_at.map(|time| time.checked_duration_since(Instant::now())) {
                Some(Some(timeout)) => requests.recv_timeout(timeout),
                Some(None) => Err(RecvTimeoutError::Timeout),
                None => requests.recv().map_err(RecvTimeoutError::from),
            };
            match request {
                Ok(request) => {
                    self.handle_request(request);
                    next_sample_at.get_or_insert_with(Instant::now);
                }
                Err(RecvTimeoutError::Timeout) => {
                    // A slow sample must not leave the launches out of date.
                    requests.try_iter().for_each(|request| self.handle_request(request));
                    let interval = catch_unwind(AssertUnwindSafe(|| self.enforce_limits())).unwrap_or_else(|_| {
                        error!("the resource monitor panicked, and skips one sample");
                        Some(MAX_INTERVAL)
                    });
                    if interval.is_none() {
                        self.sampler.reset_disk_history();
                    }
                    next_sample_at = interval.map(|interval| Instant::now() + interval);
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn handle_request(&mut self, request: Request) {
        match request {
            Request::AddLaunch(launch) => {
                self.sampler.table.invalidate_pid(launch.tree.root_pid);
                self.launches.insert(launch.tree.launch_id.clone(), launch);
            }
            Request::RemoveLaunch(launch_id) => {
                self.launches.remove(&launch_id);
                self.sampler.states.remove(&launch_id);
            }
            Request::BeginTurn(thread, turn) => drop(self.turns.insert(thread, turn)),
            Request::EndTurn(thread) => drop(self.turns.remove(&thread)),
        }
    }

    /// Takes one sample and acts on it. Returns the time until the next one, or `None` if nothing is running.
    fn enforce_limits(&mut self) -> Option<Duration> {
        if self.launches.is_empty() {
            return None;
        }
        let started_at = Instant::now();
        let mut sample = self.sampler.take_sample(&self.launches);
        let interval = policy::select_interval(&sample, &self.limits);
        // Resident sizes are upper bounds, so a violation is confirmed with the slower, exact measurement.
        let mut refined_owners = Vec::new();
        let violation = loop {
            let violation = policy::find_violation(&sample, &self.limits);
            let owners = match &violation {
                Some(Violation { cause: Cause::TaskMemory { .. }, launch_id, .. }) => {
                    vec![get_owner(&self.launches[launch_id])]
                }
                Some(Violation { cause: Cause::MachineMemory { .. }, .. }) => {
                    self.launches.values().map(|launch| get_owner(launch)).collect()
                }
                _ => break violation,
            };
            let owners = Vec::from_iter(owners.into_iter().filter(|owner| !refined_owners.contains(owner)));
            if owners.is_empty() {
                break violation;
            }
            self.sampler.refine_memory(&mut sample, |consumer| owners.contains(&consumer.owner));
            refined_owners.extend(owners);
        };
        if let Some(violation) = violation {
            self.handle_violation(&violation);
            return Some(MIN_INTERVAL);
        }
        let is_active = !self.turns.is_empty() || sample.consumers.iter().any(|consumer| consumer.role != Role::Agent);
        is_active.then(|| interval.max(started_at.elapsed() * DUTY_CYCLE_FACTOR).min(MAX_INTERVAL))
    }

    fn handle_violation(&mut self, violation: &Violation) {
        let launch = self.launches[&violation.launch_id].clone();
        let processes = StoppedProcesses::stop_selected(&mut self.sampler.table, &self.launches, violation);
        let mut largest_output = None;
        match &violation.cause {
            Cause::TemporarySpace(full_directory) => self.sampler.free_directory(full_directory),
            // The command has exited since the sample.
            _ if processes.0.is_empty() => return,
            Cause::DiskReserve { .. } => {
                self.sampler.record_disk_floor(get_owner(&launch));
                largest_output = processes.find_largest_output(&self.state_directory);
            }
            _ => {}
        }
        let text = explain_violation(violation, &launch, &processes.0, largest_output);
        let (line, threads) = (text.replace('\n', " "), self.find_threads(&launch, violation.scope, &processes));
        warn!(project = %launch.target.project, threads = ?Vec::from_iter(threads.iter().map(|thread| thread.0)), "{line}");
        if !launch.is_agent {
            let _ = launch.termination_reason.set(text);
            return;
        }
        if violation.scope != Scope::Launch {
            processes.write_to_stderr(&format!("\nthreadcrew: {line}\n"));
        }
        for thread in threads {
            // This fails if nothing has subscribed, as in `doctor`.
            let _ = self.notices.send(LimitNotice { thread, text: line.clone() });
        }
    }

    /// Returns the threads to notify. Conversations share a launch, so they are those with a turn in `launch`: all of
    /// them if `scope` is the whole launch, and otherwise those that have one of `processes` in their working directory.
    fn find_threads(&self, launch: &Launch, scope: Scope, processes: &StoppedProcesses) -> Vec<ThreadId> {
        if launch.target.is_task {
            return vec![launch.target.thread];
        }
        let directories = Vec::from_iter(
            processes.0.iter().flat_map(|member| std::fs::read_link(format!("/proc/{}/cwd", member.pid))),
        );
        let is_affected = |turn: &Turn| {
            turn.launch_id.as_ref() == Some(&launch.tree.launch_id)
                && (scope == Scope::Launch || directories.iter().any(|cwd| cwd.starts_with(&turn.working_directory)))
        };
        self.turns.iter().filter(|(_, turn)| is_affected(turn)).map(|(thread, _)| *thread).collect()
    }
}
