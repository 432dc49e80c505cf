//! Makes a `Team` of a raw manifest: defaults, copies, templates, files, and every check that a schema cannot make.

mod agent;
mod environment;
mod hosts;
mod notifications;
mod phases;
mod queue;
mod roster;
mod tables;
mod task_files;
mod tasks;
mod text;
mod worktrees;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::diagnostic::{Diagnostics, Problem};
use super::tree::{Node, Span};
use super::{Inputs, Manifest, Scrutiny, env_file, raw};
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::names::{AgentName, HostName, Location, NAME_RULE, is_name};
use crate::base::os_text::StoredPath;
use crate::base::text::one_line;
use crate::model::kind::Kind;
use crate::model::team::Team;
use crate::model::team::host::Host;
use crate::model::team::spec::locate;

/// A valid manifest. It holds secrets, so only `team` gives something that may be stored or shown.
pub struct Resolved {
    team: Team,
    /// Each agent's declared variables.
    pub env: BTreeMap<AgentName, BTreeMap<String, String>>,
    /// Those that a release without expansion may have read differently from an env file, as it read them.
    unexpanded: BTreeMap<AgentName, BTreeMap<String, String>>,
    /// The variables that webhooks use.
    pub webhook_env: BTreeMap<String, String>,
    /// The declared values that came from the environment or an env file.
    pub secret_values: BTreeSet<String>,
    /// The manifest, its local file and its prompt files, each with a hash of its text.
    pub sources: Vec<(PathBuf, String)>,
    pub env_files: Vec<PathBuf>,
    /// The folders in which a new file may be a new task.
    pub task_folders: Vec<PathBuf>,
    /// What an apply warns of too: names in env files that are not set, and globs that find no task.
    pub apply_warnings: Vec<String>,
    pub warnings: Option<crate::base::error::Detail>,
}

impl Resolved {
    pub fn queue(&self) -> Option<&crate::model::team::queue::Queue> {
        self.team.queue.as_ref()
    }

    pub fn hosts_in_use(&self) -> impl Iterator<Item = (HostName, Host)> {
        let in_use = self.team.hosts_in_use();
        self.team.hosts.clone().into_iter().filter(move |(name, _)| in_use.contains(name))
    }

    /// The team, with each declared value replaced by its salted hash.
    pub fn team(&self, salt: &str) -> Team {
        let mut team = self.team.clone();
        for (name, agent) in &mut team.agents {
            for (key, value) in self.env.get(name).into_iter().flatten() {
                // Its hash must differ from the unexpanded value's, which `keep_unexpanded_specs` lets stand.
                let is_expanded = self.unexpanded.get(name).is_some_and(|values| values.contains_key(key));
                let hash =
                    if is_expanded { digest([salt, key, value, "expanded"]) } else { digest([salt, key, value]) };
                agent.spec.env.insert(key.clone(), hash);
            }
        }
        for hook in &mut team.webhooks {
            let hash = |key: &str| Some((key.to_owned(), digest([salt, key, self.webhook_env.get(key)?])));
            hook.env = hook.variables().filter_map(hash).collect();
        }
        team
    }

    /// Keeps an upgrade from restarting agents that a release without expansion started. An agent keeps the spec that
    /// it had then, if that is among the `fingerprints` in use. Its first edit ends this.
    pub fn keep_unexpanded_specs(&self, team: &mut Team, salt: &str, fingerprints: impl FnOnce() -> HashSet<String>) {
        if self.unexpanded.values().all(BTreeMap::is_empty) {
            return;
        }
        let fingerprints = fingerprints();
        for (name, agent) in &mut team.agents {
            let (mut spec, values) = (agent.spec.clone(), self.unexpanded.get(name).into_iter().flatten());
            spec.env.extend(values.map(|(key, value)| (key.clone(), digest([salt, key, value]))));
            if fingerprints.contains(&spec.fingerprint()) {
                agent.spec = spec;
            }
        }
    }
}

