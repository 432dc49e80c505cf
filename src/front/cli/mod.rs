//! The command line: a thin front on `ops`.

mod apply;
mod args;
mod complete;
mod console;
mod help;
mod housekeeping;
mod inbox;
mod init;
mod look;
mod manifest;
mod messages;
mod publish;
mod run;
mod saved_plan;
mod stages;
mod tasks;
mod team;
mod worktrees;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use tracing::level_filters::LevelFilter;

use crate::base::error::{Context, Exit, Result};
use crate::engine::converge::WaitPolicy;
use crate::front::output;
use crate::machine::local::program_link;
use crate::model::launch::LaunchFlags;
use crate::ops::select::{Purpose, Target};
use crate::ops::webhooks::Handling;
use crate::ops::{attach, down, phase, start_stop};
use crate::plan::Ask;
use crate::store::TeamDir;
use args::{Cli, Command};
use console::Console;

pub fn main() -> ExitCode {
    complete::answer_a_shell();
    let exit = match Cli::try_parse() {
        Ok(cli) => start(cli),
        Err(error) => show_usage(&help::command().try_get_matches().err().unwrap_or(error)),
    };
    ExitCode::from(console::finish(exit).code())
}

/// The parser gives help and the version as errors too. Those go to standard output.
fn show_usage(error: &clap::Error) -> Exit {
    let text = error.render().ansi().to_string();
    let text = text.strip_suffix('\n').unwrap_or(&text);
    if error.use_stderr() {
        console::eprint(text);
        return Exit::Usage;
    }
    console::print(text);
    Exit::Done
}

fn start(cli: Cli) -> Exit {
    // A plan for review is the same bytes on a terminal as in a pipe.
    let is_review = matches!(&cli.command, Command::Plan { review, .. } | Command::Apply(args::Apply { review, .. }) if review.against.is_some());
    if cli.color {
        anstream::ColorChoice::Always.write_global();
    } else if cli.no_color || is_review {
        anstream::ColorChoice::Never.write_global();
    }
    let mut console = Console::new(cli.json, start_tracing(cli.verbose));
    run(cli.command, &mut console).unwrap_or_else(|error| {
        console.clear();
        console::print_error(&error);
        error.exit
    })
}

