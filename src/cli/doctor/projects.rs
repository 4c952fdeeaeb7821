//! Checks each project's repository, its `origin` remote, GitHub access, and its `setup` and `check` commands.

use tokio_util::sync::CancellationToken;

use crate::{
    cli::finding::{Finding, Severity},
    config::Config,
    domain::{Project, Settings, format_duration},
    github,
    ports::{CommandControl, RepoResult},
    repo::{DryRun, RepoService},
};

const MAX_OUTPUT_LINES: usize = 20;

pub async fn check_repository_access(project: &Project, config: &Config, repo_service: &RepoService) -> Vec<Finding> {
    let (branch, is_missing_on_origin) = match repo_service.inspect_base(project).await {
        Ok(base) => base,
        Err(error) => return vec![Severity::Error.with_message(error)],
    };
    let mut findings =
        vec![Severity::Success.with_message(format!("tasks start from `{branch}` in {}", project.path.display()))];
    if is_missing_on_origin {
        let severity = if project.can_publish { Severity::Error } else { Severity::Warning };
        findings.push(severity.with_message(format!(
            "origin has no branch `{branch}`; push it, set `base` under [projects.{}], or run `git remote set-head \
             origin --auto` if the default branch was renamed",
            project.id
        )));
    }
    let (origin_result, github_finding) =
        tokio::join!(repo_service.verify_origin_access(project), check_github_access(project, config));
    findings.push(match origin_result {
        Ok(true) if project.can_publish => Severity::Success.with_message("origin can be fetched from and pushed to"),
        Ok(true) => Severity::Success.with_message("origin can be fetched from"),
        Ok(false) => Severity::Info.with_message("there is no origin, so work stays in local branches"),
        Err(error) if project.can_publish => Severity::Error.with_message(error),
        Err(error) => Severity::Warning
            .with_message(format!("{error}; until `git fetch` works, tasks start from the commits here")),
    });
    findings.extend(github_finding);
    for missing_path in project.copy.iter().filter(|file| !project.path.join(file).exists()) {
        let message = format!("`copy` names {}, which does not exist; create it, or remove it", missing_path.display());
        findings.push(Severity::Error.with_message(message));
    }
    findings.push(match &project.check {
        Some(check) => Severity::Success.with_message(format!("work is checked with `{check}`")),
        None => Severity::Warning
            .with_message(format!("no task can complete with ✅; set `check` under [projects.{}]", project.id)),
    });
    findings
}

async fn check_github_access(project: &Project, config: &Config) -> Option<Finding> {
    let name = project.github.as_ref()?;
    Some(match github::check_github_access(config.github.clone(), name).await {
        Ok(()) if project.can_publish => {
            Severity::Success.with_message(format!("GITHUB_TOKEN can access {name} and its issues"))
        }
        Ok(()) => {
            Severity::Warning.with_message(format!("{name} can be read, but gets no pull requests; set GITHUB_TOKEN"))
        }
        Err(error) if project.can_publish || project.label.is_some() => Severity::Error.with_message(error),
        Err(error) => Severity::Warning.with_message(error),
    })
}

/// Runs the project's `setup` and `check` in a fresh checkout, and measures a copy of it.
pub async fn dry_run_commands(
    project: &Project,
    settings: &Settings,
    repo_service: &RepoService,
    cancellation: &CancellationToken,
) -> Vec<Finding> {
    let control = CommandControl {
        timeout: settings.limits.check_timeout,
        cancellation: cancellation.clone(),
        phase: Default::default(),
    };
    let result = repo_service.run_setup_and_check(project, &control).await;
    let is_passed = result.as_ref().is_ok_and(|run| run.check.as_ref().is_none_or(|check| check.passed));
    let mut findings = describe_dry_run(result, project);
    if !is_passed && !cancellation.is_cancelled() {
        findings.extend(repo_service.find_missing_host_ports(project, &control).await.into_iter().map(|port| {
            Severity::Warning.with_message(format!(
                "a command connects to port {port} of localhost, which listens on this machine but is closed to the \
                 sandbox; if it needs that service, add {port} to `host_ports` under [projects.{}]",
                project.id
            ))
        }));
    }
    findings
}

fn describe_dry_run(result: RepoResult<DryRun>, project: &Project) -> Vec<Finding> {
    let DryRun { check, copy_cost } = match result {
        Ok(run) => run,
        Err(error) => {
            return vec![Severity::Error.with_message(format!("{error}\n{}", format_output_tail(&error.output)))];
        }
    };
    let setup_message =
        project.setup.as_ref().map_or("the checkout was created".to_owned(), |setup| format!("`{setup}` passed"));
    let check_finding = check.map(|run| match run.passed {
        true => Severity::Success.with_message(format!("`{}` passed in {}", run.command, format_duration(run.seconds))),
        false => Severity::Error.with_message(format!(
            "`{}` fails on an unmodified checkout; fix that, or add what it needs to `setup` or `copy`\n{}",
            run.command,
            format_output_tail(&run.output)
        )),
    });
    let copy_finding = copy_cost.map(|(duration, bytes)| {
        // The snapshot, its spare copy, and a checkout and a check copy for each task.
        let (size_mib, copy_count) = (bytes.div_ceil(1 << 20), 2 + 2 * project.max_tasks as u64);
        Severity::Info.with_message(format!(
            "a copy of the snapshot takes {:.1} s and {size_mib} MiB; with `max_tasks` = {}, up to {} MiB without reflinks",
            duration.as_secs_f64(),
            project.max_tasks,
            size_mib * copy_count
        ))
    });
    [Severity::Success.with_message(setup_message)].into_iter().chain(check_finding).chain(copy_finding).collect()
}

fn format_output_tail(output: &str) -> String {
    let lines: Vec<_> = output.trim_end().lines().map(|line| format!("│ {line}")).collect();
    lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..].join("\n")
}
