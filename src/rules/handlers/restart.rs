//! Handles a restart of the process.

use crate::domain::Thread;
use crate::rules::{
    Context,
    operations::{input_request, job, reservation},
};

/// Dispatches the job that was running when the previous process exited. A turn keeps its pending actions.
pub fn restart_running_step(thread: &mut Thread, cx: &mut Context) {
    input_request::close_permission_requests(
        "This request ended with a restart. The agent will ask again if it has to.",
        thread,
    );
    reservation::release_reservation(thread, cx);
    if let Some(running) = &mut thread.running {
        running.phase = None;
        if let Some(turn_request) = running.step.as_turn_request_mut() {
            turn_request.interrupted = true;
            running.restarted = true;
        }
    }
    job::dispatch_running_step(thread, cx);
}
