//! Makes a `Team` of a raw manifest: defaults, copies, templates, files, and every check that a schema cannot make.

mod agent;
mod budgets;
mod copies;
mod cycles;
mod environment;
mod extra_panes;
mod fallbacks;
mod files;
mod hosts;
mod layers;
mod mcp;
mod notifications;
mod paths;
mod phases;
mod ports;
mod queue;
mod references;
mod roles;
mod roster;
mod skills;
mod tables;
mod task_files;
mod tasks;
mod text;
mod values;
mod windows;
mod worktrees;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::PathBuf;

use indexmap::IndexSet;

use super::diagnostic::{Diagnostics, Problem};
use super::load::Folders;
use super::source::ReadError;
use super::tree::{Node, Span};
use super::{Inputs, Manifest, Scrutiny, env_file, raw};
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::names::{AgentName, HostName, NAME_RULE, is_name};
use crate::base::os_text::StoredPath;
use crate::base::text::one_line;
use crate::model::kind::Kind;
use crate::model::team::Team;
use crate::model::team::fallback::{Fallback, FallbackValues};
use crate::model::team::host::Host;
use crate::model::team::role::{ContentId, Skill};
use copies::Copies;

pub(super) use copies::is_counted_by;

/// A valid manifest. It holds secrets, so only `team` gives something that may be stored or shown.
pub struct Resolved {
    team: Team,
    /// Each agent's declared variables.
    pub env: BTreeMap<AgentName, BTreeMap<String, String>>,
    pub fallback_env: FallbackValues,
    /// The values from env files that have a `$` or a `\`, as they were read by releases that expanded nothing there.
    unexpanded: BTreeMap<AgentName, BTreeMap<String, String>>,
    /// The variables that webhooks use.
    pub webhook_env: BTreeMap<String, String>,
    /// The declared values that came from the environment or an env file.
    pub secret_values: BTreeSet<String>,
    /// The files that the team was read from, each with a hash of its text. None holds secrets.
    pub sources: Vec<(PathBuf, String)>,
    /// The other files whose edit or making may change the team, and the folders in which a new file may.
    pub watched: Vec<PathBuf>,
    /// The user's own settings, if there are any.
    pub personal_file: Option<PathBuf>,
    /// The keys of the ports that the team needs.
    pub wanted_ports: BTreeSet<String>,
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
            for Fallback { role, spec, .. } in &mut agent.fallbacks {
                for (key, value) in self.fallback_env.get(name).and_then(|roles| roles.get(role)).into_iter().flatten()
                {
                    // A value that the agent has too gets the agent's hash, which tells that they share an account.
                    let is_shared = self.env.get(name).and_then(|own| own.get(key)) == Some(value);
                    let hash = agent.spec.env.get(key).filter(|_| is_shared).cloned();
                    spec.env.insert(key.clone(), hash.unwrap_or_else(|| digest([salt, key, value])));
                }
            }
            // A file whose text the team does not keep may hold secrets, so its hash is salted too.
            let specs =
                [&mut agent.spec].into_iter().chain(agent.fallbacks.iter_mut().map(|fallback| &mut fallback.spec));
            for id in specs.flat_map(|spec| spec.role.files.values_mut()).filter(|id| !team.contents.contains_key(id)) {
                *id = id.salted(salt);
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
    folders: Folders,
    diagnostics: Diagnostics,
    team: Team,
    home: PathBuf,
    /// Bytes of text that the team may still take. Copies and templates can multiply a small file.
    text_left: usize,

    /// The tables under `[agents]` that declare an agent or a group.
    copies: HashMap<String, Copies>,
    /// The other tables there, which each override one copy.
    copy_tables: HashSet<String>,
    /// The tables that give keys to an agent.
    used_tables: HashSet<*const raw::Agent>,
    /// The names of the ports, by `port_owner`.
    port_names: BTreeMap<String, BTreeSet<String>>,

    // Each file is read, and each question about the computer asked, once.
    /// Each file's number in `diagnostics`, or `None` if it could not be read.
    text_files: HashMap<PathBuf, Option<u32>>,
    /// Each file's entries, `None` if it is missing, or why it cannot be read.
    env_files: HashMap<PathBuf, Result<Option<Vec<env_file::Entry>>, String>>,
    launch_files: HashMap<PathBuf, Result<ContentId, ReadError>>,
    skill_folders: HashMap<PathBuf, Option<(String, Skill)>>,
    /// Whether a program exists, by its name, working folder and declared `PATH`.
    found_programs: HashMap<(String, PathBuf, Option<String>), bool>,
    checked_repositories: BTreeSet<PathBuf>,
    branch_prefixes: HashMap<PathBuf, String>,
    /// What has been reported of references to agents.
    reported_references: BTreeSet<String>,

    // For `Resolved`.
    apply_warnings: IndexSet<String>,
    unexpanded: BTreeMap<AgentName, BTreeMap<String, String>>,
    secret_values: BTreeSet<String>,
    webhook_env: BTreeMap<String, String>,
    fallback_env: FallbackValues,
    /// The sources that `diagnostics` lacks, such as a skill's scripts, each with a hash.
    other_sources: BTreeMap<PathBuf, String>,
    watched: BTreeSet<PathBuf>,
}

pub(super) fn resolve(manifest: Manifest, inputs: &Inputs<'_>) -> Result<Resolved> {
    let name = inputs.overrides.name.clone().unwrap_or_else(|| manifest.name());
    let Manifest { path, personal, folders, tree, raw, diagnostics, .. } = manifest;
    let home = inputs.environment.get(OsStr::new("HOME")).map(PathBuf::from).or_else(|| inputs.computer.home());
    let mut resolver = Resolver {
        inputs,
        tree: &tree,
        raw: &raw,
        folders,
        diagnostics,
        team: Team::empty(name, StoredPath(path)),
        home: home.unwrap_or_default(),
        text_left: text::MAX_TEAM_TEXT,
        copies: HashMap::new(),
        copy_tables: HashSet::new(),
        used_tables: HashSet::new(),
        port_names: BTreeMap::new(),
        text_files: HashMap::new(),
        env_files: HashMap::new(),
        launch_files: HashMap::new(),
        skill_folders: HashMap::new(),
        found_programs: HashMap::new(),
        checked_repositories: BTreeSet::new(),
        branch_prefixes: HashMap::new(),
        reported_references: BTreeSet::new(),
        apply_warnings: IndexSet::new(),
        unexpanded: BTreeMap::new(),
        secret_values: BTreeSet::new(),
        webhook_env: BTreeMap::new(),
        fallback_env: FallbackValues::new(),
        other_sources: BTreeMap::new(),
        watched: personal.iter().cloned().collect(),
    };
    let env = resolver.fill_team();
    if resolver.diagnostics.has_errors() {
        return Err(resolver.diagnostics.to_error());
    }
    let sources: Vec<_> = resolver.diagnostics.sources();
    Ok(Resolved {
        env,
        wanted_ports: resolver.wanted_ports(),
        warnings: resolver.diagnostics.render(),
        personal_file: personal.filter(|path| sources.iter().any(|(source, _)| source == path)),
        sources: sources.into_iter().chain(resolver.other_sources).collect(),
        watched: resolver.watched.into_iter().chain(resolver.env_files.into_keys()).collect(),
        apply_warnings: resolver.apply_warnings.into_iter().collect(),
        team: resolver.team,
        unexpanded: resolver.unexpanded,
        webhook_env: resolver.webhook_env,
        fallback_env: resolver.fallback_env,
        secret_values: resolver.secret_values,
    })
}

impl Resolver<'_> {
    /// Fills in the team, and returns its agents' declared variables.
    fn fill_team(&mut self) -> BTreeMap<AgentName, BTreeMap<String, String>> {
        if let Some(name) = &self.raw.name {
            self.check_name("team", name, self.tree.get_or_self("name").at);
        }
        // Any text may refer to any agent, so these come first.
        self.vars();
        self.roles();
        self.count_copies();
        let mut roster = self.roster();
        self.gather_ports(&roster);

        self.team_task();
        self.kinds();
        self.mcp();
        self.grid();
        self.socket();
        self.hosts();
        self.notify();
        self.webhooks();
        self.watchdog();
        self.worktrees();
        self.merge();
        self.sweep();
        self.prices();
        let mut env = self.agents(&roster);
        self.team_budget();
        if let Some(name) = self.monitor(&mut roster) {
            env.insert(name, BTreeMap::new());
        }
        self.windows(&roster);
        self.phases(&roster);
        self.queue(&roster);
        self.check_links();
        self.record_definitions();
        self.redact_and_prune_contents();
        env
    }

    fn report(&mut self, problem: Problem) {
        self.diagnostics.push(problem);
    }

    /// Like `report`. If it is a warning, `apply` prints it too, and not only `validate`.
    fn report_on_apply_too(&mut self, problem: Problem) {
        if problem.is_warning {
            self.apply_warnings.insert(problem.message.clone());
        }
        self.report(problem);
    }

    fn check_name(&mut self, noun: &str, name: &str, at: Span) -> bool {
        if !is_name(name) {
            let help = super::diagnostic::lookalike_help(name).unwrap_or(NAME_RULE.to_owned());
            self.report(Problem::new(at, format!("`{}` is no valid {noun} name", one_line(name, 80))).help(help));
        }
        is_name(name)
    }

    fn kind(&self, name: &str) -> Option<Kind> {
        Kind::resolve(name, self.team.kinds.get(name))
    }
}
