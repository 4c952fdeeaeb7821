//! Checkouts, git and GitHub.

mod base_branch;
mod branch_resets;
mod checkouts;
mod clean_checks;
mod command_output;
mod excluded_files;
mod fixture;
mod git;
mod github;
mod isolation;
mod mischief;
mod pull_requests;
mod snapshots;
mod task_files;
