//! Parser tests: examples, and random input composed of significant fragments.

use proptest::{prelude::*, sample::select};

use super::world::build_settings;
use crate::{domain::*, rules::parse};

#[test]
fn reply_tags_are_stripped_from_response() {
    let inputs = [
        "[[reply_to_current]] ok",
        "ok [[ Reply_To_Current ]]",
        "[reply_to_current]] ok",
        "[[reply_to_current ok",
        "reply_to_current]]\nok",
    ];
    for input in inputs {
        let response = parse::parse_response(input);
        assert_eq!((response.text.as_str(), response.reply_tag), ("ok", Some(parse::ReplyTag::Current)), "{input}");
    }
    assert_eq!(
        parse::parse_response("[[reply_to: 17.5]] ok").reply_tag,
        Some(parse::ReplyTag::Message(MessageId::new("17.5")))
    );
    for text in ["Start with `[[reply_to_current]]`.", "Set reply_to: 5 in the header.", "Say NO_REPLY to stay silent."]
    {
        assert_eq!(parse::parse_response(text).text, text);
    }
}

#[test]
fn mentions_in_code_quotes_and_addresses_are_ignored() {
    let find_mentions =
        |text| parse::find_mentioned_agents(text, &build_settings()).iter().map(AgentId::to_string).collect::<Vec<_>>();
    assert_eq!(find_mentions("(@QA), **@lead**'s turn. @qa again, then @builder."), ["qa", "lead", "builder"]);
    assert_eq!(find_mentions("> @qa said\n@lead over to you"), ["lead"]);
    let non_mentions =
        ["`@qa`", "```\n@qa\n```", "> @qa", ">>> all\n\n@qa", "me@qa.com", "@qa/core", "x.com/@qa", "@qa-team", "@qas"];
    non_mentions.into_iter().for_each(|text| assert!(find_mentions(text).is_empty(), "{text}"));
}

