//! Invariants that hold for any sequence of messages, handoffs, changes on GitHub, failures and restarts.

use std::cell::RefCell;

use proptest::{prelude::*, sample::select, test_runner::TestRunner};

use super::{
    actions::{MESSAGES, SimulationAction, generate_chat_action, generate_forge_actions},
    simulation::Simulation,
};

proptest! {
    #![proptest_config(super::build_proptest_config())]

    #[test]
    fn invariants_hold_for_any_action_sequence(first_message in select(&MESSAGES[..3]), actions in prop::collection::vec(generate_chat_action(), 0..150)) {
        Simulation::run_actions(false, first_message, &actions);
    }
}

/// Each of these texts must be posted in some case, which shows that the search reaches its transition.
const FORGE_TRANSITION_TEXTS: &[&str] = &[
    "Opened PR #",
    "Updated PR #",
    "was merged.",
    "was closed.",
    "It does not include changes made after its last push",
    "feedback. Back to",
    "had 4 feedback rounds",
    "still has its failed check or conflict",
    "complete, closed by GitHub",
    "Waiting until #",
    "Paused: the check also fails on",
    "was closed without being completed",
];

#[test]
fn invariants_hold_for_any_sequence_of_github_changes() {
    let unreached_texts = RefCell::new(FORGE_TRANSITION_TEXTS.to_vec());
    let strategy = prop::collection::vec(generate_forge_actions(), 0..80);
    let result = TestRunner::new(super::build_proptest_config()).run(&strategy, |action_groups| {
        let actions = [vec![SimulationAction::FlushOutbox], action_groups.concat()].concat();
        let state = Simulation::run_actions(true, "!assign 1", &actions);
        unreached_texts.borrow_mut().retain(|text| state.count_messages_containing(text) == 0);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(unreached_texts.into_inner(), [""; 0], "no case reached these transitions");
}
