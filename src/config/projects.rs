//! Resolves `[projects.*]`: the repositories that agents work on.

use std::{
    num::NonZero,
    path::{Component, Path, PathBuf},
    process::Command,
};

use super::{
    ConfigError, ConfigSource, GitHubConfig, file, files::find_repository_root, paths::resolve_path,
    values::PositiveCount,
};
use crate::domain::{BranchName, ChannelName, HostPattern, NetworkMode, Project, ProjectId};

const DEFAULT_MAX_TASKS: u16 = 3;
/// Listening on a lower port takes a capability that the sandbox does not have.
pub const MIN_HOST_PORT: u16 = 1024;

/// Without a `[projects.*]` section, the only project is the repository that contains `directory`.
pub fn resolve_projects(
    file: &file::ConfigFile,
    source: &ConfigSource,
    directory: &Path,
    github: &GitHubConfig,
) -> Result<Vec<Project>, ConfigError> {
    if !file.projects.is_empty() {
        return file
            .projects
            .iter()
            .map(|(name, section)| resolve_project(name, section, source, directory, github))
            .collect();
    }
    let repository = find_repository_root(directory).ok_or_else(|| {
        let fix = "start threadcrew inside one, or name one under [projects.NAME] in threadcrew.toml";
        ConfigError::new(format!("{} is not in a git repository; {fix}", directory.display()))
    })?;
    Ok(vec![resolve_project(
        &derive_project_name(repository),
        &file::ProjectSection::default(),
        source,
        repository,
        github,
    )?])
}

pub fn derive_project_name(repository: &Path) -> String {
    let directory_name = repository.file_name().map_or("project".into(), |name| name.to_string_lossy());
    directory_name.replace(|character| !is_name_character(character), "-")
}

/// A project name is used as a directory name and as a command argument.
fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || "-_".contains(character)
}

fn resolve_project(
    name: &str,
    section: &file::ProjectSection,
    source: &ConfigSource,
    directory: &Path,
    github: &GitHubConfig,
) -> Result<Project, ConfigError> {
    let error_at = |key: &str, message: &str| source.build_error_at_key(&format!("projects.{name}.{key}"), message);
    if name.is_empty() || !name.chars().all(is_name_character) {
        return Err(error_at("", "a project name may contain only letters, digits, - and _; rename it"));
    }
    let path = section
        .path
        .as_deref()
        .map_or(find_repository_root(directory).unwrap_or(directory).to_owned(), |path| resolve_path(path, directory));
    let repository = match &section.github {
        Some(input) => Some(parse_repository_name(input).ok_or_else(|| error_at("github", "expected \"owner/repo\""))?),
        None => detect_github_repository(&path, &github.api_url),
    };
    let copy: Vec<PathBuf> = section.copy.0.iter().map(PathBuf::from).collect();
    if !copy.iter().all(|path| is_inside_project(path)) {
        return Err(error_at("copy", "`copy` takes paths inside the project, such as \".env.local\""));
    }
    let cache =
        section.cache.0.iter().map(|input| parse_cache_path(input)).collect::<Option<_>>().ok_or_else(|| {
            let expected = "directories inside the project, such as \"target\", without patterns";
            error_at("cache", &format!("`cache` takes {expected}, and neither `.` nor `.git`"))
        })?;
    let parse_pattern = |input: &String| {
        HostPattern::parse(input)
            .map_err(|problem| error_at("allowed_hosts", &format!("{input:?} in `allowed_hosts` {problem}")))
    };
    let allowed_hosts = section.allowed_hosts.0.iter().map(parse_pattern).collect::<Result<_, _>>()?;
    let host_ports = section.host_ports.0.iter().map(|input| input.parse().map(NonZero::<u16>::get));
    let host_ports: Vec<u16> = host_ports
        .collect::<Result<_, _>>()
        .map_err(|_| error_at("host_ports", "`host_ports` takes port numbers up to 65535, such as [5432]"))?;
    if section.network == NetworkMode::Restricted
        && let Some(port) = host_ports.iter().find(|port| **port < MIN_HOST_PORT)
    {
        let fix = format!("use a port from {MIN_HOST_PORT} up, or set network = \"open\"");
        return Err(error_at("host_ports", &format!("the privileged port {port} cannot be forwarded; {fix}")));
    }
    if section.label.is_some() && repository.is_none() {
        return Err(error_at("label", "`label` needs a GitHub repository; add github = \"owner/repo\""));
    }
    let trim_non_empty =
        |value: &Option<String>| value.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
    let base = trim_non_empty(&section.base).map(|name| BranchName::parse(&name));
    Ok(Project {
        id: ProjectId::new(name),
        path,
        can_publish: repository.is_some() && github.token.is_some(),
        github: repository,
        base: base.transpose().map_err(|message| error_at("base", &message))?,
        setup: trim_non_empty(&section.setup),
        copy,
        cache,
        allowed_hosts,
        host_ports,
        network: section.network,
        check: trim_non_empty(&section.check),
        max_tasks: section.max_tasks.map_or(DEFAULT_MAX_TASKS, PositiveCount::to_u16).into(),
        label: trim_non_empty(&section.label),
        channels: section.channels.0.iter().map(|name| ChannelName::new(name)).collect(),
    })
}