struct Resolver<'a> {
    inputs: &'a Inputs<'a>,
    tree: &'a Node,
    raw: &'a raw::Manifest,
    diagnostics: Diagnostics,
    team: Team,
    home: PathBuf,
    /// Bytes of text that the team may still take. Copies and templates can multiply a small file.
    text_left: usize,
    /// Each file's number in `diagnostics`, or `None` if it could not be read.
    prompt_files: HashMap<PathBuf, Option<u32>>,
    /// Each file's entries, or why it cannot be read.
    env_files: HashMap<PathBuf, Result<Vec<env_file::Entry>, String>>,
    apply_warnings: IndexSet<String>,
    unexpanded: BTreeMap<AgentName, BTreeMap<String, String>>,
    secret_values: BTreeSet<String>,
    webhook_env: BTreeMap<String, String>,
    /// Whether a program exists, by its name, working folder and declared `PATH`.
    found_programs: HashMap<(String, PathBuf, Option<String>), bool>,
    checked_repositories: BTreeSet<PathBuf>,
    branch_prefixes: HashMap<PathBuf, String>,
    /// The agents whose `branch` or `tree` has been reported as missing.
    reported_without_worktree: BTreeSet<String>,
    task_folders: BTreeSet<PathBuf>,
}

pub(super) fn resolve(manifest: Manifest, inputs: &Inputs<'_>) -> Result<Resolved> {
    let name = inputs.overrides.name.clone().unwrap_or_else(|| manifest.name());
    let Manifest { path, tree, raw, diagnostics, .. } = manifest;
    let mut resolver = Resolver {
        inputs,
        tree: &tree,
        raw: &raw,
        diagnostics,
        team: Team::empty(name, StoredPath(path)),
        home: inputs
            .environment
            .get(OsStr::new("HOME"))
            .map(PathBuf::from)
            .or_else(|| inputs.computer.home())
            .unwrap_or_default(),
        text_left: text::MAX_TEAM_TEXT,
        prompt_files: HashMap::new(),
        env_files: HashMap::new(),
        apply_warnings: IndexSet::new(),
        unexpanded: BTreeMap::new(),
        secret_values: BTreeSet::new(),
        webhook_env: BTreeMap::new(),
        found_programs: HashMap::new(),
        checked_repositories: BTreeSet::new(),
        branch_prefixes: HashMap::new(),
        reported_without_worktree: BTreeSet::new(),
        task_folders: BTreeSet::new(),
    };
    if let Some(name) = &raw.name {
        resolver.check_name("team", name, tree.get_or_self("name").at);
    }
    resolver.values();
    resolver.kinds();
    resolver.grid();
    resolver.socket();
    resolver.hosts();
    resolver.notify();
    resolver.webhooks();
    resolver.watchdog();
    resolver.worktrees();
    resolver.merge();
    resolver.sweep();
    let mut roster = resolver.roster();
    let mut env = resolver.agents(&roster);
    if let Some(name) = resolver.monitor(&mut roster) {
        env.insert(name, BTreeMap::new());
    }
    resolver.check_cycles(&roster);
    resolver.windows(&roster);
    resolver.phases(&roster);
    resolver.queue(&roster);

    let Resolver {
        team,
        diagnostics,
        webhook_env,
        secret_values,
        env_files,
        apply_warnings,
        unexpanded,
        task_folders,
        ..
    } = resolver;
    if diagnostics.has_errors() {
        return Err(diagnostics.to_error());
    }
    let (sources, warnings) = (diagnostics.sources(), diagnostics.render());
    Ok(Resolved {
        team,
        env,
        unexpanded,
        webhook_env,
        secret_values,
        sources,
        env_files: env_files.into_keys().collect(),
        task_folders: task_folders.into_iter().collect(),
        apply_warnings: apply_warnings.into_iter().collect(),
        warnings,
    })
}

impl Resolver<'_> {
    fn report(&mut self, problem: Problem) {
        self.diagnostics.push(problem);
    }

    fn check_name(&mut self, noun: &str, name: &str, at: Span) -> bool {
        if !is_name(name) {
            let help = super::diagnostic::lookalike_help(name).unwrap_or(NAME_RULE.to_owned());
            self.report(Problem::new(at, format!("`{}` is no valid {noun} name", one_line(name, 80))).help(help));
        }
        is_name(name)
    }

    fn locate(&self, path: &str) -> PathBuf {
        locate(path, self.team.folder(), &self.home)
    }

    fn kind(&self, name: &str) -> Option<Kind> {
        Kind::resolve(name, self.team.kinds.get(name))
    }

    /// One spelling for each path, so that `./src/` for `src` restarts nobody.
    fn normalize_path(&self, path: &str, host: &Location) -> String {
        let mut path = Path::new(path);
        if host.is_none()
            && self.inputs.scrutiny != Scrutiny::Review
            && let Ok(relative) = path.strip_prefix(self.team.folder())
        {
            path = relative;
        }
        let parts = path.components().filter(|part| *part != std::path::Component::CurDir);
        parts.collect::<PathBuf>().to_string_lossy().into_owned()
    }
}
