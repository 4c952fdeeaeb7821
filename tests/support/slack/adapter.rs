//! Runs threadcrew's Slack adapter in the test process.

use std::sync::Arc;

use threadcrew::{
    chat::slack::Slack,
    config::{SlackConfig, Token},
    domain::{UserId, WorkspaceId},
};

use super::FakeSlack;
use crate::support::{install_tls_provider, platform::Platform};

/// Creates an in-process adapter, without the binary.
pub fn create_adapter(fake: &FakeSlack, owners: &[&str]) -> Arc<Slack> {
    install_tls_provider();
    let get_token = |index: usize| Token::new(&fake.build_environment()[index].0, &fake.build_environment()[index].1);
    Slack::new(SlackConfig {
        workspace: WorkspaceId::new("slack"),
        tokens: Ok((get_token(0), get_token(1))),
        api_url: fake.get_api_url(),
        owners: owners.iter().map(UserId::new).collect(),
        agent_tokens: Default::default(),
    })
}
