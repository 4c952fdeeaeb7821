//! Shows a job's progress: its phase in the thread's state, a typing indicator for a turn, and then one message that is
//! edited. A short job shows none of them.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::JobContext;
use crate::{
    domain::{
        ChatAddress, Job, JobEvent, JobSpec, MessageId, OutgoingMessage, Progress, ThreadSelector, make_plain_span,
    },
    ports::{Activity, Chat, Priority},
    rules,
};

/// Storing a phase takes a commit, which would delay the result of a short job.
const PHASE_DELAY: Duration = Duration::from_millis(400);
const TYPING_DELAY: Duration = Duration::from_millis(400);
const TYPING_INTERVAL: Duration = Duration::from_secs(9);
const MESSAGE_DELAY: Duration = Duration::from_secs(2);
const MIN_EDIT_INTERVAL: Duration = Duration::from_secs(4);
/// Updates the displayed elapsed time while the activity and the phase do not change.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

/// Never completes. The caller drops the future when the job ends.
pub(super) async fn show_progress(context: &JobContext, job: &Job, activity: watch::Receiver<Activity>) {
    tokio::join!(forward_phases(context), show_progress_message(context, job, activity));
}

async fn forward_phases(context: &JobContext) {
    let (mut phase_receiver, mut reported_phase) = (context.phase.subscribe(), None);
    sleep(PHASE_DELAY).await;
    while let Ok(phase) = phase_receiver.wait_for(|phase| *phase != reported_phase).await.map(|phase| *phase) {
        reported_phase = phase;
        context.report_event(JobEvent::PhaseChanged(phase)).await;
    }
}

async fn show_progress_message(context: &JobContext, job: &Job, mut activity: watch::Receiver<Activity>) {
    let Some(address) = &job.progress_address else { return };
    let Some(chat) = context.services.chats.get(&address.workspace) else { return };
    let agent = match &job.spec {
        JobSpec::Turn(spec) => Some(&spec.agent),
        JobSpec::Checkout(..) => None,
    };
    let (start_time, mut phase) = (Instant::now(), context.phase.subscribe());
    let render_line = |activity: &mut watch::Receiver<Activity>, phase: &mut watch::Receiver<_>| {
        let Activity { description, step } = activity.borrow_and_update().clone();
        let mut description = rules::describe_job_progress(&job.spec, *phase.borrow_and_update()).or(description);
        description.iter_mut().for_each(|description| context.services.redactor.redact_text(description));
        rules::format_progress_line(description.as_deref(), step, start_time.elapsed())
    };

    let typing_loop = async {
        let Some(agent) = agent else { return std::future::pending().await };
        sleep(TYPING_DELAY).await;
        loop {
            chat.send_typing(address, agent).await;
            sleep(TYPING_INTERVAL).await;
        }
    };
    let ready_to_post = async {
        sleep(MESSAGE_DELAY).await;
        if agent.is_some() {
            // Time out so that platforms without a typing indicator show progress even if the agent reports no activity.
            tokio::select! {
                _ = timeout(TYPING_INTERVAL, activity.wait_for(|activity| *activity != Activity::default())) => {}
                _ = phase.wait_for(Option::is_some) => {}
            }
        }
        chat.wait_for_capacity(address, agent).await;
    };
    tokio::select! { () = ready_to_post => {}, () = typing_loop => {} }

    context.report_event(JobEvent::Progress(render_line(&mut activity, &mut phase))).await;
    let mut message_id = None;
    loop {
        sleep(MIN_EDIT_INTERVAL).await;
        tokio::select! {
            Ok(()) = activity.changed() => {}
            Ok(()) = phase.changed() => {}
            () = sleep(REFRESH_INTERVAL) => {}
        }
        if message_id.is_none() {
            message_id = find_progress_message(context).await;
        }
        if let Some(message_id) = &message_id {
            let line = make_plain_span(render_line(&mut activity, &mut phase));
            let message = OutgoingMessage { author: agent.cloned(), ..OutgoingMessage::new(line) };
            edit_progress_message(chat.as_ref(), address, message_id, &message).await;
        }
    }
}

async fn find_progress_message(context: &JobContext) -> Option<MessageId> {
    match context.engine.store.find_thread(&ThreadSelector::Thread(context.thread)).await.ok()??.running?.progress {
        Progress::Posted(message_id) => Some(message_id),
        Progress::None | Progress::Requested => None,
    }
}

async fn edit_progress_message(
    chat: &dyn Chat,
    address: &ChatAddress,
    message_id: &MessageId,
    message: &OutgoingMessage,
) {
    if let Some(chunk) = chat.render_message(message).await.ok().and_then(|mut chunks| chunks.pop()) {
        // Errors are ignored, because the next edit supersedes this one.
        let _ = chat.edit_message(address, message_id, &chunk, Priority::BestEffort).await;
    }
}