#[test]
fn parser_accepts_positional_and_named_arguments() {
    let build_assign_command = |task: &str, agent: Option<&str>, after: Option<u32>| Command::Assign {
        task: task.into(),
        agent: agent.map(Into::into),
        project: None,
        blocked_by: after.map(IssueNumber),
        base: None,
    };
    let parse_command = |line| parse::parse_command_line(line).map(|invocation| invocation.command);
    assert_eq!(parse_command("ASSIGN  task:143\tafter:#142 "), Ok(build_assign_command("143", None, Some(142))));
    assert_eq!(
        parse_command("assign agent:qa fix agent:x in docs"),
        Ok(build_assign_command("fix agent:x in docs", Some("qa"), None))
    );
    assert_eq!(parse_command("memory"), Ok(Command::Memory { note_to_delete: None, project: None }));
    assert_eq!(parse::parse_command_line("stop t7").unwrap().task, Some(TaskName::Number(TaskNumber(7))));
    let schedule = ScheduleCommand::Add {
        cron: "0 9 * * 1-5".into(),
        timezone: None,
        task: "Triage it".into(),
        agent: None,
        project: None,
    };
    assert_eq!(parse_command("schedule add 0 9 * * 1-5 Triage it"), Ok(Command::Schedule(schedule)));
    let misspelled_zone_result = parse_command("schedule add @daily Europe/Londn digest");
    assert!(matches!(misspelled_zone_result, Ok(Command::Schedule(ScheduleCommand::Add { timezone: Some(_), .. }))));
    for text in ["Japan digest", "digest Japan", "timezone:Japan digest"] {
        let result =
            parse::parse_command_arguments("schedule add", &[("cron", "@daily".into()), ("task", text.into())]);
        let (cron, timezone) = ("@daily".into(), Some("Japan".into()));
        let digest = ScheduleCommand::Add { cron, timezone, task: "digest".into(), agent: None, project: None };
        assert_eq!(result.unwrap().command, Command::Schedule(digest), "{text}");
    }
    let parse_schedule = |line| match parse_command(line) {
        Ok(Command::Schedule(ScheduleCommand::Add { cron, timezone, task, .. })) => {
            format!("{cron}|{timezone:?}|{task}")
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(parse_schedule("schedule add @daily Tidy up Asia/Tokyo"), "@daily|Some(\"Asia/Tokyo\")|Tidy up");
    assert_eq!(parse_schedule("schedule add @daily Convert the logs to UTC"), "@daily|None|Convert the logs to UTC");
    assert_eq!(parse_schedule("schedule add 0 0 9 * * 1-5 Triage"), "0 0 9 * * 1-5|None|Triage");
    assert!(parse_command("access grant x").unwrap_err().starts_with("Use `access allow who` or "));
}

#[test]
fn parser_distinguishes_issue_lists_from_descriptions() {
    let parse_list = |text| {
        let list = parse::parse_issue_list(text, &build_settings())?;
        Some((
            Vec::from_iter(list.issues.iter().map(|issue| issue.number.0)),
            list.agent,
            list.blocked_by.map(|issue| issue.0),
        ))
    };
    for text in ["issue 20", "Fix #20 please", "work on https://github.com/acme/web/issues/20", "review PR 20"] {
        assert_eq!(parse_list(text), Some((vec![20], None, None)), "{text}");
    }
    for text in ["21 agent: qa after 20", "21 qa web 20", "fix #21 qa after: #20"] {
        assert_eq!(parse_list(text), Some((vec![21], Some("qa"), Some(20))), "{text}");
    }
    for text in ["fix 500", "fix #20 quickly", "review #20", "20 after lunch"] {
        assert_eq!(parse_list(text), None, "{text}");
    }
    assert_eq!(parse::find_issue_reference("Undo 3 commits (#20).").map(|issue| issue.number), Some(IssueNumber(20)));
}

#[test]
fn every_command_spec_parses_without_help_fallback() {
    for spec in COMMANDS {
        let arguments: Vec<_> = spec.arguments.iter().map(|argument| (argument.name, "1".to_owned())).collect();
        let command = parse::parse_command_arguments(spec.name, &arguments).unwrap().command;
        assert_eq!(command == Command::Help, spec.name == "help");
    }
}

#[test]
fn allow_prefix_excludes_wrapped_and_compound_commands() {
    let cases = [
        ("pnpm test --watch", Some("pnpm test")),
        ("npm run build -- -v", Some("npm run build")),
        ("rm -rf target", Some("rm -rf target")),
        ("sh -c 'make all'", Some("sh -c 'make all'")),
        ("sudo make", None),
        ("A=1 make", None),
        ("make && make install", None),
    ];
    cases.into_iter().for_each(|(command, expected_prefix)| {
        assert_eq!(parse::extract_command_prefix(command).as_deref(), expected_prefix)
    });
}

fn generate_string(fragments: &'static [&'static str]) -> impl Strategy<Value = String> {
    let fragment =
        prop_oneof![9 => select(fragments).prop_map(str::to_owned), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(fragment, 0..14).prop_map(|fragments| fragments.concat())
}

const CRON_FIELD_FRAGMENTS: &[&str] =
    &["*", "*", "*", "*/7", "0", "1", "2", "2,3", "5-1", "1-31/9", "7", "29", "mon", "dec", "-", "/", ",", "60"];

proptest! {
    #![proptest_config(super::build_proptest_config())]

    #[test]
    fn compound_command_never_matches_prefix(rest in generate_string(&[" ", "x", ";", "&", "|", "$(", "`", ">", "\n", "'"])) {
        let is_compound = rest.trim_end().contains([';', '&', '|', '$', '`', '>', '\n']);
        let has_prefix = parse::has_command_prefix(&format!("make test {rest}"), "make test");
        prop_assert!(!(is_compound && has_prefix));
    }

    #[test]
    fn valid_cron_expression_always_has_next_run(
        fields in prop::collection::vec(prop::collection::vec(select(CRON_FIELD_FRAGMENTS), 1..=1).prop_union(prop::collection::vec(select(CRON_FIELD_FRAGMENTS), 1..3)), 5),
        time_zone in select(TimeZone::list_names()),
        minutes in 0..2 * 525_600i64,
    ) {
        let expression = fields.iter().map(|field| field.concat()).collect::<Vec<_>>().join(" ");
        let after = "2027-01-01T00:00:00Z".parse::<Time>().unwrap() + chrono::TimeDelta::minutes(minutes);
        if let Ok(crontab) = Crontab::parse(&expression) {
            prop_assert!(crontab.find_next_run(after, &TimeZone::from_name(&time_zone).unwrap()).is_some_and(|next| next > after), "{expression}");
        }
    }
}

#[test]
fn every_defined_command_has_its_own_parser() {
    for spec in COMMANDS.iter() {
        let required_arguments = spec.arguments.iter().filter(|argument| argument.required);
        let arguments: Vec<_> = required_arguments.map(|argument| (argument.name, "1".to_owned())).collect();
        let command = parse::parse_command_arguments(spec.name, &arguments).unwrap().command;
        assert_eq!(command == Command::Help, spec.name == "help", "{}", spec.name);
    }
    assert!(parse::parse_command_arguments("unknown", &[]).is_err());
}