fn is_inside_project(path: &Path) -> bool {
    path.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
}

/// Returns `input` without `.` components, or `None` if it is the project's root, outside the project, a pattern, or in
/// `.git`.
fn parse_cache_path(input: &str) -> Option<PathBuf> {
    let path: PathBuf = Path::new(input).components().filter(|component| *component != Component::CurDir).collect();
    let is_git_directory = path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
    let is_literal = !path.starts_with("~") && !input.contains(['*', '?']);
    (is_literal && is_inside_project(&path) && !path.as_os_str().is_empty() && !is_git_directory).then_some(path)
}

/// Returns `owner/repo` if the `origin` remote of `repository` is on GitHub.
pub fn detect_github_repository(repository: &Path, api_url: &str) -> Option<String> {
    let output = Command::new("git").arg("-C").arg(repository).args(["config", "remote.origin.url"]).output().ok()?;
    let url = String::from_utf8_lossy(&output.stdout);
    // GitHub Enterprise serves its API and its repositories from the same host.
    let github_hosts = ["github.com", parse_host(api_url).trim_start_matches("api.")];
    github_hosts
        .into_iter()
        .any(|expected_host| is_url_on_host(expected_host, &url))
        .then(|| parse_repository_name(&url))?
}

/// Also matches subdomains such as `ssh.github.com`, and SSH aliases such as `github.com-work`.
fn is_url_on_host(expected_host: &str, url: &str) -> bool {
    let host = parse_host(url).to_lowercase();
    host == expected_host
        || host.ends_with(&format!(".{expected_host}"))
        || host.starts_with(&format!("{expected_host}-"))
}

/// Returns the host of a URL or of `git@host:path`.
fn parse_host(url: &str) -> &str {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest).split('/').next().unwrap_or_default();
    authority.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default()
}

/// Extracts `owner/repo` from that form itself or from any repository URL.
fn parse_repository_name(input: &str) -> Option<String> {
    let mut parts = input.trim().trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']);
    let (name, owner) = (parts.next()?, parts.next()?);
    let is_valid_name =
        |part: &str| !part.is_empty() && part.chars().all(|character| is_name_character(character) || character == '.');
    (is_valid_name(owner) && is_valid_name(name)).then(|| format!("{owner}/{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn github_origin_is_detected_by_host_only() {
        let github_urls =
            ["https://x:y@GitHub.com/a/b", "git@github.com-work:a/b.git", "ssh://git@ssh.github.com:443/a/b"];
        let other_urls = ["https://github.company.com/a/b", "git@example.com:github.com/b", "/src/github.com/a/b"];
        assert_eq!(github_urls.map(|url| is_url_on_host("github.com", url)), [true; 3]);
        assert_eq!(other_urls.map(|url| is_url_on_host("github.com", url)), [false; 3]);
    }
}
