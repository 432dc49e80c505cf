//! The front for `apply`.

use std::path::PathBuf;

use super::console::{Console, eprint, print, print_error, print_json};
use super::saved_plan::{self, SavedPlan};
use super::{args, selection};
use crate::base::error::{Error, Exit, Result};
use crate::base::shell;
use crate::base::text::{count, one_line};
use crate::engine::converge::Outcome;
use crate::front::output;
use crate::machine::context::TeamContext;
use crate::manifest::find;
use crate::model::launch::LaunchFlags;
use crate::model::team::Overrides;
use crate::model::team::layout::Size;
use crate::ops::apply::{self, Applied, Options, Proposal};
use crate::ops::select::Target;
use crate::ops::{Listener, review, scale, select, watch};
use crate::report;

pub fn plan(args: &args::Plan, review: &args::Review, console: &mut Console) -> Result<Exit> {
    console.choose_format(review.format)?;
    let proposal = match &review.against {
        Some(against) => {
            let (file, overrides) = from_flags(&args.manifest, &args.overrides)?;
            review::against(&find::manifest(file.as_deref())?, against, &overrides)?
        }
        None => {
            let options = plan_options(args, console)?;
            let proposal = apply::dry_run(&options, console)?;
            review.out.iter().try_for_each(|file| saved_plan::save(&proposal, &options, file))?;
            proposal
        }
    };
    let exit = show_plan(&proposal, console);
    if let Some(file) = &review.out {
        eprint(format!("Saved. `ensemble apply --plan {}` carries out exactly this.", shell::quote(file)));
    }
    let has_changes = review.check && !proposal.plan.actions.is_empty();
    Ok(if has_changes { exit.max(Exit::Changes) } else { exit })
}

/// The result of any dry run.
pub fn show_plan(proposal: &Proposal, console: &Console) -> Exit {
    match (console.json, console.markdown) {
        (true, _) => print_json(&report::plan::wire(proposal)),
        (_, true) => print(report::markdown::plan(proposal)),
        _ => print(report::plan::text(proposal, true)),
    }
    proposal.faults.iter().for_each(print_error);
    if proposal.faults.is_empty() { Exit::Done } else { Exit::Unproven }
}

pub fn scale(target: &Target, args: &args::Scale, console: &mut Console) -> Result<Exit> {
    let options = Options {
        flags: LaunchFlags { force: args.force, ..LaunchFlags::default() },
        wait_policy: args.wait.wait_policy(),
        ..scale::options(target, &args.counts, console)?
    };
    if args.dry_run {
        return Ok(show_plan(&apply::dry_run(&options, console)?, console));
    }
    Ok(show(&apply::apply(&options, console)?, console))
}

pub fn apply(args: &args::Apply, console: &mut Console) -> Result<Exit> {
    let review = &args.review;
    if args.dry_run {
        return plan(&args.plan, review, console);
    } else if review.against.is_some() || review.check || review.out.is_some() {
        return Err(Error::usage("--against, --check and --out are for a plan that is only shown")
            .hint("use `ensemble plan`, or add --dry-run"));
    }
    console.choose_format(review.format)?;
    let options = match &args.saved {
        Some(file) => SavedPlan::read(file)?
            .options(args.plan.manifest.file.as_deref().map(|file| find::manifest(Some(file))).transpose()?),
        None => plan_options(&args.plan, console)?,
    };
    let options = Options { wait_policy: args.wait.wait_policy(), ..options };
    if args.watch {
        return watch(&options, console);
    }
    let applied = apply::apply(&options, console)?;
    let exit = show(&applied, console);
    // The process ends now, which frees these sooner than dropping them does.
    std::mem::forget((applied.proposal, applied.outcome));
    Ok(exit)
}

fn watch(options: &Options, console: &mut Console) -> Result<Exit> {
    let watching = format!("Watching {}. Ctrl-C leaves the team running.", find::shown(&options.manifest));
    let ended = watch::watch(options, console, |console, event| {
        match event {
            watch::Event::Applied(applied) => _ = show(applied, console),
            watch::Event::Refused(error) => {
                console.clear();
                print_error(&error.clone().hint("the last good team stays"));
            }
        }
        eprint(report::paint(report::GREY, &watching));
    })?;
    eprint(match ended {
        watch::Ended::Interrupted => "No longer watching. The team runs on.",
        watch::Ended::TeamDown => "The team was taken down, so there is nothing to watch.",
    });
    Ok(Exit::Done)
}

