//! ensemble runs a team of AI coding agents in tmux, as a manifest declares it. See docs/architecture.md.

mod base;
mod cli;
mod converge;
mod execute;
mod kinds;
mod manifest;
mod observe;
mod ops;
mod plan;
mod process;
mod report;
mod site;
mod state;
mod team;
#[cfg(test)]
mod testing;
mod tmux;
mod transcript;

use std::ffi::OsString;
use std::process::ExitCode;

fn main() -> ExitCode {
    // Every pane begins here, so the launcher goes before the command line is even built.
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    match args.split_first() {
        Some((first, rest)) if first == tmux::mark::LAUNCH_COMMAND => process::launcher::run(rest),
        _ => cli::main(),
    }
}
