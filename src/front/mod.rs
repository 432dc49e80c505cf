//! The ways into the program: the command line, the servers, and the processes that ensemble starts itself.

pub mod cli;
mod guard;
mod hook;
pub mod host_server;
pub mod launcher;
pub mod mcp;
#[cfg(feature = "monitor")]
pub mod monitor;
mod opened_pane;
mod output;
mod queries;
mod ready_watcher;
#[cfg(feature = "serve")]
pub mod serve;
pub mod supervisor;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::agents::{self, hooks};
use crate::events::sender;
use crate::machine::{hosts, local};
use crate::model::mark;
use crate::ops::doctor;
use crate::sys::tmux::shim;

pub fn main() -> ExitCode {
    // Every pane begins here, and every hook, so those go before the command line is even built.
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    if std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(shim::NAME)) {
        return opened_pane::run_shim(&args);
    }
    if args.first().is_none_or(|first| {
        ![mark::LAUNCH_COMMAND, hooks::COMMAND, agents::guard::COMMAND, agents::status_line::COMMAND]
            .iter()
            .any(|own| first == own)
    }) {
        crate::sys::process::launch::note_origin();
        crate::sys::process::marker::stop_passing_on();
    }
    match args.split_first() {
        Some((first, rest)) if first == mark::LAUNCH_COMMAND => launcher::run(rest),
        Some((first, [journal])) if first == hooks::COMMAND => hook::run(journal.as_ref(), false),
        Some((first, [journal, flag])) if first == hooks::COMMAND && flag == hooks::AWAITS_PLANS => {
            hook::run(journal.as_ref(), true)
        }
        Some((first, [journal, flag])) if first == hooks::COMMAND && flag == agents::guard::APPROVES => {
            hook::approve_or_run(journal.as_ref())
        }
        Some((first, [journal])) if first == agents::status_line::COMMAND => hook::status_line(journal.as_ref()),
        Some((first, [rules])) if first == agents::guard::COMMAND => guard::run(rules.as_ref()),
        Some((first, rest)) if first == mark::OPENED_PANE_COMMAND => opened_pane::run_launcher(rest),
        Some((first, rest)) if first == local::ready_watcher::COMMAND => ready_watcher::run(rest),
        Some((first, [folder])) if first == local::supervisor::COMMAND => supervisor::run(folder.as_ref()),
        Some((first, [folder])) if first == local::sender::COMMAND => sender::main(folder.as_ref()),
        Some((first, [])) if first == hosts::protocol::COMMAND => host_server::main(),
        Some((first, [file])) if first == doctor::inside::COMMAND => doctor::inside::main(file.as_ref()),
        Some((first, [folder])) if first == local::supervisor::HANDOVER_COMMAND => {
            supervisor::hand_over(folder.as_ref())
        }
        _ => cli::main(),
    }
}