fn run(command: Command, console: &mut Console) -> Result<Exit> {
    let is_dry_run = is_dry_run(&command);
    let find = |given: Option<&Path>, purpose: Purpose| -> Result<Target> {
        let target = Target::choose(given, purpose)?;
        output::include_team(&target);
        if !is_dry_run {
            refresh_link(&target);
        }
        Ok(target)
    };
    let choose = |team: args::Team| find(team.team.as_deref(), Purpose::Here);
    let to_talk = |team: &args::Team| find(team.team.as_deref(), Purpose::Own);
    let to_end = |team: &args::Team| find(team.team.as_deref(), Purpose::End);
    match command {
        Command::Apply(args) => apply::apply(&args, console),
        Command::Plan { plan, review } => apply::plan(&plan, &review, console),
        Command::Init { file, from: Some(source), .. } => init::from_file(file.as_deref(), &source, console),
        Command::Init { file, template, from: None } => init::from_template(file.as_deref(), &template, console),
        Command::Skill { team } => Ok(init::skill(team.as_ref(), console)),
        Command::Validate { file, overrides } => {
            manifest::validate(file.as_deref(), &apply::from_flags(&overrides), console)
        }
        Command::Schema => {
            console::print_json(&crate::manifest::schema());
            Ok(Exit::Done)
        }
        Command::Completions { shell } => complete::script(&shell).map(console::print).map(|()| Exit::Done),
        Command::Man { markdown } => {
            let text = if markdown { Ok(help::markdown()) } else { help::manual() };
            text.map(console::print).map(|()| Exit::Done).context(|| "write the manual".into())
        }
        Command::Status { target, team, format } => look::status(target.or(team.team).as_deref(), format, console),
        Command::List => look::list(console),
        Command::Inbox { team, all } => inbox::inbox(team.team.as_deref(), all, console),
        Command::Answer(args) => inbox::answer(&args, console),
        Command::Monitor { team, all, inbox } => look::monitor(team.team.as_deref(), all, inbox),
        Command::Logs { agent, team, follow } => look::logs(&choose(team)?, &agent, follow, console),
        Command::Wait { agent, until, timeout } => {
            look::wait(&choose(agent.team)?, &agent.name, until, timeout, console)
        }
        Command::Send(args) => messages::send(&to_talk(&args.team)?, &args, console),
        Command::Done { text, fail, team } => {
            messages::done(&to_talk(&team)?, &text.unwrap_or_default(), fail, console)
        }
        Command::Feed { team, follow, since } => messages::feed(&to_talk(&team)?, since, follow, console),
        Command::Mcp { team } => crate::front::mcp::serve(team.team).map(|()| Exit::Done),
        Command::Serve(args) => publish::serve(args, console),
        Command::Report { team, format } => publish::report(&choose(team)?, format, console),
        Command::Webhooks { team, resend, to, drop } => {
            let handle = if resend {
                Handling::Resend(to)
            } else if drop {
                Handling::Drop
            } else {
                Handling::List
            };
            publish::webhooks(&choose(team)?, handle, console)
        }
        Command::Run(args) => run::run(&args, console),
        Command::Phase { to: None, team, .. } => stages::show_phase(&choose(team)?, console),
        Command::Phase { to: Some(to), team, dry_run, force, wait } => stages::move_phase(
            &to_end(&team)?,
            &phase::Options { to: &to, from: None, dry_run, force, wait_policy: wait.wait_policy() },
            console,
        ),
        Command::Tasks { command, team } => tasks::tasks(&choose(args::Team { team })?, command.as_ref(), console),
        Command::Diff(args) => worktrees::diff(&choose(args.worktrees.team.clone())?, &args, console),
        Command::Merge(args) => worktrees::merge(&to_end(&args.worktrees.team)?, &args, console),
        Command::Sync { worktrees, dry_run } => {
            worktrees::sync(&to_end(&worktrees.team)?, &worktrees, dry_run, console)
        }
        Command::Discard { agent, team, dry_run } => worktrees::discard(&to_end(&team)?, &agent, dry_run, console),
        Command::Sweep { titles, list } => stages::sweep(&titles, list, console),
        Command::Attach { agent, team } => {
            attach::attach(&choose(team)?, agent.as_deref(), console).map(|()| Exit::Done)
        }
        Command::Redeliver { agent, team, wait } => {
            team::redeliver(&choose(team)?, &agent, wait.wait_policy(), console)
        }
        Command::Stop { agent, forget, force, timeout } => {
            let (flags, wait_policy) = (
                LaunchFlags { force, ..LaunchFlags::default() },
                timeout.map_or(WaitPolicy::Usual, WaitPolicy::Timeout),
            );
            team::steer(
                &to_end(&agent.team)?,
                &agent.name,
                &start_stop::Options { ask: Ask::Stop, flags, forget, wait_policy },
                console,
            )
        }
        Command::Start { agent, fresh, wait } => {
            let options = start_stop::Options {
                ask: Ask::Start,
                flags: LaunchFlags { fresh, ..LaunchFlags::default() },
                forget: false,
                wait_policy: wait.wait_policy(),
            };
            team::steer(&choose(agent.team)?, &agent.name, &options, console)
        }
        Command::Restart { agent, fresh, force, wait } => {
            let options = start_stop::Options {
                ask: Ask::Restart,
                flags: LaunchFlags { fresh, force, ..LaunchFlags::default() },
                forget: false,
                wait_policy: wait.wait_policy(),
            };
            team::steer(&to_end(&agent.team)?, &agent.name, &options, console)
        }
        Command::Scale(args) => apply::scale(&to_end(&args.team)?, &args, console),
        Command::Adopt { pane, agent, kind, team } => {
            team::adopt(&choose(team)?, &pane, &agent, kind.as_deref(), console)
        }
        Command::Doctor { file, probe } => housekeeping::doctor(file.as_deref(), probe, console),
        Command::Gc { force } => housekeeping::gc(force, console),
        Command::Down { target, team, force, abandon, dry_run, timeout } => {
            let options = down::Options {
                force,
                abandon,
                dry_run,
                wait_policy: timeout.map_or(WaitPolicy::Usual, WaitPolicy::Timeout),
            };
            team::down(&find(target.or(team.team).as_deref(), Purpose::End)?, &options, console)
        }
    }
}

/// Among the commands that work on a running team.
fn is_dry_run(command: &Command) -> bool {
    match command {
        Command::Phase { dry_run, .. }
        | Command::Sync { dry_run, .. }
        | Command::Discard { dry_run, .. }
        | Command::Down { dry_run, .. } => *dry_run,
        Command::Merge(args) => args.dry_run,
        Command::Scale(args) => args.dry_run,
        _ => false,
    }
}

/// After an upgrade, this gives the team's agents the new ensemble.
fn refresh_link(target: &Target) {
    if let Ok(dir) = TeamDir::of(&target.name) {
        program_link::refresh(&dir);
    }
}

/// Returns whether tracing is on.
fn start_tracing(verbose: u8) -> bool {
    let from_variable = std::env::var("ENSEMBLE_LOG").ok().filter(|level| !level.is_empty());
    let named = |level: String| {
        level
            .rsplit('=')
            .next()
            .filter(|level| *level != "1")
            .and_then(|level| level.parse().ok())
            .unwrap_or(LevelFilter::DEBUG)
    };
    let level = match verbose {
        0 => from_variable.map_or(LevelFilter::OFF, named),
        1 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    level != LevelFilter::OFF
        && tracing_subscriber::fmt()
            .with_max_level(level)
            .with_writer(|| console::TraceWriter)
            .with_target(false)
            .try_init()
            .is_ok()
}
