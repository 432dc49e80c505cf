//! On the machine that an agent is to run on: its worktree, its environment, and the private order for its launcher.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::launch_folders;
use crate::agents;
use crate::agents::argv::{Argv, Opening, launch_argv};
use crate::agents::program::program_path;
use crate::agents::role::LaunchRole;
use crate::agents::transcript::ProgramFiles;
use crate::base::error::{Context, Error, Result};
use crate::base::os_text::StoredPath;
use crate::machine::calls::StartAgent;
use crate::machine::context::TeamContext;
use crate::model::kind::Kind;
use crate::model::team::spec::Spec;
use crate::model::team::{Agent, Team};
use crate::store::environment::{Environments, Variables, home_of};
use crate::sys::process::launch::{LAUNCH_VARIABLE, Order};
use crate::sys::tmux::shim::Shim;
use crate::worktree::setup::{SETUP_VARIABLE, Setup};
use crate::worktree::{self, Worktree};

pub struct Orders<'a> {
    ctx: &'a TeamContext,
    team: &'a Team,
    ensemble: &'a Path,
    environments: Environments,
    /// The team's link to ensemble and its shim, which the first order makes.
    link: OnceCell<Option<PathBuf>>,
    shim: OnceCell<Option<Shim>>,
}

struct Draft<'a> {
    order: Order,
    spec: &'a Spec,
    kind: Option<Kind>,
    options_at: usize,
    ensemble: PathBuf,
    worktree: Option<PathBuf>,
    home: PathBuf,
}

impl<'a> Orders<'a> {
    pub fn new(ctx: &'a TeamContext, team: &'a Team, ensemble: &'a Path) -> Self {
        let environments = if ctx.info.is_on_host() { Environments::own() } else { Environments::read(&ctx.dir) };
        Orders { ctx, team, ensemble, environments, link: OnceCell::new(), shim: OnceCell::new() }
    }

    /// Writes the files that the launch needs beside its order. Also returns where its program keeps transcripts.
    pub fn of(&self, start: &StartAgent) -> Result<(Order, Option<StoredPath>)> {
        let mut draft = self.draft(start)?;
        let Draft { order, kind, spec, .. } = &draft;
        let program = kind.as_ref().and_then(|kind| kind.program);
        let home =
            program.and_then(|program| ProgramFiles(program).home(|key| order.env.get(OsStr::new(key)).cloned()));
        let home = home.map(|home| StoredPath(order.cwd.join(home)));
        if program.is_some() || !spec.role.is_empty() {
            launch_folders::tidy(&self.ctx.dir);
            self.with_checked_setup(&mut draft, start, |setup| {
                let folder = setup.folder;
                agents::launch::carry_out(setup).context(|| format!("write the launch's files in {}", folder.display()))
            })?;
        }
        Ok((draft.order, home))
    }

    /// The order before its role and its program's adapter have added to it. Fails if a role key would not take
    /// effect. Only a worktree is made for this.
    pub fn preview(&self, start: &StartAgent) -> Result<Order> {
        let mut draft = self.draft(start)?;
        self.with_checked_setup(&mut draft, start, |_| Ok(()))?;
        Ok(draft.order)
    }

