//! Command definitions shared by slash commands, text commands, the board and the CLI.

use super::{BranchName, IssueNumber, ReplyTo, TaskNumber, TranscriptEntry, User, UserId};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Assign {
        task: String,
        agent: Option<String>,
        project: Option<String>,
        blocked_by: Option<IssueNumber>,
        base: Option<BranchName>,
    },
    Tasks,
    Status,
    Agents,
    Usage,
    Help,
    Why,
    Pause,
    Resume,
    Access(AccessCommand),
    Memory {
        note_to_delete: Option<String>,
        project: Option<String>,
    },
    Schedule(ScheduleCommand),
    InThread(ThreadCommand),
}

/// A command that applies to one thread: the thread in which it was invoked, or the thread of the task argument.
#[derive(Clone, Debug, PartialEq)]
pub enum ThreadCommand {
    Stop,
    Steer(String),
    Continue,
    Done,
    Cancel,
    Reassign(String),
    New,
    Take,
    Diff,
    Mute,
    Unmute,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AccessCommand {
    /// A mention or a user id.
    Allow(String),
    /// A mention, a user id, or an always-allowed command.
    Remove(String),
    List,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ScheduleCommand {
    Add { cron: String, timezone: Option<String>, task: String, agent: Option<String>, project: Option<String> },
    Remove(String),
    List,
}

/// A user-supplied task reference: `142`, `#142`, `owner/repo#142` or `T7`.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskName {
    Issue { repository: Option<String>, number: IssueNumber },
    Number(TaskNumber),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub command: Command,
    pub task: Option<TaskName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommandRequest {
    pub invocation: Invocation,
    pub user: User,
    /// The first user that a text command mentions.
    pub mentioned_user: Option<UserId>,
    /// The attachments of a text command, and the message that it replied to.
    pub context: Vec<TranscriptEntry>,
    /// `reply_to.origin` is `None` for a command from the CLI.
    pub reply_to: ReplyTo,
}

/// An entry in [`COMMANDS`], from which the help text, slash commands and CLI subcommands are generated.
#[derive(Debug)]
pub struct CommandSpec {
    /// The command name, or a group and a subcommand: `access allow`.
    pub name: &'static str,
    pub description: &'static str,
    /// Required arguments precede optional arguments.
    pub arguments: &'static [Argument],
    /// True for a [`ThreadCommand`], which needs its task argument unless it is invoked in a thread.
    pub requires_thread: bool,
}

#[derive(Debug)]
pub struct Argument {
    pub name: &'static str,
    pub description: &'static str,
    pub required: bool,
    pub kind: ArgumentKind,
}

/// Selects the autocomplete source for an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArgumentKind {
    Text,
    Issue,
    Task,
    Agent,
    Project,
    User,
}

const fn define_required_argument(name: &'static str, kind: ArgumentKind, description: &'static str) -> Argument {
    Argument { name, description, required: true, kind }
}

const fn define_optional_argument(name: &'static str, kind: ArgumentKind, description: &'static str) -> Argument {
    Argument { name, description, required: false, kind }
}

const fn define_command(name: &'static str, description: &'static str, arguments: &'static [Argument]) -> CommandSpec {
    CommandSpec { name, description, arguments, requires_thread: false }
}

const fn define_thread_command(
    name: &'static str,
    description: &'static str,
    arguments: &'static [Argument],
) -> CommandSpec {
    CommandSpec { name, description, arguments, requires_thread: true }
}

const TASK_ARGUMENT: Argument =
    define_optional_argument("task", ArgumentKind::Task, "A task such as 142 or T7, if you are not in its thread");
const AGENT_ARGUMENT: Argument =
    define_optional_argument("agent", ArgumentKind::Agent, "Who does it; by default the least busy builder");
const PROJECT_ARGUMENT: Argument =
    define_optional_argument("project", ArgumentKind::Project, "Which project, if there are several");

pub const COMMANDS: &[CommandSpec] = &[
    define_command(
        "assign",
        "Give an issue or a piece of work to an agent",
        &[
            define_required_argument(
                "task",
                ArgumentKind::Issue,
                "Issue numbers, an issue's URL, or the work in your own words",
            ),
            AGENT_ARGUMENT,
            PROJECT_ARGUMENT,
            define_optional_argument("after", ArgumentKind::Issue, "Wait until this issue is merged"),
            define_optional_argument("base", ArgumentKind::Text, "The branch to start from and merge into"),
        ],
    ),
    define_command("tasks", "List tasks, those that wait for a person first", &[]),
    define_command("status", "Show this task, or the whole crew", &[TASK_ARGUMENT]),
    define_command("agents", "List the agents and what they are working on", &[]),
    define_command("usage", "Show what has been spent", &[TASK_ARGUMENT]),
    define_thread_command("diff", "Show what a task has changed", &[TASK_ARGUMENT]),
    define_command("why", "Say why the last message was or was not answered", &[TASK_ARGUMENT]),
    define_thread_command("stop", "End the running turn and pause", &[TASK_ARGUMENT]),
    define_thread_command(
        "steer",
        "End the running turn and redirect the agent",
        &[define_required_argument("text", ArgumentKind::Text, "What to do instead"), TASK_ARGUMENT],
    ),
    define_thread_command("continue", "Go on after any pause", &[TASK_ARGUMENT]),
    define_thread_command("done", "Close a task by hand", &[TASK_ARGUMENT]),
    define_thread_command("cancel", "Give a task up", &[TASK_ARGUMENT]),
    define_thread_command(
        "reassign",
        "Give a task to another agent",
        &[define_required_argument("agent", ArgumentKind::Agent, "The new owner"), TASK_ARGUMENT],
    ),
    define_thread_command("new", "Start fresh sessions in a thread", &[TASK_ARGUMENT]),
    define_thread_command("take", "Stop the agents and take the branch yourself", &[TASK_ARGUMENT]),
    define_thread_command("mute", "Stop answering plain messages in a thread", &[TASK_ARGUMENT]),
    define_thread_command("unmute", "Answer plain messages in a thread again", &[TASK_ARGUMENT]),
    define_command("pause", "Start nothing new anywhere", &[]),
    define_command("resume", "Let the whole crew work again", &[]),
    define_command(
        "access allow",
        "Let a person use the crew",
        &[define_required_argument("who", ArgumentKind::User, "The person")],
    ),
    define_command(
        "access remove",
        "Remove a person, an always-allowed command or a host",
        &[define_required_argument("what", ArgumentKind::Text, "A person, or a command or host from the list")],
    ),
    define_command("access list", "List allowed people, commands and hosts", &[]),
    define_command("memory list", "List a project's notes", &[PROJECT_ARGUMENT]),
    define_command(
        "memory forget",
        "Delete a note",
        &[define_required_argument("note", ArgumentKind::Text, "Its number in the list"), PROJECT_ARGUMENT],
    ),
    define_command(
        "schedule add",
        "Start a task or post a digest on a schedule",
        &[
            define_required_argument("cron", ArgumentKind::Text, "Five crontab fields, such as 0 9 * * 1-5"),
            define_required_argument("task", ArgumentKind::Text, "The work to start, or the word digest"),
            define_optional_argument("timezone", ArgumentKind::Text, "Such as Europe/London"),
            AGENT_ARGUMENT,
            PROJECT_ARGUMENT,
        ],
    ),
    define_command("schedule list", "List the schedules", &[]),
    define_command(
        "schedule remove",
        "Delete a schedule",
        &[define_required_argument("number", ArgumentKind::Text, "Its number in the list")],
    ),
    define_command("help", "List the commands", &[]),
];

impl CommandSpec {
    /// Returns a usage line such as `assign task [agent] [project]`.
    pub fn format_usage(&self) -> String {
        let arguments = self.arguments.iter().map(|argument| match argument.required {
            true => format!(" {}", argument.name),
            false => format!(" [{}]", argument.name),
        });
        format!("{}{}", self.name, arguments.collect::<String>())
    }
}
