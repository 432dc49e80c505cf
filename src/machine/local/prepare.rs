//! Prepares launches beside the passes: makes worktrees, and checks that each agent's folder and program exist, and
//! that its role keys can take effect.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::order::Orders;
use crate::base::error::{Context, Error, Result};
use crate::base::names::{AgentName, LaunchId};
use crate::base::shell;
use crate::machine::backlog::transfer;
use crate::machine::calls::{Prepared, StartAgent};
use crate::machine::context::TeamContext;
use crate::machine::hosts::{self, HostCall};
use crate::model::mark::{Claim, Mark};
use crate::model::team::Team;
use crate::model::team::spec::Command;
use crate::store::Ledger;
use crate::store::environment::Environments;
use crate::sys::process::launch::own_path;
use crate::worktree::setup::SETUP_VARIABLE;
use crate::worktree::target::Repository;

/// How long a caller waits for the result before it goes on with its passes.
const WAIT: Duration = Duration::from_millis(100);

/// A result that nobody has asked for in this time was for a launch that is no longer planned.
const STALE: Duration = Duration::from_secs(10);

/// The preparation that is under way for each team's folder. One at a time, since git locks a repository's files.
static UNDER_WAY: Mutex<BTreeMap<PathBuf, Receiver<Finished>>> = Mutex::new(BTreeMap::new());

type Finished = (Instant, Vec<Prepared>);

pub fn prepare(ctx: &TeamContext, team: &Arc<Team>, agents: &[AgentName]) -> Option<Vec<Prepared>> {
    let under_way = || UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner);
    let known = under_way().remove(ctx.dir.path());
    let result = known.unwrap_or_else(|| start(ctx, team.clone(), agents.to_vec()));
    match result.recv_timeout(WAIT) {
        Err(RecvTimeoutError::Timeout) => {
            under_way().insert(ctx.dir.path().to_owned(), result);
            None
        }
        finished => {
            let (_, mut prepared) = finished.ok().filter(|(at, _)| at.elapsed() < STALE)?;
            prepared.retain(|one| {
                agents.contains(&one.agent) && team.agents.get(&one.agent).is_some_and(|agent| agent.spec == one.spec)
            });
            Some(prepared)
        }
    }
}

fn start(ctx: &TeamContext, team: Arc<Team>, agents: Vec<AgentName>) -> Receiver<Finished> {
    let mut ctx = TeamContext::new(ctx.machine, ctx.dir.clone(), ctx.info.clone(), ctx.tmux.clone(), Ledger::absent());
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let environments = Environments::read(&ctx.dir);
        let prepare = |agent: AgentName| {
            let own = team.agents.get(&agent)?;
            let spec = own.spec.clone();
            let result = match environments.declared_as(&agent, own).cloned() {
                Some(declared) => send_base(&mut ctx, &team, &agent, &environments).and_then(|()| {
                    hosts::ask(&mut ctx, &team, &spec.host, PrepareLaunch { agent: agent.clone(), declared })
                }),
                None => Err(Environments::missing()),
            };
            Some(Prepared { agent, spec, result })
        };
        let prepared = agents.into_iter().filter_map(prepare).collect();
        sender.send((Instant::now(), prepared))
    });
    receiver
}

/// A host makes a worktree from a commit that it has been sent.
fn send_base(ctx: &mut TeamContext, team: &Team, agent: &AgentName, environments: &Environments) -> Result<()> {
    if team.agents.get(agent).is_none_or(|agent| agent.spec.host.is_none() || agent.spec.worktree.is_none()) {
        return Ok(());
    }
    let repository = Repository::of_queue(team, environments.of_last_apply())?;
    transfer::send(ctx, team, &repository, agent, &repository.commit(team.worktree.base())?)
}

#[derive(Serialize, Deserialize)]
pub struct PrepareLaunch {
    agent: AgentName,
    declared: BTreeMap<String, String>,
}

impl HostCall for PrepareLaunch {
    const NAME: &'static str = "prepare";
    type Reply = ();

    fn run(self, ctx: &mut TeamContext, team: &Team) -> Result<()> {
        let Some(agent) = team.agents.get(&self.agent) else { return Ok(()) };
        let (launch, info) = (LaunchId::of_parts(&[]), &ctx.info);
        let claim = Claim { team: info.name.clone(), team_id: info.id.clone(), agent: self.agent, launch };
        let mark = Mark {
            keyed: None,
            claim,
            manifest: info.manifest.clone(),
            fingerprint: String::new(),
            kind: None,
            conversation: None,
            brief: None,
            sent: None,
        };
        let start = StartAgent { mark, conversation: String::new(), resumes: false, declared: self.declared };
        let ensemble = own_path().context(|| "find ensemble's own program".into())?;
        let order = Orders::new(ctx, team, &ensemble).preview(&start)?;
        if !order.cwd.is_dir() {
            return Err(Error::failed(format!("its folder {} does not exist", order.cwd.display())));
        }
        // A worktree's setup has yet to run, and may be what installs the program.
        if order.env.contains_key(OsStr::new(SETUP_VARIABLE)) {
            return Ok(());
        }
        let path = order.env.get(OsStr::new("PATH")).map(|path| path.as_os_str());
        let in_shell = agent.spec.command.as_ref().and_then(lone_program);
        for program in order.argv.first().and_then(|program| program.to_str()).into_iter().chain(in_shell) {
            if shell::find_program(program, path, &order.cwd).is_none() {
                return Err(Error::failed(format!("its program {program} was not found")));
            }
        }
        Ok(())
    }
}

/// The program of a shell line that does nothing but run it. Any other line may define or install what it runs.
fn lone_program(command: &Command) -> Option<&str> {
    let Command::Shell(line) = command else { return None };
    let first = line.split_whitespace().next()?;
    let is_plain = first.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    let is_alone = !line.trim().contains([';', '&', '|', '\n', '(']);
    (is_plain && is_alone && command.program().as_deref() == Some(first)).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_runs_one_program_is_checked() {
        let program = |line: &str| lone_program(&Command::Shell(line.into())).map(str::to_owned);
        assert_eq!(program("./bin/serve --port $PORT").as_deref(), Some("./bin/serve"));
        for line in
            ["env -u A serve", "PATH=bin:$PATH serve", "A='-a -b' serve", "hash a || b", "readonly A=1; b", "~/a"]
        {
            assert_eq!(program(line), None, "{line}");
        }
    }
}
