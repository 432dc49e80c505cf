//! The command line: a thin front on `ops`.

mod apply;
mod args;
mod complete;
mod console;
mod diff;
mod each;
mod help;
mod housekeeping;
mod inbox;
mod init;
mod look;
mod manifest;
mod manual;
mod messages;
mod phase;
mod publish;
mod run;
mod saved_plan;
mod selection;
#[cfg(feature = "serve")]
mod serve;
mod tasks;
mod team;
#[cfg(test)]
mod tests;
mod usage;
mod verbose;
mod worktrees;

use std::path::Path;
use std::process::ExitCode;

use crate::base::error::{Context, Exit, Result};
use crate::ops::attach;
use crate::ops::select::Target;
use crate::sys::heap;
use args::{Cli, Command};
use console::Console;
use selection::{EDIT_STORED, END_AGENTS, NEVER_GUESS, READ, READ_MESSAGES, Rule, STEER, TALK};

pub fn main() -> ExitCode {
    complete::answer_a_shell();
    let words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|command| ["apply", "plan", "send", "status"].iter().any(|name| command == name)) {
        heap::prepare_for_a_command();
    }
    let exit = match usage::parse(&words) {
        Ok(cli) => start(cli),
        Err(error) => usage::show(error, &words),
    };
    ExitCode::from(console::finish(exit).code())
}

fn start(cli: Cli) -> Exit {
    // A plan for review is the same bytes on a terminal as in a pipe.
    let is_review = matches!(&cli.command, Command::Plan { review, .. } | Command::Apply(args::Apply { review, .. }) if review.against.is_some());
    if cli.color {
        anstream::ColorChoice::Always.write_global();
    } else if cli.no_color || is_review {
        anstream::ColorChoice::Never.write_global();
    }
    let mut console = Console::new(cli.json, verbose::start_tracing(cli.verbose));
    run(cli.command, &mut console).unwrap_or_else(|error| {
        console.clear();
        console::print_error(&error);
        error.exit
    })
}

