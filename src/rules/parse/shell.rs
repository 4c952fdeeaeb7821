//! Determines which shell commands an Always permission covers, and which need no permission.

/// Characters that make a shell do more than run a single program.
const SHELL_METACHARACTERS: &[char] = &[';', '&', '|', '<', '>', '`', '$', '(', ')', '{', '}', '\n', '\r', '\\', '#'];
/// Programs that run their arguments as another command, so allowing their prefix would allow any command.
const WRAPPER_PROGRAMS: &[&str] =
    &["sudo", "doas", "env", "xargs", "time", "timeout", "nice", "nohup", "exec", "eval", "command"];
/// Subcommands whose next argument is the script or program to run.
const RUNNER_SUBCOMMANDS: &[&str] = &["run", "exec", "x", "dlx", "-m"];

fn split_simple_command(command: &str) -> Option<Vec<String>> {
    shlex::split(command.trim()).filter(|tokens| !tokens.is_empty() && !command.trim().contains(SHELL_METACHARACTERS))
}

/// Returns the prefix that Always allows: the program and its subcommand, or else the whole command. Returns `None` for
/// a compound or wrapped command.
pub fn extract_command_prefix(command: &str) -> Option<String> {
    let tokens = split_simple_command(command)?;
    let is_name = |token: &String| {
        token.starts_with(char::is_alphabetic)
            && token.chars().all(|character| character.is_alphanumeric() || "-_:".contains(character))
    };
    let token_count = match tokens.as_slice() {
        [program, ..] if WRAPPER_PROGRAMS.contains(&program.as_str()) || program.contains('=') => return None,
        [_, runner, script, ..] if RUNNER_SUBCOMMANDS.contains(&runner.as_str()) && is_name(script) => 3,
        [_, subcommand, ..] if is_name(subcommand) && !RUNNER_SUBCOMMANDS.contains(&subcommand.as_str()) => 2,
        _ => tokens.len(),
    };
    shlex::try_join(tokens[..token_count].iter().map(String::as_str)).ok().filter(|prefix| prefix.len() <= 100)
}

/// Matches the read-only git commands that the built-in prompts suggest. The match is exact, so no option can be added.
pub fn is_read_only_git_command(command: &str) -> bool {
    let base = command.trim().strip_prefix("git diff ").and_then(|rest| rest.strip_suffix(" HEAD"));
    base.is_some_and(|base| base.chars().all(|character| character.is_ascii_hexdigit()))
        || ["git status", "git status --short", "git diff"].contains(&command.trim())
}

pub fn has_command_prefix(command: &str, prefix: &str) -> bool {
    matches!((split_simple_command(command), shlex::split(prefix)), (Some(tokens), Some(prefix)) if tokens.starts_with(&prefix))
}
