//! `threadcrew doctor`: checks every component and reports how to fix each failure. Safe to run while the server is
//! running.

mod chats;
mod projects;
mod system;

use std::process::ExitCode;

use futures_util::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, ready},
    stream::FuturesOrdered,
};
use tokio_util::sync::CancellationToken;

use super::{
    finding::{Finding, Severity, print_heading},
    output::print_text,
};
use crate::{
    agent::AcpAgents,
    config::{Config, PathOptions},
    launcher::{Launchers, OWN_EXECUTABLE},
    orchestrator::StatelessHostGate,
    repo::RepoService,
    secrets::Redactor,
};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if there is a problem, and 0 if there are at most warnings.")]
pub struct Options {
    /// Also run each project's setup and check in a fresh checkout
    #[arg(long)]
    checks: bool,
    /// Do not start the agents, which costs one short prompt for each runtime and model
    #[arg(long)]
    no_agents: bool,
}

type Section<'a> = LocalBoxFuture<'a, (String, Vec<Finding>)>;

fn build_section<'a>(title: impl ToString, findings: impl Future<Output = Vec<Finding>> + 'a) -> Section<'a> {
    let title = title.to_string();
    findings.map(|findings| (title, findings)).boxed_local()
}

pub async fn run_doctor(
    options: &Options,
    paths: &PathOptions,
    redactor: &Redactor,
    cancellation: CancellationToken,
) -> anyhow::Result<ExitCode> {
    let mut report = Report { redactor, severities: Vec::new() };
    match Config::load(paths, redactor) {
        Ok(config) => run_checks(options, &config, &mut report, &cancellation).await?,
        Err(error) => {
            report
                .run_sections(vec![build_section("Configuration", ready(vec![Severity::Error.with_message(error)]))])
                .await?
        }
    }
    anyhow::ensure!(!cancellation.is_cancelled(), "interrupted before all checks finished");
    report.print_summary()
}

async fn run_checks(
    options: &Options,
    config: &Config,
    report: &mut Report<'_>,
    cancellation: &CancellationToken,
) -> anyhow::Result<()> {
    let redactor = report.redactor;
    let mut initial_sections =
        vec![build_section("Configuration", ready(system::check_configuration(config, redactor)))];
    initial_sections.push(build_section("State", system::check_state(config)));
    initial_sections.extend(
        config.discord.iter().map(|discord| build_section("Discord", chats::check_discord(discord, &config.settings))),
    );
    initial_sections.extend(
        config
            .slack
            .iter()
            .map(|slack| build_section(chats::format_slack_title(slack), chats::check_slack(slack, &config.settings))),
    );
    cancellation.run_until_cancelled(report.run_sections(initial_sections)).await.transpose()?;

    // Must follow `check_state`, which creates the state directory.
    let host_gate = StatelessHostGate::new(&config.settings);
    let launchers = match Launchers::start(config, redactor, OWN_EXECUTABLE.as_ref(), host_gate).await {
        Ok(launchers) => launchers,
        Err(error) => {
            return report
                .run_sections(vec![build_section("Sandbox", ready(vec![Severity::Error.with_message(error)]))])
                .await;
        }
    };
    let repo_service = RepoService::new(config, launchers.clone(), redactor.clone());
    let agents = AcpAgents::start(config, launchers.clone(), redactor.clone()).await?;
    let projects = || config.settings.projects.iter();
    let mut remaining_sections =
        vec![build_section("Sandbox", ready(system::check_placements(&config.settings, &launchers)))];
    remaining_sections.extend(projects().map(|project| {
        build_section(
            format!("Project {}", project.id),
            projects::check_repository_access(project, config, &repo_service),
        )
    }));
    remaining_sections
        .extend((!options.no_agents).then(|| build_section("Agents", system::check_agents(&config.settings, &agents))));
    let result = cancellation.run_until_cancelled(report.run_sections(remaining_sections)).await;
    agents.shutdown().await;
    result.transpose()?;

    // Not wrapped in `run_until_cancelled`: a dry run must complete in order to delete its checkout.
    for project in projects().filter(|_| options.checks && !cancellation.is_cancelled()) {
        print_heading(&format!("A fresh checkout of {}", project.id))?;
        report.print_findings(
            &projects::dry_run_commands(project, &config.settings, &repo_service, cancellation).await,
        )?;
    }
    launchers.shutdown().await;
    Ok(())
}

struct Report<'a> {
    redactor: &'a Redactor,
    severities: Vec<Severity>,
}

impl Report<'_> {
    /// Runs `sections` concurrently and prints their findings in order.
    async fn run_sections(&mut self, sections: Vec<Section<'_>>) -> anyhow::Result<()> {
        let mut sections: FuturesOrdered<_> = sections.into_iter().collect();
        while let Some((title, findings)) = sections.next().await {
            print_heading(&title)?;
            self.print_findings(&findings)?;
        }
        Ok(())
    }

    fn print_findings(&mut self, findings: &[Finding]) -> anyhow::Result<()> {
        self.severities.extend(findings.iter().map(|finding| finding.severity));
        findings.iter().try_for_each(|finding| finding.print_line(self.redactor))
    }

    fn print_summary(self) -> anyhow::Result<ExitCode> {
        let format_count =
            |severity, noun| match self.severities.iter().filter(|recorded| **recorded == severity).count() {
                0 => format!("no {noun}s"),
                1 => format!("1 {noun}"),
                count => format!("{count} {noun}s"),
            };
        print_text(&format!(
            "\nFound {} and {}.\n",
            format_count(Severity::Error, "problem"),
            format_count(Severity::Warning, "warning")
        ))?;
        Ok(if self.severities.contains(&Severity::Error) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
