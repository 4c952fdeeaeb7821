//! Handles changes to a task's issue or pull request on GitHub.

use crate::domain::{
    Feedback, ForgeEvent, IssueNumber, PauseReason, PullRequestState, Task, TaskOutcome, Thread, TranscriptAuthor,
    TranscriptEntry, TurnReason, TurnRequest, make_plain_span, truncate_line,
};
use crate::rules::{
    Context, messages,
    operations::{summary, task::lifecycle},
};
use crate::text;

/// After this many feedback rounds without user input, the next round pauses the thread.
const MAX_FEEDBACK_ROUNDS: u32 = 3;

pub fn handle_forge_event(event: ForgeEvent, thread: &mut Thread, cx: &mut Context) {
    let Some(task) = thread.task.as_mut().filter(|task| is_event_current(&event, task)) else { return };
    match event {
        ForgeEvent::Unblocked => task.blocked_by = None,
        ForgeEvent::Feedback(number, feedback) => handle_pull_request_feedback(number, feedback, thread, cx),
        ForgeEvent::DependencyAbandoned => {
            let (Some(blocking_issue), Some(owner)) = (task.blocked_by.take(), thread.owner.clone()) else { return };
            let reason = format!("the blocking issue #{blocking_issue} was closed without being completed");
            thread.step_queue.enqueue_pause(&owner, PauseReason::from_error(reason));
        }
        ForgeEvent::IssueClosed | ForgeEvent::IssueClosedNotPlanned => {
            task.ignores_issue_close = true;
            let is_completed = event == ForgeEvent::IssueClosed;
            close_task(
                if is_completed { TaskOutcome::Closed("GitHub".to_owned()) } else { TaskOutcome::Cancelled },
                thread,
                cx,
            );
        }
        ForgeEvent::Merged(_) | ForgeEvent::PullRequestClosed(_) => {
            let Some(pull) = &mut task.pull_request else { return };
            let is_merged = matches!(event, ForgeEvent::Merged(_));
            pull.state = if is_merged { PullRequestState::Merged } else { PullRequestState::Closed };
            let line = format!("PR #{} was {}.", pull.number, if is_merged { "merged" } else { "closed" });
            let unmerged_warning = (is_merged && thread.get_open_task().is_some()).then(|| {
                text![
                    " ",
                    cx.mention_requester(thread),
                    " It does not include changes made after its last push. Send a message here to finish them."
                ]
            });
            cx.post_and_record_notice(thread, text![line, unmerged_warning]);
            close_task(
                if is_merged { TaskOutcome::Closed("its merge".to_owned()) } else { TaskOutcome::Cancelled },
                thread,
                cx,
            );
        }
    }
}

/// Returns true if `task` still follows the issue or pull request of `event`. It may have changed during the poll.
fn is_event_current(event: &ForgeEvent, task: &Task) -> bool {
    match event {
        ForgeEvent::Merged(number) | ForgeEvent::PullRequestClosed(number) | ForgeEvent::Feedback(number, _) => {
            task.get_open_pull_request().is_some_and(|pull| pull.number == *number)
        }
        ForgeEvent::IssueClosed | ForgeEvent::IssueClosedNotPlanned => task.get_watched_issue().is_some(),
        ForgeEvent::Unblocked | ForgeEvent::DependencyAbandoned => task.blocked_by.is_some(),
    }
}

fn close_task(outcome: TaskOutcome, thread: &mut Thread, cx: &mut Context) {
    if thread.get_open_task().is_some() {
        // The task was closed outside the thread, so keep the turns for queued user messages.
        let message_turns = thread.step_queue.iter_turns().filter(|turn_request| turn_request.message_count > 0);
        let message_turns: Vec<_> = message_turns
            .map(|turn_request| TurnRequest { reason: TurnReason::Message, ..turn_request.clone() })
            .collect();
        lifecycle::abort_task(outcome, thread, cx);
        message_turns.into_iter().for_each(|turn_request| thread.step_queue.enqueue_user_turn(turn_request));
    } else {
        thread.step_queue.enqueue_cleanup();
    }
}

fn handle_pull_request_feedback(
    number: IssueNumber,
    mut feedback: Vec<Feedback>,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let accepts_feedback = thread.can_accept_feedback();
    let task = thread.task.as_mut().filter(|_| accepts_feedback);
    let (Some(pull), Some(owner)) = (task.and_then(|task| task.pull_request.as_mut()), thread.owner.clone()) else {
        return;
    };
    feedback.retain(|item| !pull.handled_feedback_keys.contains(&item.key));
    if feedback.is_empty() {
        return;
    }
    pull.handled_feedback_keys.extend(feedback.iter().map(|item| item.key.clone()));
    pull.feedback_rounds += 1;
    let round_count = pull.feedback_rounds;

    thread.step_queue.enqueue_branch_sync();
    let item_tag = lifecycle::reopen_task(TurnReason::Feedback, thread);
    for item in &feedback {
        cx.record_entry(
            thread,
            TranscriptEntry::new(TranscriptAuthor::Unverified(format!("PR #{number}: {}", item.summary)), &item.text),
        );
    }
    let headlines = feedback.iter().map(|item| item.summary.as_str()).collect::<Vec<_>>().join("; ");
    cx.post_notice(
        thread,
        text![
            format!("PR #{number}: "),
            make_plain_span(truncate_line(&headlines, 400)),
            format!(". Back to {owner}. {item_tag}")
        ],
    );
    if let Some(pause) = &thread.pause {
        summary::post_pause_summary(&messages::describe_pause(pause, cx.settings), thread, cx);
    } else if round_count > MAX_FEEDBACK_ROUNDS {
        let reason = format!("PR #{number} had {round_count} feedback rounds");
        thread.step_queue.enqueue_pause(&owner, PauseReason::from_error(reason));
    }
}
