//! The ways into the program: the command line, the servers, and the processes that ensemble starts itself.

pub mod cli;
pub mod host_server;
pub mod launcher;
pub mod mcp;
pub mod monitor;
pub mod serve;
pub mod supervisor;

use std::ffi::OsString;
use std::process::ExitCode;

use crate::events::sender;
use crate::machine::{hosts, local};
use crate::model::mark;
use crate::ops::doctor;

pub fn main() -> ExitCode {
    // Every pane begins here, so the launcher goes before the command line is even built.
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    match args.split_first() {
        Some((first, rest)) if first == mark::LAUNCH_COMMAND => launcher::run(rest),
        Some((first, [folder])) if first == local::supervisor::COMMAND => supervisor::run(folder.as_ref()),
        Some((first, [folder])) if first == sender::COMMAND => sender::main(folder.as_ref()),
        Some((first, [])) if first == hosts::protocol::COMMAND => host_server::main(),
        Some((first, [file])) if first == doctor::inside::COMMAND => doctor::inside::main(file.as_ref()),
        _ => cli::main(),
    }
}
