//! Answers the proxies' requests from the stored state. A request that changes nothing bypasses the engine, so an
//! allowed connection costs only reads.

use std::sync::Arc;

use async_trait::async_trait;
use tracing::warn;

use super::EngineHandle;
use crate::{
    domain::{
        AddressScope, ConnectionRequest, Event, GlobalState, Host, HostRefusal, HostVerdict, ProjectHosts, ProjectId,
        Settings, ThreadEvent, ThreadSelector,
    },
    ports::HostGate,
    rules,
};

impl EngineHandle {
    async fn try_authorize_connection(&self, request: &ConnectionRequest) -> anyhow::Result<HostVerdict> {
        let mut threads = Vec::new();
        for id in &request.threads {
            threads.extend(self.store.find_thread(&ThreadSelector::Thread(*id)).await?);
        }
        let global_state = self.store.load_global_state().await?;
        let verdict = rules::decide_connection(request, &threads, &global_state, &self.get_settings());
        if verdict == HostVerdict::Refuse(HostRefusal::AwaitingAnswer) {
            for thread in threads.iter().filter(|thread| rules::is_host_question_due(&request.host, thread)) {
                self.submit_event(Event::InThread(thread.id, ThreadEvent::HostRefused(request.host.clone()))).await?;
            }
        }
        Ok(verdict)
    }

    /// Submits `event` unless `is_needed` returns false for the stored hosts of `project`.
    async fn submit_host_event(&self, event: Event, project: &ProjectId, is_needed: impl Fn(&ProjectHosts) -> bool) {
        if !self.store.load_global_state().await.is_ok_and(|state| !is_needed(state.get_project_hosts(project))) {
            // This fails only during a shutdown, which also ends the command.
            let _ = self.submit_event(event).await;
        }
    }
}

#[async_trait]
impl HostGate for EngineHandle {
    async fn authorize_connection(&self, request: &ConnectionRequest) -> HostVerdict {
        self.try_authorize_connection(request).await.unwrap_or_else(|error| {
            warn!("cannot decide whether {} is allowed: {error}", request.host);
            HostVerdict::Refuse(HostRefusal::NotListed)
        })
    }

    async fn record_base_host(&self, project: &ProjectId, host: &Host, scope: AddressScope) {
        let event = Event::BaseHostContacted(project.clone(), host.clone(), scope);
        self.submit_host_event(event, project, |hosts| rules::should_learn_host(host, scope, hosts)).await;
    }

    async fn record_baseline(&self, project: &ProjectId) {
        self.submit_host_event(Event::BaselineEnded(project.clone()), project, |hosts| !hosts.has_baseline).await;
    }
}

/// The gate of a process without an engine, such as `doctor`. It has no threads, and stores nothing.
pub struct StatelessHostGate(Settings);

impl StatelessHostGate {
    pub fn new(settings: &Settings) -> Arc<Self> {
        Arc::new(StatelessHostGate(settings.clone()))
    }
}

#[async_trait]
impl HostGate for StatelessHostGate {
    async fn authorize_connection(&self, request: &ConnectionRequest) -> HostVerdict {
        rules::decide_connection(request, &[], &GlobalState::default(), &self.0)
    }

    async fn record_base_host(&self, _project: &ProjectId, _host: &Host, _scope: AddressScope) {}

    async fn record_baseline(&self, _project: &ProjectId) {}
}
