//! Gets launches ready: the record in the ledger, and the private order for the launcher.

use crate::base::shell;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::Executor;
use crate::base::digest::random_uuid;
use crate::base::error::{Context, Result};
use crate::base::names::{AgentName, LaunchId};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::kinds::{self, Kind, launch_argv};
use crate::observe::{Activity, Life};
use crate::plan::upkeep::HOUR;
use crate::plan::{self, Cause, Opening, Plan};
use crate::process::launcher::{LAUNCH_VARIABLE, Order, own_path};
use crate::state::environment::{Environments, Variables};
use crate::state::record::{Conversation, Launch, Stage};
use crate::state::write_private;
use crate::team::Agent;
use crate::tmux::mark::{Claim, LAUNCH_COMMAND};
use crate::trees::{
    self,
    setup::{SETUP_VARIABLE, Setup},
};

/// The command for each pane that is to be made or respawned.
pub type Starts = IndexMap<AgentName, Start>;

pub struct Start {
    pub launch: LaunchId,
    pub command: [OsString; 4],
}

impl Executor<'_> {
    pub(super) fn prepare_launches(&mut self, plan: &Plan) -> Result<Starts> {
        let due: Vec<&plan::Launch> = plan
            .launches()
            .filter(|launch| launch.wait.is_none() && !self.done.failed.contains_key(&launch.agent))
            .collect();
        let mut starts = Starts::new();
        if due.is_empty() {
            return Ok(starts);
        }
        let (environments, launcher) =
            (Environments::read(&self.site.dir), own_path().context(|| "find ensemble's own program".into())?);
        let owed: HashSet<&AgentName> =
            plan.delivers().filter(|deliver| !deliver.queued).map(|deliver| &deliver.agent).collect();
        let mut orders = Vec::new();
        for action in due {
            let name = &action.agent;
            let (Some(agent), Some(env)) = (self.team.agents.get(name), environments.of(name)) else {
                self.done
                    .failed
                    .insert(name.clone(), "its stored environment is gone; `ensemble apply` stores it again".into());
                continue;
            };
            let tree =
                match trees::provide(&self.site.dir, &self.site.card, self.team, &agent.spec, &home_of(agent, &env)) {
                    Ok(tree) => tree,
                    Err(error) => {
                        self.done.failed.insert(name.clone(), error.message);
                        continue;
                    }
                };
            let (id, mut order) = self.record_launch(action, agent, env)?;
            order.env.extend(
                tree.and_then(|tree| Setup::of(&tree, self.team.worktree.setup.as_ref()))
                    .map(|setup| (SETUP_VARIABLE.into(), setup)),
            );
            if owed.contains(name) {
                self.queue_brief(name)?;
            }
            let claim = Claim {
                team: self.site.card.name.clone(),
                team_id: self.site.card.id.clone(),
                agent: name.clone(),
                launch: id.clone(),
            };
            orders.push((self.site.dir.order(&id), order));
            starts.insert(
                name.clone(),
                Start {
                    launch: id,
                    command: [
                        launcher.clone().into(),
                        LAUNCH_COMMAND.into(),
                        claim.word().into(),
                        self.site.dir.path().into(),
                    ],
                },
            );
        }
        orders.iter().try_for_each(|(file, order)| write_private(file, &order.to_bytes()))?;
        self.save(starts.keys())?;
        Ok(starts)
    }

    fn record_launch(&mut self, action: &plan::Launch, agent: &Agent, env: Variables) -> Result<(LaunchId, Order)> {
        let (spec, id) = (&agent.spec, LaunchId::random()?);
        let kind_keys = self.team.declared_kind(spec).cloned();
        let kind = spec.kind.as_ref().and_then(|name| Kind::resolve(name, kind_keys.as_ref()));
        let conversation = match (&action.opening, &kind) {
            (Opening::Resume(id), _) => Some(id.clone()),
            (_, Some(kind)) if kind.takes_conversation_id() => Some(random_uuid()?),
            // It goes on with "the last conversation", by flags that need no id.
            (_, Some(kind)) if kind.program.is_none() && kind.resume.is_some() => Some(random_uuid()?),
            _ => None,
        };
        let resumed = matches!(action.opening, Opening::Resume(_));
        let opening = if resumed { kinds::Opening::Resume } else { kinds::Opening::Start };
        let order =
            self.order(&action.agent, kind.as_ref(), opening(conversation.as_deref().unwrap_or_default()), env, &id);
        let program_home = kind.and_then(|kind| kind.program?.home(|key| order.env.get(&OsString::from(key)).cloned()));

        let last_message = self.site.ledger.last_message()?;
        let (now, seen) = (self.now, self.seen_mut(&action.agent));
        // A forced restart cuts a turn short too.
        let cut_short = resumed && (seen.was_cut_short() || seen.life == Life::Running(Activity::Busy));
        let prompt_waits =
            seen.mail.first.zip(seen.history.record.prompted.as_ref()).is_some_and(|(first, (_, id))| first <= *id);
        let history = &mut seen.history;
        if !resumed {
            history.retire(|_| true);
            // Messages that were on their way when its team went down were for the conversation that ended then.
            history.deliveries.iter_mut().for_each(|delivery| delivery.progress.retired |= history.record.retired);
            history.record.begin_task(last_message);
            history.record.introduced = false;
            history.record.prompted.take_if(|_| !prompt_waits);
            history.record.conversation = conversation.map(|id| Conversation { id, ..Conversation::default() });
        } else if history.queued_brief().map(|queued| &queued.text) != agent.brief.as_ref() {
            history.retire(|delivery| delivery.stage() == Stage::Queued);
        }
        let record = &mut history.record;
        record.restarts +=
            u32::from(!std::mem::take(&mut record.dormant) && !matches!(action.cause, Cause::New | Cause::Unfinished));
        (record.retired, record.stopped, record.gave_up, record.wanted) = (false, false, false, None);
        record.streak = action.streak.unwrap_or(0);
        record.automatic.retain(|&at| action.streak.is_some() && now.since(at) < HOUR);
        record.automatic.extend(action.streak.map(|_| now));
        record.launch = Some(Launch {
            spec: Some(spec.clone()),
            kind_keys,
            stop_timeout: agent.conduct.stop_timeout,
            program_home: program_home.map(|home| StoredPath(order.cwd.join(home))),
            resumed,
            cut_short,
            ..Launch::new(id.clone(), spec.fingerprint(), spec.kind.clone(), Time::now())
        });
        Ok((id, order))
    }

    fn order(
        &self,
        name: &AgentName,
        kind: Option<&Kind>,
        opening: kinds::Opening<'_>,
        mut env: Variables,
        launch: &LaunchId,
    ) -> Order {
        let agent = &self.team.agents[name];
        let (folder, home) = (self.team.folder(), home_of(agent, &env));
        let cwd = self.folder_of(&agent.spec, &home);
        // The programs compare trusted folders with the real path.
        let cwd: PathBuf = cwd.canonicalize().unwrap_or(cwd);
        let argv = launch_argv(agent, kind, &cwd, opening);
        let program = argv.first().map(|program| agent.spec.program_path(program, folder, &home).into_os_string());
        let program = if agent.is_monitor { own_path().ok().map(Into::into) } else { program };
        let argv = program.into_iter().chain(argv.into_iter().skip(1).map(OsString::from)).collect();

        let trust = kind.and_then(|kind| kind.trust_env.as_ref()).filter(|_| agent.conduct.trust);
        env.extend(trust.into_iter().flatten().map(|(key, value)| (key.into(), value.into())));
        self.lead_to_ensemble(agent, &cwd, &mut env);
        env.extend([
            ("PWD".into(), cwd.clone().into()),
            ("ENSEMBLE_TEAM".into(), self.team.name.to_string().into()),
            ("ENSEMBLE_AGENT".into(), name.to_string().into()),
            (LAUNCH_VARIABLE.into(), format!("{}/{launch}", self.site.card.id).into()),
        ]);
        Order { cwd, argv, env }
    }

    /// Has `ensemble` work in the agent's pane, on this state folder, whether or not it is on the user's PATH.
    fn lead_to_ensemble(&self, agent: &Agent, cwd: &Path, env: &mut Variables) {
        if let Some(root) = self.site.dir.root().filter(|_| !agent.spec.env.contains_key("ENSEMBLE_STATE_DIR")) {
            env.insert("ENSEMBLE_STATE_DIR".into(), root.into());
        }
        let Ok(program) = own_path() else { return };
        env.insert("ENSEMBLE_BIN".into(), program.clone().into());
        if let Some(path) = env.get_mut(OsStr::new("PATH"))
            && shell::find_program("ensemble", Some(path), cwd).is_none()
            && let Ok(folder) = self.site.dir.link_program(&program)
        {
            path.push(":");
            path.push(folder);
        }
    }
}

/// The supervisor has the tmux server's variables, not the user's.
fn home_of(agent: &Agent, env: &Variables) -> PathBuf {
    let inherited = env.get(OsStr::new("HOME")).filter(|_| !agent.spec.env.contains_key("HOME"));
    inherited.map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default()
}
