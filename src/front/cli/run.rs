//! The front for `run`. Standard output gets only the results.

use std::io::{IsTerminal, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};

use super::console::{Console, eprint, print, print_json};
use super::{apply, args, messages};
use crate::base::error::{Exit, Result};
use crate::base::text::list;
use crate::front::output;
use crate::ops::run::{self, End, Ran};
use crate::report;
use crate::sys::process::Interrupt;

pub fn run(args: &args::Run, console: &mut Console) -> Result<Exit> {
    let is_attended = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let options = apply::options(&args.manifest, &args.overrides, console)?;
    if args.dry_run {
        return Ok(apply::show_plan(&run::dry_run(&options, console)?, console));
    }
    let options = run::Options { apply: options, timeout: args.timeout, is_attended };
    let interrupt = Interrupt::catch();
    let running = run::start(&options, &mut console.warnings_only())?;
    output::include_team(&running.target);
    let team = running.target.name.clone();
    eprint(format!("Team {team} is starting. `ensemble attach --team {team}` goes there."));
    let ran = running.watch(&options, &interrupt, &mut console.warnings_only(), &mut |item| {
        eprint(messages::feed_lines(&item));
        true
    });
    let ran = ran.map_err(|error| error.hint(format!("team {team} runs on; `ensemble down {team}` ends it")))?;
    report::run::ending(ran.end).into_iter().for_each(eprint);
    if console.json {
        print_json(&report::run::json(&team, &ran))
    } else {
        print(report::run::text(&ran))
    }
    let is_worth_a_look = is_attended && ran.exit() != Exit::Done && matches!(ran.end, End::Settled | End::TimedOut);
    // Its agents hold turns that go on once the budget is raised.
    let awaits_budget = ran.end == End::Settled && ran.is_over_budget();
    if args.keep || awaits_budget || (is_worth_a_look && !may_close(&ran, &interrupt)) {
        running.keep()?;
        eprint(format!("Team {team} is left as it is. `ensemble down {team}` ends it."));
    } else {
        let closed = running.close(&ran, &mut console.warnings_only());
        closed.map_err(|error| if ran.end == End::Settled { error } else { error.with_exit(ran.exit()) })?;
        eprint(format!("Team {team} is down."));
        if ran.exit() == Exit::Unproven {
            eprint("With --keep, a run leaves its team up, and `ensemble inbox` shows what it waits for.");
        }
    }
    Ok(ran.exit())
}

/// Whether to close the agents. Ctrl-C at the question means yes, as it does during the run.
fn may_close(ran: &Ran, interrupt: &Interrupt) -> bool {
    eprint(format!("Its panes: {}", list(ran.panes.iter().map(|(name, pane)| format!("{name} {pane}")))));
    let _ = std::io::stderr().write_all(b"Close them? [y/N] ");
    let stdin = std::io::stdin();
    while !poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], 100_u16).is_ok_and(|ready| ready > 0) {
        if interrupt.is_received() {
            return true;
        }
    }
    let mut answer = String::new();
    stdin.read_line(&mut answer).is_err() || interrupt.is_received() || answer.trim_start().starts_with(['y', 'Y'])
}
