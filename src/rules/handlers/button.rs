//! Handles a click on a button of an input request.

use crate::domain::{
    AgentId, ButtonClick, CallerId, InputRequestKind, Pause, Reply, ReplyTo, Thread, TranscriptAuthor, TranscriptEntry,
    TurnReason, TurnRequest, User, make_plain_span, truncate_line,
};
use crate::rules::{
    Context, messages,
    operations::{host_question, pause, permission_request},
    policy::choices::{self, PauseChoice},
};
use crate::text;

pub fn handle_click(click: &ButtonClick, caller: CallerId, thread: Option<&mut Thread>, cx: &mut Context) {
    let reply = thread
        .filter(|thread| thread.workspace == click.origin.workspace)
        .and_then(|thread| apply_click(click, thread, cx))
        .unwrap_or_else(|| {
            Reply::from_error("This request has already been answered or has expired. No action was taken.")
        });
    cx.send_reply(&ReplyTo { caller: Some(caller), ..ReplyTo::default() }, reply);
}

/// Applies `click` and returns the reply, or `None` if the input request is no longer open or has no such button.
fn apply_click(click: &ButtonClick, thread: &mut Thread, cx: &mut Context) -> Option<Reply> {
    permission_request::expire_permission_requests(thread, cx);
    let input_request = thread.input_requests.iter().find(|request| request.id == click.button.input_request);
    match input_request.filter(|request| request.outcome.is_none())?.kind.clone() {
        InputRequestKind::Host(host) => {
            let choice = *choices::HOST_CHOICES.get(click.button.index)?;
            Some(host_question::apply_host_choice(choice, &host, &click.user, thread, cx))
        }
        InputRequestKind::Permission { request, command_prefix, .. } => {
            let choices = choices::list_permission_choices(command_prefix.as_deref());
            Some(permission_request::apply_permission_choice(
                choices.get(click.button.index)?,
                request,
                &click.user,
                thread,
                cx,
            ))
        }
        InputRequestKind::Pause => {
            let Pause { agent, reason } = thread.pause.clone()?;
            let choices = choices::list_pause_choices(&reason);
            Some(apply_pause_choice(choices.get(click.button.index)?, &agent, &click.user, thread, cx))
        }
    }
}

fn apply_pause_choice(
    choice: &PauseChoice,
    agent: &AgentId,
    user: &User,
    thread: &mut Thread,
    cx: &mut Context,
) -> Reply {
    match choice {
        PauseChoice::Continue => {
            pause::continue_thread(user, thread, cx);
            Reply::ok("Continuing.")
        }
        PauseChoice::Other => Reply::ok(format!("Write your answer in the thread, starting with `@{agent}`.")),
        PauseChoice::Answer(response) => {
            let turn_request = TurnRequest::new(agent, TurnReason::Message, thread.get_next_seq());
            cx.record_entry(thread, TranscriptEntry::new(TranscriptAuthor::User(user.name.clone()), response));
            let outcome = text![make_plain_span(&user.name), " chose: ", make_plain_span(truncate_line(response, 200))];
            pause::reset_limits_and_resume(outcome, thread, cx);
            thread.step_queue.enqueue_user_turn(turn_request);
            thread.engaged = true;
            Reply::ok(text!["You chose: ", make_plain_span(messages::format_answer_label(response))])
        }
    }
}
