//! Builds the commands and input lines for `pod.sh`.

use std::path::Path;

use crate::launcher::CommandSpec;

pub const SOURCE: &str = include_str!("pod.sh");
pub const SOURCE_VARIABLE: &str = "THREADCREW_SCRIPT";

/// Returns the command that runs a subcommand of `pod.sh`.
pub fn build_invocation<'a>(sentinel: &'a str, subcommand_and_arguments: &[&'a str]) -> Vec<&'a str> {
    [&["sh", "-c", r#"eval "$THREADCREW_SCRIPT""#, "threadcrew", sentinel], subcommand_and_arguments].concat()
}

/// Returns the first stdin line for the `run` subcommand. It is sent on stdin because it contains secrets, and an
/// exec's command is part of a URL. `agent_variables` are unset unless `spec.is_agent` is set or `spec.env` has them.
pub fn build_launch_line(spec: &CommandSpec, work_directory: &Path, agent_variables: &[String]) -> String {
    let [work_directory, cwd] =
        [work_directory, &spec.cwd].map(|directory| quote_shell_word(&directory.to_string_lossy()));
    // A shell can export only variables whose names are valid identifiers.
    let is_identifier = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
    };
    let hidden_names = agent_variables.iter().filter(|name| !spec.is_agent && is_identifier(name));
    let unsets: String = hidden_names.map(|name| format!("unset {name}; ")).collect();
    let variables = spec.env.iter().filter(|(name, _)| is_identifier(name));
    let exports: String =
        variables.map(|(name, value)| format!("export {name}={}; ", quote_shell_word(value))).collect();
    let command: Vec<_> = spec.command.iter().map(|argument| quote_shell_word(argument)).collect();
    format!("work_directory={work_directory} cwd={cwd}; {unsets}{exports}set -- {}\n", command.join(" "))
}

/// Quotes `text` as a single shell word that contains no literal newline.
fn quote_shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''").replace('\n', r#"'"$newline"'"#))
}

/// These tests run the script with the host's shell and tools. The cluster tests run it with BusyBox.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Stdio;

    use tokio::{
        io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader},
        process::{Child, ChildStdout, Command},
    };

    use super::*;
    use crate::launcher::{kubernetes::exit_sentinel::ExitSentinel, process_tree::LAUNCH_ID_VARIABLE};

    const SENTINEL: &str = "sentinel";

    fn build_subcommand(arguments: &[&str]) -> Command {
        let mut command = Command::new("setsid");
        command.args(build_invocation(SENTINEL, arguments)).env(SOURCE_VARIABLE, SOURCE).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        command
    }

    /// Uses `spec.cwd` as the launch id, because it is unique to each test.
    async fn spawn_command(spec: &CommandSpec) -> (Child, BufReader<ChildStdout>) {
        let mut child = build_subcommand(&["run"]).env(LAUNCH_ID_VARIABLE, &spec.cwd).spawn().unwrap();
        write_stdin(&mut child, &build_launch_line(spec, &spec.cwd, &[])).await;
        let mut output = BufReader::new(child.stdout.take().unwrap());
        assert_eq!(read_line(&mut output).await, format!("started {}", child.id().unwrap()));
        (child, output)
    }

    async fn write_stdin(child: &mut Child, text: &str) {
        child.stdin.as_mut().unwrap().write_all(text.as_bytes()).await.unwrap();
    }

    async fn read_line(output: impl AsyncBufRead + Unpin) -> String {
        output.lines().next_line().await.unwrap().unwrap()
    }

    /// Returns the exit code and the remaining output.
    async fn read_until_exit(output: impl AsyncBufRead + Unpin) -> (Option<i32>, String) {
        let mut rest = Vec::new();
        (
            ExitSentinel { token: SENTINEL.to_owned() }.copy_until_exit_code(output, &mut rest).await,
            String::from_utf8(rest).unwrap(),
        )
    }

    async fn terminate_processes(arguments: &[&str]) {
        let mut child = build_subcommand(&[&["terminate"], arguments].concat()).spawn().unwrap();
        assert_eq!(read_until_exit(BufReader::new(child.stdout.take().unwrap())).await.0, Some(0));
    }

    fn is_running(pid: &str) -> bool {
        std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok()
    }

    #[tokio::test]
    async fn arguments_environment_and_stdin_are_passed_verbatim() {
        let directory = tempfile::tempdir().unwrap();
        let text = "it's \"$(id)\" `id` \\n \\\n\r\n\tсвет 🌙 * $newline\n";
        let mut spec =
            CommandSpec::new(["sh", "-c", r#"printf %s%s "$1" "$KEY"; cat; exit 7"#, "sh", text], directory.path());
        spec.env.extend([("KEY".to_owned(), text.to_owned()), ("a;b".to_owned(), String::new())]);

        let (mut child, output) = spawn_command(&spec).await;
        write_stdin(&mut child, "input").await;
        child.stdin = None;

        assert_eq!(read_until_exit(output).await, (Some(7), format!("{text}{text}input")));
    }

    #[tokio::test]
    async fn descendants_are_terminated_when_command_exits() {
        let directory = tempfile::tempdir().unwrap();
        let script = "setsid sleep 600 & echo $!; trap '' TERM; env -i sleep 600 & echo $!";

        let (_child, output) = spawn_command(&CommandSpec::new(["sh", "-c", script], directory.path())).await;

        let (code, pids) = read_until_exit(output).await;
        assert_eq!((code, pids.lines().map(is_running).collect()), (Some(0), vec![false; 2]));
    }

    #[tokio::test]
    async fn terminate_subcommand_selects_directory_or_whole_tree() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let script =
            "mkdir a ab; for dir in a ab; do (cd $dir; sh -c 'echo $$; exec sleep 600') & read -r _; done; cat";
        let (mut child, mut output) = spawn_command(&CommandSpec::new(["sh", "-c", script], &root)).await;
        let pid_in_a = read_line(&mut output).await;
        write_stdin(&mut child, "\n").await;
        let pid_in_ab = read_line(&mut output).await;
        let (launch_id, runner_pid) = (root.to_str().unwrap(), child.id().unwrap().to_string());

        terminate_processes(&[launch_id, &runner_pid, &format!("{launch_id}/a")]).await;
        assert!(!is_running(&pid_in_a) && is_running(&pid_in_ab));

        terminate_processes(&[launch_id]).await;
        assert!(!is_running(&pid_in_ab) && !is_running(&runner_pid));
        assert_ne!(read_until_exit(output).await.0, Some(0));
    }
}
