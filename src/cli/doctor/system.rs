//! Checks the local system: configuration, state directory, sandbox and agents.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use crate::{
    agent::AcpAgents,
    chat::board::BoardAddress,
    cli::{
        env_file::EnvFile,
        finding::{Finding, Severity},
    },
    config::{Config, Environment, RESERVED_TOKEN_VARIABLES},
    domain::{Agent, Role, Settings},
    launcher::{Launchers, Placement},
    secrets::Redactor,
    store::{DatabaseStatus, Store},
};

pub fn check_configuration(config: &Config, redactor: &Redactor) -> Vec<Finding> {
    let mut findings = vec![match &config.file_path {
        Some(file) => Severity::Success.with_message(format!("{} is valid", file.display())),
        None => Severity::Info.with_message("there is no file, so the defaults apply; `threadcrew init` writes one"),
    }];
    findings.extend(config.format_unmerged_warning().map(|warning| Severity::Warning.with_message(warning)));
    for (role, consequence) in [(Role::Builder, "no task can be assigned"), (Role::Reviewer, "no task can be approved")]
    {
        if config.settings.filter_agents_by_role(role).next().is_none() {
            findings.push(
                Severity::Warning.with_message(format!("{consequence}; add an agent with `role: {}`", role.as_str())),
            );
        }
    }
    if config.discord.is_none() && config.slack.is_empty() {
        findings.push(
            Severity::Info
                .with_message("neither DISCORD_TOKEN nor SLACK_BOT_TOKEN is set, so the board is the only chat"),
        );
    }

    let env_file = EnvFile::new(&config.directory);
    let has_tokens = |file: Environment| RESERVED_TOKEN_VARIABLES.iter().any(|name| file.get_token(name).is_some());
    if Environment::from_env_file(&config.directory, redactor).is_ok_and(has_tokens) {
        let path = env_file.path.display();
        if env_file.is_tracked() {
            let message = format!("git tracks the tokens in {path}; run `git rm --cached .env`, and replace them");
            findings.push(Severity::Error.with_message(message));
        } else if env_file.can_be_committed() {
            findings.push(
                Severity::Warning
                    .with_message(format!("the tokens in {path} could be committed; add it to .gitignore")),
            );
        }
        if !env_file.is_private() {
            findings.push(
                Severity::Warning.with_message(format!("other users can read the tokens; run `chmod 600 {path}`")),
            );
        }
    }
    findings
}

pub async fn check_state(config: &Config) -> Vec<Finding> {
    let directory = config.state_directory.display();
    let database_status = Store::check_database(&config.state_directory).await.map(|status| match status {
        DatabaseStatus::Current => format!("the database in {directory} passed the integrity check"),
        DatabaseStatus::Upgradable => {
            format!(
                "the database in {directory} passed the integrity check; the next start backs it up and upgrades it"
            )
        }
        DatabaseStatus::Missing => format!("the database will be created in {directory} at the first start"),
    });
    let address = BoardAddress::load_if_running(&config.state_directory).ok().flatten();
    let running_finding = address
        .map(|address| Severity::Info.with_message(format!("threadcrew is running, at {}", address.format_base_url())));
    [Finding::from_result(database_status)].into_iter().chain(running_finding).collect()
}

pub fn check_placements(settings: &Settings, launchers: &Launchers) -> Vec<Finding> {
    let runtimes: BTreeSet<_> = settings.agents.iter().map(|agent| &agent.runtime).collect();
    let build_finding = |runtime| {
        let placement = launchers.get_placement(runtime);
        let severity = match placement {
            _ if placement.should_warn() => Severity::Warning,
            Placement::Local => Severity::Info,
            _ => Severity::Success,
        };
        severity.with_message(format!("{runtime} runs {placement}"))
    };
    runtimes.into_iter().map(build_finding).collect()
}

/// Checks one agent per distinct runtime and model, because the result is the same for the others.
pub async fn check_agents(settings: &Settings, agents: &AcpAgents) -> Vec<Finding> {
    let mut agent_groups = BTreeMap::<_, Vec<&Agent>>::new();
    for agent in &settings.agents {
        agent_groups.entry((&agent.runtime, &agent.model)).or_default().push(agent);
    }
    let checks = agent_groups.iter().map(|((runtime, model), group)| async move {
        let names = group.iter().map(|agent| agent.id.as_str()).collect::<Vec<_>>().join(", ");
        let subject = format!(
            "{runtime}{} (for {names})",
            model.iter().map(|model| format!(" with {model}")).collect::<String>()
        );
        let result = agents.check_agent(group[0], &settings.projects[0].id).await;
        Finding::from_result(
            result.map(|()| format!("{subject} starts and answers")).map_err(|error| format!("{subject} {error}")),
        )
    });
    join_all(checks).await
}