fn show(Applied { proposal, outcome, ctx }: &Applied, console: &mut Console) -> Exit {
    output::include_folder(&ctx.dir);
    let unchanged = proposal.plan.actions.is_empty();
    if !unchanged && !console.json {
        console.clear();
        print("");
    }
    show_outcome(outcome, ctx, unchanged, || report::plan::wire(proposal), console);
    let (team, agents) = (
        &ctx.info.name,
        count(
            proposal
                .team
                .agents
                .keys()
                .filter(|name| !proposal.team.is_dormant(outcome.last.plan.phase.as_deref(), name))
                .count(),
            "agent",
        ),
    );
    let say = |line: String| if console.json || outcome.exit() != Exit::Done { eprint(line) } else { print(line) };
    match outcome.exit() {
        Exit::Done if !outcome.waited => {
            say(format!("Team {team} has its panes. Nothing is proven; `ensemble status {team}` shows how it goes."))
        }
        Exit::Done if unchanged || console.json => {}
        Exit::Done if proposal.team.agents.is_empty() => say(format!("Team {team} has no agents.")),
        Exit::Done => say(format!("Team {team} is up with {agents}. `ensemble attach --team {team}` goes there.")),
        Exit::Failed => say(format!("Team {team} is not as declared: something failed.")),
        _ if outcome.timed_out => say(format!("Team {team} is not proven: the time is up.")),
        _ => say(format!("Team {team} is not proven.")),
    }
    outcome.exit()
}

/// `document` gives the JSON that the outcome is added to.
pub fn show_outcome<T: serde::Serialize>(
    outcome: &Outcome,
    ctx: &TeamContext,
    brief: bool,
    document: impl FnOnce() -> T,
    console: &mut Console,
) {
    console.clear();
    let (results, troubles) = report::outcome::text(outcome, ctx, brief);
    if console.json {
        print_json(&report::outcome::wire(document(), outcome, ctx));
    } else if !results.is_empty() {
        print(results.join("\n"));
    }
    if !troubles.is_empty() {
        eprint(troubles.join("\n"));
    }
}

fn plan_options(args: &args::Plan, console: &mut Console) -> Result<Options> {
    let flags = LaunchFlags { force: args.force, fresh: args.fresh, resume: args.resume, restart: false };
    Ok(Options {
        abandon: args.abandon.clone(),
        reset: args.reset,
        flags,
        ..options(&args.manifest, &args.overrides, console)?
    })
}

pub fn options(manifest: &args::Manifest, overrides: &args::Overrides, console: &mut Console) -> Result<Options> {
    let terminal = terminal_size::terminal_size_of(std::io::stdout())
        .and_then(|(width, height)| format!("{}x{}", width.0, height.0).parse::<Size>().ok());
    let (file, overrides) = from_flags(manifest, overrides)?;
    let overrides = overrides.over(from_variables(console)?);
    if file.is_none()
        && overrides.name.is_none()
        && let Some(info) = select::enclosing_info()?
    {
        console.warn(&format!("this is a worktree of team {}, so {} is used", info.name, info.manifest.display()));
        let own = Options::of_info(&info);
        return Ok(Options { overrides: overrides.over(own.overrides), terminal, ..own });
    }
    Ok(Options { manifest: find::manifest(file.as_deref())?, overrides, terminal, ..Options::default() })
}

/// The manifest that the command line names, if any, and its overrides.
pub fn from_flags(manifest: &args::Manifest, args: &args::Overrides) -> Result<(Option<PathBuf>, Overrides)> {
    let (file, team_name) = selection::manifest(manifest)?;
    let args::Overrides { name, task, vars, min_cols, min_rows, max_columns } = args;
    let overrides = Overrides {
        name: name.clone().or(team_name),
        task: task.clone(),
        vars: vars.iter().cloned().collect(),
        min_cols: *min_cols,
        min_rows: *min_rows,
        max_columns: *max_columns,
        ..Overrides::default()
    };
    Ok((file, overrides))
}

fn from_variables(console: &mut Console) -> Result<Overrides> {
    let mut number = |key: &str| {
        let value = std::env::var_os(key).filter(|value| !value.is_empty())?;
        let value = value.to_string_lossy();
        value
            .trim()
            .parse::<u32>()
            .inspect_err(|_| {
                console
                    .warn(&format!("{key} is `{}`, which is no whole number, so it is skipped", one_line(&value, 40)))
            })
            .ok()
    };
    let (min_cols, min_rows, max_columns) =
        (number("ENSEMBLE_MIN_COLS"), number("ENSEMBLE_MIN_ROWS"), number("ENSEMBLE_MAX_COLUMNS"));
    if max_columns == Some(0) {
        return Err(Error::usage("ENSEMBLE_MAX_COLUMNS must be at least 1").hint("unset it for no limit"));
    }
    Ok(Overrides { min_cols, min_rows, max_columns, ..Overrides::default() })
}
