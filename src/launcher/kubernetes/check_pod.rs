//! A pod that runs one check. It does not mount the task's volume, and no agent runs in it.

use super::{pod::ManagedPod, pod_pool::PodLease};
use crate::launcher::LaunchError;

/// Keeps a check's pod between its commands, and deletes it when dropped.
pub struct CheckPodGuard(pub PodLease);

impl Drop for CheckPodGuard {
    fn drop(&mut self) {
        let mut used_uid = None;
        // A pod that has run no command is kept, because it may be waiting for a node or an image, and the check is
        // about to be retried.
        self.0.state.send_modify(|state| {
            if state.pinned_uid.take().is_some() {
                (used_uid, state.is_ready) = (state.uid.take(), false);
            }
        });
        if let Some(uid) = used_uid {
            self.0.delete_in_background(uid);
        }
    }
}

impl ManagedPod {
    /// Fails with a transient error if earlier commands of the check ran in a pod other than `uid`, because their files
    /// were deleted with that pod.
    pub fn pin_uid(&self, uid: &str) -> Result<(), LaunchError> {
        let mut is_same_pod = false;
        self.state.send_modify(|state| is_same_pod = state.pinned_uid.get_or_insert_with(|| uid.to_owned()) == uid);
        is_same_pod
            .then_some(())
            .ok_or_else(|| LaunchError::Unavailable(format!("the pod `{}` was replaced", self.name)))
    }
}
