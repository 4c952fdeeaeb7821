//! Tracks the threads that wait for a condition of the whole crew, and reevaluates them when it may have changed.

use crate::domain::{ChatThreadStatus, PauseReason, Thread, ThreadEvent};
use crate::rules::Context;

pub fn defer_thread(thread: &Thread, cx: &mut Context) {
    cx.global_state.deferred_threads.insert(thread.id);
}

/// The scheduler defers each thread again if it still cannot proceed.
pub fn reevaluate_deferred_threads(cx: &mut Context) {
    for thread_id in std::mem::take(&mut cx.global_state.deferred_threads) {
        cx.send_thread_event(thread_id, ThreadEvent::Reevaluate);
    }
}

pub fn has_daily_limit_pause(thread: &Thread) -> bool {
    thread.chat_status != ChatThreadStatus::Deleted
        && thread.pause.as_ref().is_some_and(|pause| pause.reason == PauseReason::CostLimit { daily: true })
}

/// Records whether `thread` has the notice of the daily limit. If it no longer has, for example because its task was
/// cancelled, a thread that is still held posts the next one.
pub fn track_daily_limit_notice(thread: &Thread, cx: &mut Context) {
    if has_daily_limit_pause(thread) {
        cx.global_state.daily_limit_thread.get_or_insert(thread.id);
        defer_thread(thread, cx);
    } else if cx.global_state.daily_limit_thread.take_if(|thread_id| *thread_id == thread.id).is_some() {
        reevaluate_deferred_threads(cx);
    }
}