    fn with_checked_setup(
        &self,
        draft: &mut Draft<'_>,
        start: &StartAgent,
        then: impl FnOnce(agents::setup::Setup<'_>) -> Result<()>,
    ) -> Result<()> {
        let Draft { order, spec, kind: Some(kind), options_at, ensemble, worktree, home } = draft else {
            return Ok(());
        };
        let (dir, launch) = (&self.ctx.dir, &start.mark.claim.launch);
        let setup = agents::setup::Setup {
            kind,
            role: LaunchRole::new(self.team, spec, &order.cwd, worktree.as_deref(), home),
            permissions: spec.permissions,
            cwd: &order.cwd,
            argv: &mut order.argv,
            options_at: *options_at,
            env: &mut order.env,
            declared: &start.declared,
            is_wrapped: spec.command.is_some(),
            ensemble: &ensemble.to_string_lossy(),
            folder: &dir.launch_folder(launch),
            journal: &dir.journal(launch),
        };
        agents::launch::check(&setup).map_err(|cause| Error::failed(cause.to_string()))?;
        then(setup)
    }

    fn draft(&self, start: &StartAgent) -> Result<Draft<'a>> {
        let (Orders { ctx, team, .. }, claim) = (self, &start.mark.claim);
        let agent = team.agents.get(&claim.agent).ok_or_else(|| Error::failed("it is not in the team"))?;
        let mut env = self.environments.inherited_by(&claim.agent).unwrap_or_default();
        agents::setup::leave_parent_agent(&mut env);
        // The supervisor has the tmux server's variables, not the user's.
        let home = home_of(&env);
        env.extend(start.declared.iter().map(|(key, value)| (key.into(), value.into())));
        let tree = worktree::provide(&ctx.dir, &ctx.info, team, &agent.spec, &home, &self.environments)?;
        let cwd = worktree::folder_of(&ctx.dir, team, &agent.spec, &home);
        // The programs compare trusted folders with the real path.
        let cwd = cwd.canonicalize().unwrap_or(cwd);

        let kind = agent.spec.kind.as_ref().and_then(|name| Kind::resolve(name, team.declared_kind(&agent.spec)));
        let opening = if start.resumes { Opening::Resume } else { Opening::Start };
        let writable = tree.as_ref().map(Worktree::commit_folders).unwrap_or_default();
        let worktree = tree.as_ref().map(|tree| tree.path.to_path_buf());
        let link = self.link.get_or_init(|| super::program_link::ensure(&ctx.dir));
        // Arguments are text, and the state folder's name need not be.
        let ensemble = link.as_deref().filter(|link| link.to_str().is_some()).unwrap_or(self.ensemble);
        let Argv { words: argv, options_end } =
            launch_argv(agent, kind.as_ref(), &cwd, &writable, ensemble, opening(&start.conversation));
        let program = argv.first().map(|program| program_path(&agent.spec, program, team.folder(), &home));
        let program = if agent.is_monitor { Some(self.ensemble.into()) } else { program };
        let argv =
            program.map(OsString::from).into_iter().chain(argv.into_iter().skip(1).map(OsString::from)).collect();

        let trust = kind.as_ref().and_then(|kind| kind.trust_env.as_ref()).filter(|_| agent.conduct.trust);
        env.extend(trust.into_iter().flatten().map(|(key, value)| (key.into(), value.into())));
        env.extend(
            tree.and_then(|tree| Setup::of(&tree, team.worktree.setup.as_ref()))
                .map(|setup| (SETUP_VARIABLE.into(), setup)),
        );
        self.lead_to_ensemble(agent, link.as_deref(), &mut env);
        env.extend([
            ("PWD".into(), cwd.clone().into()),
            ("ENSEMBLE_TEAM".into(), team.name.to_string().into()),
            ("ENSEMBLE_AGENT".into(), claim.agent.to_string().into()),
            (LAUNCH_VARIABLE.into(), format!("{}/{}", claim.team_id, claim.launch).into()),
        ]);
        let (order, ensemble) = (Order { cwd, argv, env }, ensemble.to_owned());
        Ok(Draft { order, spec: &agent.spec, kind, options_at: options_end, ensemble, worktree, home })
    }

    /// Has `ensemble` work in the agent's pane, on this state folder, whether or not it is on the user's PATH.
    /// Its `tmux` leads to ensemble too, so that the panes it opens are the team's.
    fn lead_to_ensemble(&self, agent: &Agent, link: Option<&Path>, env: &mut Variables) {
        if let Some(root) = self.ctx.dir.root().filter(|_| !agent.spec.env.contains_key("ENSEMBLE_STATE_DIR")) {
            env.insert("ENSEMBLE_STATE_DIR".into(), root.into());
        }
        env.insert("ENSEMBLE_BIN".into(), link.unwrap_or(self.ensemble).into());
        // Also if PATH has an ensemble now, since an upgrade may remove that folder.
        if let Some(path) = env.get_mut(OsStr::new("PATH"))
            && let Some(folder) = link.and_then(Path::parent)
            && !std::env::split_paths(path).any(|known| known == folder)
        {
            path.push(":");
            path.push(folder);
        }
        // What the monitor opens, a person has asked for.
        if !agent.is_monitor
            && let Some(link) = link.and_then(|link| link.strip_prefix(self.ctx.dir.path()).ok())
            && let Some(shim) = self.shim.get_or_init(|| Shim::make(self.ctx.dir.path(), link))
        {
            shim.put_first(env);
        }
    }
}
