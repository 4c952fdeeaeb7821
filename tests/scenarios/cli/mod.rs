//! The command line, the configuration and the state directory.

mod configuration;
mod demo;
mod doctor;
mod init;
mod manual;
mod moves;
mod state;
mod terminal;
mod unmerged_configuration;
