//! Collects the Discord, Slack and GitHub tokens, and validates each against its service before it is saved.

use anyhow::{Context, bail};

use super::interactive::Prompter;
use crate::{
    chat::{discord, slack},
    cli::{
        finding::{Severity, print_heading},
        output::print_text,
    },
    config::{Environment, GitHubConfig, Token, parse_slack_user_id},
    domain::UserId,
    github,
    secrets::Redactor,
};

const DISCORD_INSTRUCTIONS: &str = "  1. Create an application at https://discord.com/developers/applications
  2. Under Bot, switch on Message Content Intent, then press Reset Token and copy the token.
";
const SLACK_INSTRUCTIONS: &str =
    "  1. At https://api.slack.com/apps choose Create New App, From a manifest, and paste the YAML above.
  2. Under Install App, install it and copy the Bot User OAuth Token (xoxb-…).
  3. Under Basic Information, generate an App-Level Token with the scope connections:write (xapp-…).
";
const GITHUB_INSTRUCTIONS: &str =
    "  With a token, approved work becomes a pull request. Without one it stays a local branch.
  Make one at https://github.com/settings/personal-access-tokens/new that may
  write Contents and Pull requests, and read Issues, Actions and Commit statuses.
";

pub struct CredentialCollector<'a> {
    pub prompter: &'a Prompter,
    pub environment: &'a Environment,
    pub redactor: &'a Redactor,
    pub valid_tokens: Vec<Token>,
}

impl CredentialCollector<'_> {
    /// Calls `validate` on the token in `variable`, then on each token that the user enters, until one passes. Returns
    /// the output of `validate`, or `None` if no token was provided.
    async fn obtain_token<T>(
        &mut self,
        variable: &str,
        validate: impl AsyncFn(&Token) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        let mut existing_token = self.environment.get_token(variable);
        loop {
            let token = match existing_token.take() {
                Some(token) => token,
                None => match self.prompter.prompt_for_secret(variable)? {
                    Some(input) => Token::new(variable, &input),
                    None => return Ok(None),
                },
            };
            self.redactor.add_secret(token.expose_secret());
            match validate(&token).await {
                Ok(output) => {
                    self.valid_tokens.push(token);
                    return Ok(Some(output));
                }
                Err(error) if self.prompter.is_interactive => {
                    Severity::Error.with_message(error).print_line(self.redactor)?
                }
                Err(error) => return Err(error.context("nothing was written")),
            }
        }
    }

    /// Prints a warning in interactive mode, where the user may add the token later. Returns an error in
    /// non-interactive mode.
    fn handle_missing_token(&self, variable: &str) -> anyhow::Result<()> {
        if !self.prompter.is_interactive {
            bail!("nothing was written: {variable} is not set; set it in the environment and run this again");
        }
        Severity::Warning.with_message(format!("add {variable}=… to .env when you have it")).print_line(self.redactor)
    }

    fn print_instructions_if_unset(&self, variable: &str, instructions: &str) -> anyhow::Result<()> {
        self.environment.get_token(variable).map_or_else(|| print_text(instructions), |_| Ok(()))
    }

    pub async fn set_up_discord(&mut self, api_url: &str) -> anyhow::Result<()> {
        print_heading("Discord")?;
        self.print_instructions_if_unset("DISCORD_TOKEN", DISCORD_INSTRUCTIONS)?;
        let validate = async |token: &Token| Ok(discord::diagnose_bot(token, api_url).await?);
        let Some(bot) = self.obtain_token("DISCORD_TOKEN", validate).await? else {
            return self.handle_missing_token("DISCORD_TOKEN");
        };
        Severity::Success.with_message(format!("the token belongs to {}", bot.bot_name)).print_line(self.redactor)?;
        if !bot.has_message_content_intent {
            Severity::Warning.with_message(discord::ConnectError::IntentDisabled).print_line(self.redactor)?;
        }
        let invitation = match bot.servers.join(", ") {
            servers if servers.is_empty() => Severity::Warning.with_message(format!("invite it:\n{}", bot.invite_link)),
            servers => {
                Severity::Success.with_message(format!("it is in {servers}. For another server:\n{}", bot.invite_link))
            }
        };
        invitation.print_line(self.redactor)
    }

    /// Returns the ids for `allowed_users`: `user_ids`, or the id that the user enters if `user_ids` is empty.
    pub async fn set_up_slack(&mut self, api_url: &str, user_ids: &[UserId]) -> anyhow::Result<Vec<UserId>> {
        print_heading("Slack")?;
        self.print_instructions_if_unset("SLACK_BOT_TOKEN", &format!("\n{}\n{SLACK_INSTRUCTIONS}", slack::MANIFEST))?;
        let validate_bot_token = async |token: &Token| Ok(slack::check_bot_token(token, api_url).await?);
        match self.obtain_token("SLACK_BOT_TOKEN", validate_bot_token).await? {
            Some((bot, team)) => {
                let message = format!("the token belongs to {bot} in {team}; type /invite @{bot} in its channels");
                Severity::Success.with_message(message).print_line(self.redactor)?;
            }
            None => self.handle_missing_token("SLACK_BOT_TOKEN")?,
        }
        let validate_app_token = async |token: &Token| Ok(slack::check_app_token(token, api_url).await?);
        match self.obtain_token("SLACK_APP_TOKEN", validate_app_token).await? {
            Some(()) => {
                Severity::Success.with_message("the app-level token opens Socket Mode").print_line(self.redactor)?
            }
            None => self.handle_missing_token("SLACK_APP_TOKEN")?,
        }
        if user_ids.is_empty() { Ok(vec![self.prompt_for_slack_owner()?]) } else { Ok(user_ids.to_vec()) }
    }

    /// Prompts for the owner's member id, because Slack's API does not report who owns an app.
    fn prompt_for_slack_owner(&self) -> anyhow::Result<UserId> {
        loop {
            let answer = self.prompter.prompt_for_text("Your member id (in your profile: ⋮, Copy member ID)", None)?;
            let missing_user_message =
                "nothing was written: no Slack user is authorized; pass --slack-user with your member id";
            let answer = if self.prompter.is_interactive {
                answer.unwrap_or_default()
            } else {
                answer.context(missing_user_message)?
            };
            match parse_slack_user_id(&answer) {
                Ok(id) => return Ok(id),
                Err(error) => Severity::Error.with_message(error).print_line(self.redactor)?,
            }
        }
    }

    pub async fn set_up_github(&mut self, repository: &str, api_url: &str) -> anyhow::Result<()> {
        print_heading("GitHub")?;
        self.print_instructions_if_unset("GITHUB_TOKEN", GITHUB_INSTRUCTIONS)?;
        let validate = async |token: &Token| {
            Ok(github::check_github_access(GitHubConfig::new(api_url, Some(token.clone())), repository).await?)
        };
        let finding = match self.obtain_token("GITHUB_TOKEN", validate).await? {
            Some(()) => Severity::Success.with_message(format!("the token can access {repository}")),
            None => Severity::Info.with_message("no pull requests until GITHUB_TOKEN is in .env"),
        };
        finding.print_line(self.redactor)
    }
}
