//! Property test: for any Markdown from an agent, each platform accepts the message, displays all of it and notifies
//! nobody.

use std::sync::Arc;

use proptest::{prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};
use threadcrew::{
    chat::discord::Discord,
    config::{DiscordConfig, Token},
    domain::{
        AgentId, Button, ButtonId, ButtonStyle, ChannelId, ChatAddress, InputRequestId, OutgoingMessage, ThreadId,
        WorkspaceId,
    },
    ports::{Chat, Priority},
};

use crate::support::{
    discord::FakeDiscord,
    install_tls_provider,
    platform::Platform,
    slack::{FakeSlack, create_adapter},
};

const CASE_COUNT: usize = 120;
/// Each occurrence is replaced with a numbered word, so that lost text can be detected.
const WORD_PLACEHOLDER: &str = "\u{1}";

fn build_markdown_strategy(mention: String) -> impl Strategy<Value = String> {
    let syntax_fragments = [
        "\n",
        "\n",
        "\n\n",
        "\r\n",
        " ",
        "    ",
        "\t",
        "```",
        "\n```\n",
        "\n```rust\n",
        "\n~~~\n",
        "`",
        "``",
        "\n# ",
        "\n## ",
        "\n##### ",
        "\n#\n",
        "\n===\n",
        "\n---\n",
        "***",
        "**",
        "_",
        "~~",
        "||",
        "\n> ",
        "\n>>> ",
        "\n- ",
        "\n- [x] ",
        "\n1. ",
        "|",
        " | ",
        "\n|---|:-:|\n",
        "\n| a | b |\n|-|-|\n| ",
        "[",
        "](https://x.test/a_b)",
        "![",
        "<",
        ">",
        "&",
        "&amp;",
        "<div>",
        "<!-- ",
        "\\",
        "@everyone",
        "@here",
        "<!channel>",
        "<!subteam^S1>",
        "😀",
        "👩‍👩‍👧",
        "漢字",
        "e\u{301}",
    ];
    let piece = prop_oneof![
        12 => select(syntax_fragments.to_vec()).prop_map(str::to_owned),
        8 => Just(format!(" {WORD_PLACEHOLDER} ")),
        1 => Just(mention),
        1 => any::<char>().prop_map(String::from),
    ];
    let sequence = prop::collection::vec(piece, 1..12).prop_map(|pieces| pieces.concat());
    let repeated = (sequence, prop_oneof![20 => Just(1), 2 => 2..90usize, 1 => 200..700usize]);
    prop::collection::vec(repeated.prop_map(|(sequence, repeat_count)| sequence.repeat(repeat_count)), 0..12)
        .prop_map(|sequences| sequences.concat())
}

fn format_numbered_word(index: usize) -> String {
    format!("w{index}w")
}

async fn assert_markdown_is_delivered_intact(chat: Arc<dyn Chat>, fake: &dyn Platform, channel: &str) {
    let address =
        ChatAddress { workspace: WorkspaceId::new(fake.get_name()), channel: ChannelId::new(channel), thread: None };
    let (mut runner, strategy) =
        (TestRunner::deterministic(), (build_markdown_strategy(format!("<@{}>", fake.get_user_id("bo"))), 0..50usize));
    for case in 0..CASE_COUNT {
        let (template, button_seed) = strategy.new_tree(&mut runner).unwrap().current();
        let word_count = template.matches(WORD_PLACEHOLDER).count();
        let pieces = template.split(WORD_PLACEHOLDER).enumerate();
        let text: String = pieces
            .map(
                |(index, piece)| {
                    if index < word_count { piece.to_owned() + &format_numbered_word(index) } else { piece.into() }
                },
            )
            .collect();
        let button = |index| Button {
            id: ButtonId { thread: ThreadId(1), input_request: InputRequestId(1), index },
            label: "A choice. ".repeat(7),
            style: ButtonStyle::Ordinary,
        };
        let buttons = (0..button_seed.saturating_sub(24)).map(button).collect();
        let message =
            OutgoingMessage { buttons, ..OutgoingMessage::from_agent(&AgentId::new("builder"), text.as_str()) };

        fake.get_record().update_state(|record| record.messages.clear());
        for (index, chunk) in chat.render_message(&message).await.unwrap().iter().enumerate() {
            let result = chat.send_message(&address, chunk, &format!("c{case}p{index}")).await;
            let message_id = result.unwrap_or_else(|error| panic!("{error} for {text:?}"));
            if chunk.file.is_none() {
                chat.edit_message(&address, &message_id, chunk, Priority::High).await.unwrap();
            }
        }
        fake.get_record().read_state(|record| {
            assert_eq!(record.violations, Vec::<String>::new(), "{text:?}");
            let messages = &record.messages;
            assert!(
                messages.iter().all(|message| message.pinged_names.is_empty()
                    && (message.text.is_empty() || message.author == "builder")),
                "{text:?}"
            );
            if let Some((_, file)) = messages.iter().find_map(|message| message.files.first()) {
                return assert_eq!(file, text.as_bytes());
            }
            let displayed_text: String = messages.iter().flat_map(|message| message.text.split_whitespace()).collect();
            let missing_words: Vec<_> =
                (0..word_count).map(format_numbered_word).filter(|word| !displayed_text.contains(word)).collect();
            assert!(missing_words.is_empty(), "lost {missing_words:?} from {text:?}");
        });
    }
}

#[tokio::test]
async fn slack_delivers_any_markdown_intact() {
    let fake = FakeSlack::start().await;
    assert_markdown_is_delivered_intact(create_adapter(&fake, &[]), &fake, "C0GENERAL").await;
}

#[tokio::test]
async fn discord_delivers_any_markdown_intact() {
    install_tls_provider();
    let fake = FakeDiscord::start().await;
    let token = Token::new("DISCORD_TOKEN", &fake.build_environment()[0].1);
    let discord = Discord::new(DiscordConfig { token, api_url: fake.get_url(), agent_tokens: Default::default() });
    assert_markdown_is_delivered_intact(discord, &fake, "301").await;
}