fn run(command: Command, console: &mut Console) -> Result<Exit> {
    let is_dry_run = is_dry_run(&command);
    let find = |given: Option<&Path>, rule: Rule, console: &mut Console| -> Result<Target> {
        let target = selection::team(given, rule, console)?;
        if !is_dry_run {
            selection::refresh_link(&target);
        }
        Ok(target)
    };
    match command {
        Command::Init { file, from: Some(source), .. } => init::from_file(file.as_deref(), &source, console),
        Command::Init { file, template, from: None } => init::from_template(file.as_deref(), &template, console),
        Command::Validate { manifest, overrides } => manifest::validate(&manifest, &overrides, console),
        Command::Schema => {
            console::print_json(&crate::manifest::schema());
            Ok(Exit::Done)
        }
        Command::Skill { team } => Ok(init::skill(team.as_ref(), console)),

        Command::Plan { plan, review } => apply::plan(&plan, &review, console),
        Command::Apply(args) => apply::apply(&args, console),
        Command::Run(args) => run::run(&args, console),
        Command::Down(args) => team::down(&find(args.team.given(), NEVER_GUESS, console)?, &args, console),

        Command::Status { team, all, format } => look::status(team.given(), all, format, console),
        Command::List => look::list(console),
        #[cfg(feature = "monitor")]
        Command::Monitor { team, all, inbox } => look::monitor(team.given(), all, inbox, console),
        #[cfg(not(feature = "monitor"))]
        Command::Monitor { .. } => Err(crate::base::error::Error::left_out("monitor")),
        Command::Logs { agent, team, follow, tail } => {
            look::logs(&find(team.given(), READ, console)?, &agent, follow, tail, console)
        }
        Command::Wait { agents, until, timeout } => {
            look::wait(&find(agents.team.given(), STEER, console)?, &agents.names(), until, timeout, console)
        }
        Command::Attach { agent, team } => {
            attach::attach(&find(team.given(), STEER, console)?, agent.as_deref(), console).map(|()| Exit::Done)
        }
        Command::Inbox { team, all } => inbox::inbox(team.given(), all, console),
        Command::Answer(args) => inbox::answer(&args, console),

        Command::Send(args) => messages::send(&find(args.team.given(), TALK, console)?, &args, console),
        Command::Done { text, more, fail, team } => {
            messages::done(&find(team.given(), TALK, console)?, &more.after(&text), fail, console)
        }
        Command::Feed { team, follow, since, tail } => {
            messages::feed(&find(team.given(), READ_MESSAGES, console)?, since, tail, follow, console)
        }
        Command::Redeliver { agents, wait } => {
            team::redeliver(&find(agents.team.given(), STEER, console)?, &agents.names(), wait.wait_policy(), console)
        }

        Command::Stop(args) => team::stop(&find(args.agents.team.given(), END_AGENTS, console)?, &args, console),
        Command::Start(args) => team::start(&find(args.agents.team.given(), STEER, console)?, &args, console),
        Command::Restart(args) => team::restart(&find(args.agents.team.given(), END_AGENTS, console)?, &args, console),
        Command::Scale(args) => apply::scale(&find(args.team.given(), END_AGENTS, console)?, &args, console),
        Command::Adopt { pane, agent, kind, team } => {
            team::adopt(&find(team.given(), STEER, console)?, &pane, &agent, kind.as_deref(), console)
        }
        Command::Phase(args) => match &args.to {
            None => phase::show(&find(args.team.given(), STEER, console)?, console),
            Some(to) => phase::go(&find(args.team.given(), END_AGENTS, console)?, to, &args, console),
        },

        Command::Tasks { command, team } => {
            let rule = if command.is_some() { EDIT_STORED } else { READ };
            tasks::tasks(&find(team.as_deref(), rule, console)?, command.as_ref(), console)
        }
        Command::Diff(args) => diff::diff(&find(args.worktrees.team.given(), READ, console)?, &args, console),
        Command::Merge(args) => {
            worktrees::merge(&find(args.worktrees.team.given(), NEVER_GUESS, console)?, &args, console)
        }
        Command::Sync { worktrees, dry_run } => {
            worktrees::sync(&find(worktrees.team.given(), NEVER_GUESS, console)?, &worktrees, dry_run, console)
        }
        Command::Discard { agents, team, dry_run } => {
            worktrees::discard(&find(team.given(), NEVER_GUESS, console)?, &agents, dry_run, console)
        }

        Command::Mcp { team } => crate::front::mcp::serve(team.given().map(Path::to_path_buf)).map(|()| Exit::Done),
        #[cfg(feature = "serve")]
        Command::Serve(args) => serve::serve(args, console),
        #[cfg(not(feature = "serve"))]
        Command::Serve(_) => Err(crate::base::error::Error::left_out("serve")),
        Command::Report { team, format } => publish::report(&find(team.given(), READ, console)?, format, console),
        Command::Webhooks(args) => publish::webhooks(&find(args.team.given(), EDIT_STORED, console)?, &args, console),

        Command::Doctor { manifest, probe } => housekeeping::doctor(&manifest, probe, console),
        Command::Gc { force, dry_run } => housekeeping::gc(force && !dry_run, console),
        Command::Sweep { titles, list } => housekeeping::sweep(&titles, list, console),
        Command::Completions { shell } => complete::script(&shell).map(console::print).map(|()| Exit::Done),
        Command::Man { markdown } => {
            let text = if markdown { Ok(manual::markdown()) } else { manual::roff() };
            text.map(console::print).map(|()| Exit::Done).context(|| "write the manual".into())
        }
    }
}

/// Among the commands that work on a running team.
fn is_dry_run(command: &Command) -> bool {
    matches!(
        command,
        Command::Down(args::Down { dry_run: true, .. })
            | Command::Stop(args::Stop { dry_run: true, .. })
            | Command::Start(args::Start { dry_run: true, .. })
            | Command::Restart(args::Restart { dry_run: true, .. })
            | Command::Scale(args::Scale { dry_run: true, .. })
            | Command::Phase(args::Phase { dry_run: true, .. })
            | Command::Merge(args::Merge { dry_run: true, .. })
            | Command::Sync { dry_run: true, .. }
            | Command::Discard { dry_run: true, .. }
    )
}
