//! The handle of a sandboxed process.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::sync::DropGuard;

use crate::launcher::{ChildProcesses, ProcessHandle};

pub struct SandboxedProcess {
    bwrap: Box<dyn ProcessHandle>,
    _forwarder: Option<DropGuard>,
}

impl SandboxedProcess {
    pub fn new(bwrap: Box<dyn ProcessHandle>, forwarder: Option<DropGuard>) -> Self {
        SandboxedProcess { bwrap, _forwarder: forwarder }
    }
}

#[async_trait]
impl ProcessHandle for SandboxedProcess {
    /// The init shell reports death by signal as exit code 128 + the signal number.
    async fn wait_for_exit(&mut self) -> Option<i32> {
        self.bwrap.wait_for_exit().await.filter(|code| !(129..=159).contains(code))
    }

    async fn terminate_tree(&mut self) {
        self.bwrap.terminate_tree().await;
    }

    fn get_children(&self) -> Arc<dyn ChildProcesses> {
        self.bwrap.get_children()
    }
}
