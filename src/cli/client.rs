//! Sends chat commands from the terminal to the running process through the board's API.

use std::{io::IsTerminal, path::Path, process::ExitCode, time::Duration};

use reqwest::StatusCode;

use super::{
    output::{print_text, sanitize_for_terminal},
    subcommands::RemoteCommand,
};
use crate::chat::board::{BoardAddress, TerminalCommand, TerminalResponse};

/// Longer than the server's own reply timeout.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
enum ExitStatus {
    Ok = 0,
    Rejected = 1,
    /// Matches clap's exit code for usage errors.
    Usage = 2,
    NotRunning = 3,
    Pending = 4,
}

type ClientError = (ExitStatus, String);

pub async fn run_remote_command(remote: &RemoteCommand, state_dir: &Path) -> anyhow::Result<ExitCode> {
    let (status, response) = match send_command(&remote.command, state_dir).await {
        Ok(status_and_response) => status_and_response,
        Err((status, text)) => (status, TerminalResponse { ok: false, text, data: serde_json::Value::Null }),
    };
    match response.data.get("patch").and_then(|patch| patch.as_str()) {
        _ if remote.json => print_text(&format!("{}\n", serde_json::to_string(&response)?))?,
        // Write the patch unmodified to a file or pipe, so that `git apply` accepts it.
        Some(patch) if !patch.is_empty() && !std::io::stdout().is_terminal() => print_text(patch)?,
        Some(patch) if !patch.is_empty() => print_text(&sanitize_for_terminal(patch))?,
        None if response.ok => print_text(&format!("{}\n", sanitize_for_terminal(&response.text)))?,
        _ => eprintln!("{}", sanitize_for_terminal(&response.text)),
    }
    Ok(ExitCode::from(status as u8))
}

/// Implements `threadcrew board`.
pub fn print_login_url(state_dir: &Path) -> anyhow::Result<ExitCode> {
    match find_board_address(state_dir) {
        Ok(address) => print_text(&format!("{}\n", address.format_login_url())).map(|()| ExitCode::SUCCESS),
        Err((status, message)) => {
            eprintln!("{message}");
            Ok(ExitCode::from(status as u8))
        }
    }
}

fn find_board_address(state_dir: &Path) -> Result<BoardAddress, ClientError> {
    let directory = state_dir.display();
    let message = match BoardAddress::load_if_running(state_dir) {
        Ok(Some(address)) => return Ok(address),
        Ok(None) => format!(
            "threadcrew is not running on {directory}. Start it with `threadcrew run`, \
             or give this command the same --config or --state-dir as the one that runs."
        ),
        Err(error) => {
            format!(
                "Cannot read {} in {directory}: {error}. Run this as the user who runs threadcrew.",
                BoardAddress::FILE_NAME
            )
        }
    };
    Err((ExitStatus::NotRunning, message))
}

async fn send_command(
    command: &TerminalCommand,
    state_dir: &Path,
) -> Result<(ExitStatus, TerminalResponse), ClientError> {
    command.parse_invocation().map_err(|message| (ExitStatus::Usage, message))?;
    let address = find_board_address(state_dir)?;
    let to_client_error = |error: reqwest::Error| {
        let hint = match error.is_connect() {
            true => "The command was not sent; try again once it has started.",
            false => "The command may have been executed; see `threadcrew tasks` once it is back.",
        };
        (ExitStatus::NotRunning, format!("threadcrew did not respond at {}. {hint}", address.format_base_url()))
    };
    // Bypass proxies, which must not receive the token, and skip loading certificates, which plain HTTP does not need.
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(REQUEST_TIMEOUT)
        .build()
        .map_err(to_client_error)?;
    let request =
        client.post(format!("{}/api/terminal", address.format_base_url())).bearer_auth(&address.token).json(command);
    let response = request.send().await.map_err(to_client_error)?;
    let status_code = response.status();
    if status_code == reqwest::StatusCode::UNPROCESSABLE_ENTITY {
        let message =
            "The running threadcrew cannot parse this command, so it is probably another version. Restart it.";
        return Err((ExitStatus::Rejected, message.to_owned()));
    } else if !status_code.is_success() {
        return Err((ExitStatus::Rejected, response.text().await.map_err(to_client_error)?));
    }
    let response: TerminalResponse = response.json().await.map_err(to_client_error)?;
    let status = match status_code {
        StatusCode::ACCEPTED => ExitStatus::Pending,
        _ if response.ok => ExitStatus::Ok,
        _ => ExitStatus::Rejected,
    };
    Ok((status, response))
}
