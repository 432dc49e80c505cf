//! ensemble runs a team of AI coding agents in tmux, as a manifest declares it. See docs/architecture.md.

#![cfg_attr(all(feature = "fuzz", not(test)), no_main, allow(dead_code, reason = "libFuzzer has the main function"))]

mod base;
mod cli;
mod converge;
mod execute;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod guest;
mod hosts;
mod kinds;
mod launcher;
mod manifest;
mod mcp;
mod monitor;
mod observe;
mod ops;
mod plan;
mod process;
mod report;
mod serve;
mod site;
mod state;
mod supervisor;
mod sweep;
mod team;
#[cfg(test)]
mod testing;
mod tmux;
mod transcript;
mod trees;
mod webhooks;

use std::ffi::OsString;
use std::process::ExitCode;

fn main() -> ExitCode {
    // Every pane begins here, so the launcher goes before the command line is even built.
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    match args.split_first() {
        Some((first, rest)) if first == tmux::mark::LAUNCH_COMMAND => launcher::run(rest),
        Some((first, [folder])) if first == supervisor::COMMAND => supervisor::run(folder.as_ref()),
        Some((first, [folder])) if first == webhooks::courier::COMMAND => webhooks::courier::main(folder.as_ref()),
        Some((first, [])) if first == hosts::protocol::COMMAND => guest::main(),
        Some((first, [file])) if first == ops::doctor::inside::COMMAND => ops::doctor::inside::main(file.as_ref()),
        _ => cli::main(),
    }
}
