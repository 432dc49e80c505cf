//! Completion for shells. The shell's script calls ensemble back, so it offers the teams and agents of the moment.

use std::path::PathBuf;

use clap::{Arg, Command, CommandFactory};
use clap_complete::env::{CompleteEnv, Shells};
use clap_complete::{ArgValueCandidates, CompletionCandidate};

use super::args::Cli;
use crate::base::error::{Context, Error, Result};
use crate::model::team::Team;
use crate::ops::select::{self, Purpose, Target};

const VARIABLE: &str = "ENSEMBLE_COMPLETE";

pub fn script(shell: &str) -> Result<String> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let completer = shells
        .completer(shell)
        .ok_or_else(|| Error::usage(format!("there is no completion for {shell}")).hint("choose bash, zsh or fish"))?;
    completer
        .write_registration(VARIABLE, "ensemble", "ensemble", "ensemble", &mut script)
        .context(|| "write the script".into())?;
    Ok(String::from_utf8_lossy(&script).into_owned())
}

/// If a shell is asking, this answers it and exits.
pub fn answer_a_shell() {
    CompleteEnv::with_factory(command).var(VARIABLE).complete();
}

fn command() -> Command {
    let mut command = Cli::command();
    command.build();
    command.mut_subcommands(|sub| {
        let name = sub.get_name().to_owned();
        sub.mut_args(|arg| with_names(&name, arg))
    })
}

fn with_names(command: &str, arg: Arg) -> Arg {
    fn of_team(names: impl Fn(&Team) -> Vec<String>, more: &[&str]) -> Vec<String> {
        team().as_deref().into_iter().flat_map(names).chain(more.iter().map(|word| word.to_string())).collect()
    }
    fn agents(team: &Team) -> Vec<String> {
        let names = team.agents.iter().flat_map(|(name, agent)| agent.group.iter().chain([name]));
        names.map(ToString::to_string).collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }
    fn groups(team: &Team) -> Vec<String> {
        let names = team.agents.iter().map(|(name, agent)| format!("{}=", agent.group.as_ref().unwrap_or(name)));
        names.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }
    let names: fn() -> Vec<String> = match (command, arg.get_id().as_str()) {
        (_, "team" | "target") => {
            || select::team_infos().unwrap_or_default().iter().map(|info| info.name.to_string()).collect()
        }
        (_, "abandon") => || of_team(|team| team.hosts.keys().map(ToString::to_string).collect(), &[]),
        ("phase", "to") => || of_team(|team| team.phases.keys().cloned().collect(), &["next"]),
        ("scale", "counts") => || of_team(groups, &[]),
        ("send", "to") => || of_team(agents, &["all", "user"]),
        ("stop" | "start" | "restart" | "wait" | "redeliver", "agents") => || of_team(agents, &["all"]),
        (_, "agent" | "agents") => || of_team(agents, &[]),
        _ => return arg,
    };
    arg.add(ArgValueCandidates::new(move || names().into_iter().map(CompletionCandidate::new).collect::<Vec<_>>()))
}

/// The team that the line being typed is about.
fn team() -> Option<std::sync::Arc<Team>> {
    let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let named =
        words.windows(2).find_map(|pair| pair[0].strip_prefix("--team=").or((pair[0] == "--team").then_some(&pair[1])));
    Target::choose(named.map(PathBuf::from).as_deref(), Purpose::Here).ok()?.team()
}
