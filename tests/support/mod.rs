//! Test support: fake servers, a scripted agent, and a harness that runs the real binary against them.

pub mod agent;
pub mod binary;
pub mod board;
pub mod cluster;
pub mod config_directory;
pub mod discord;
pub mod github;
pub mod harness;
pub mod http_server;
pub mod model;
pub mod observable;
pub mod platform;
pub mod polling;
pub mod processes;
pub mod project;
pub mod sandbox_probe;
pub mod setup;
pub mod slack;
pub mod snapshot;
pub mod workflows;

pub use harness::{ORCHESTRATOR, TestHarness, get_general_channel};
pub use platform::{ChatAddress, Fault, SentMessage, UserMessage, create_text_message};
pub use polling::{poll_until, wait_until};
pub use setup::{Setup, create_discord_setup, create_slack_setup};
pub use workflows::*;

pub type FakePlatform = std::sync::Arc<dyn platform::Platform>;

/// Generates one test per chat platform for each listed `async fn(FakePlatform)`.
#[macro_export]
macro_rules! on_every_platform {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            async fn discord() {
                super::$scenario(std::sync::Arc::new($crate::support::discord::FakeDiscord::start().await)).await;
            }

            #[tokio::test]
            async fn slack() {
                super::$scenario(std::sync::Arc::new($crate::support::slack::FakeSlack::start().await)).await;
            }
        }
    )*};
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected substring `{expected}` not found in:\n{text}");
}

#[track_caller]
pub fn assert_not_contains(text: &str, unexpected: &str) {
    assert!(!text.contains(unexpected), "unexpected substring `{unexpected}` found in:\n{text}");
}

/// Installs the rustls crypto provider, as the binary does at startup. In-process HTTP clients need it too.
pub fn install_tls_provider() {
    #[expect(deprecated, reason = "it is the provider that the binary uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
