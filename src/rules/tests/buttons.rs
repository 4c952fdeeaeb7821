//! Tests of the mapping from a button's index to its choice.

use super::world::{THREAD, build_chat_context, build_user, start_task};
use crate::domain::*;

/// Requests permission for `action`, replaces every stored label, and clicks the button at `index`. Returns whether the
/// action was allowed, or `None` if the request is unresolved.
fn click_permission_button(action: &Action, index: usize) -> Option<bool> {
    let mut state = start_task();
    state.send_job_event(THREAD, JobEvent::Permission(RequestId(1), action.clone(), RuntimeId::new("any")));
    let thread = state.threads.get_mut(&THREAD).unwrap();
    let buttons = &mut thread.input_requests[0].message.buttons;
    buttons.iter_mut().for_each(|button| button.label = "Label from another version".into());
    let button = ButtonId { index, ..buttons[0].id };
    let click = ButtonClick { button, user: build_user("ana"), origin: build_chat_context(Some(thread)) };
    state.apply_event(Event::ButtonClicked(click, CallerId(1)));
    state.decisions.last().unwrap().signals.iter().find_map(|signal| match signal {
        Signal::ResolvePermission { allow, .. } => Some(*allow),
        _ => None,
    })
}

#[test]
fn permission_depends_on_button_index_and_not_on_label() {
    let click_each_index = |action| [0, 1, 2, 3, 4].map(|index| click_permission_button(&action, index));
    let command = Action::Run { command: "make".into() };
    assert_eq!(click_each_index(command), [Some(true), Some(true), Some(true), Some(false), None]);
    let tool = Action::Other { title: "fetch".into(), detail: String::new() };
    assert_eq!(click_each_index(tool), [Some(true), Some(true), Some(false), None, None]);
}
