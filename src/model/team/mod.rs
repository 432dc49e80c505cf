//! The desired team: a manifest after validation. It holds no secret, and is stored whole as a generation.

pub mod budget;
pub mod change;
pub mod fallback;
pub mod host;
pub mod introduction;
pub mod layout;
mod overrides;
pub mod phase;
pub mod queue;
pub mod role;
pub mod shape;
mod size;
pub mod spec;
pub mod webhook;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::kind::{Kind, Pattern};
use super::usage::Prices;
use crate::base::names::{AgentName, HostName, TeamName, split_copy};
use crate::base::os_text::StoredPath;
use crate::base::time;
use layout::{Grid, Window};
use spec::Spec;

pub use overrides::Overrides;

/// What the monitor shows once it is up, and so what its pane is proven by.
pub const MONITOR_READY: &str = "q quit";
pub const DEFAULT_SETTLE: Duration = Duration::from_millis(100);
pub const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub name: TeamName,
    pub manifest: StoredPath,
    pub agents: IndexMap<AgentName, Agent>,
    /// Only the keys that the manifest gives, so that an upgrade of the built-in kinds changes no team.
    pub kinds: BTreeMap<String, Kind>,
    pub windows: Vec<Window>,
    pub grid: Grid,
    pub socket: Option<String>,
    #[serde(default)]
    pub hosts: BTreeMap<HostName, host::Host>,
    pub notify: Option<Notify>,
    #[serde(default)]
    pub webhooks: Vec<webhook::Webhook>,
    pub watchdog: Watchdog,
    pub phases: IndexMap<String, phase::Phase>,
    pub worktree: Worktrees,
    #[serde(default)]
    pub merge: Merge,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<queue::Queue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<budget::Budget>,
    #[serde(default, skip_serializing_if = "Prices::is_empty")]
    pub prices: Prices,
    /// Globs for the titles of helper panes.
    pub sweep: Vec<String>,
    /// `task` and `vars.X`.
    pub values: BTreeMap<String, String>,
    /// The keys of `values` that some text uses. An edit of those shows in a plan through its effect.
    pub used_values: BTreeSet<String>,
    /// Each `agents.NAME.branch`, `.tree` and `.ports.PORT` that a phase's prompt or the queue's uses.
    #[serde(default)]
    pub tree_values: BTreeMap<String, String>,
    /// A hash of each agent that `count = 0` turns off, so that a plan shows an edit of it.
    pub turned_off: BTreeMap<String, String>,
    /// Each role, MCP server and table of one copy. One that no agent has is given with a hash, for the same reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub definitions: BTreeMap<String, Option<String>>,
    /// The instructions and files that the agents' roles name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub contents: role::Contents,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    /// The name under `[agents]`, if this is one of its counted copies.
    pub group: Option<AgentName>,
    /// The name of its role. The role's keys are among its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    pub spec: Spec,
    /// In the order in which they are tried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallbacks: Vec<fallback::Fallback>,
    /// In a team from `with_fallbacks`: the fallback that `spec` is of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_as: Option<String>,
    /// In a review: each key under `env` or `headers` with a variable that it takes by `{{ env.NAME }}`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<(String, String)>,
    /// It is the pane of `[layout] monitor`, whose program is ensemble itself.
    pub is_monitor: bool,
    /// It is the trace pane of that agent.
    pub follows: Option<AgentName>,
    pub brief: Option<String>,
    pub conduct: Conduct,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notify {
    pub command: spec::Command,
    pub events: Vec<Occasion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Blocked,
    Failed,
    Done,
    Waiting,
    Stalled,
    Message,
    Notice,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watchdog {
    #[serde(with = "time::as_optional_text")]
    pub nudge_after: Option<Duration>,
    pub max_nudges: Option<u32>,
    #[serde(with = "time::as_optional_text")]
    pub max_duration: Option<Duration>,
    pub deliveries_per_minute: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Worktrees {
    pub base: Option<String>,
    pub copy: Vec<String>,
    pub setup: Option<spec::Command>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    pub check: Option<spec::Command>,
    pub strategy: Option<Strategy>,
    #[serde(with = "time::as_optional_text")]
    pub timeout: Option<Duration>,
    pub into: Option<String>,
    pub on_landed: Option<spec::Command>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Merge,
    Squash,
}

impl Merge {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(20 * 60))
    }
}

impl Worktrees {
    pub fn base(&self) -> &str {
        self.base.as_deref().unwrap_or("HEAD")
    }
}

impl Agent {
    /// A plain process that ensemble itself adds to a team.
    pub fn added(spec: Spec, conduct: Conduct) -> Agent {
        Agent {
            group: None,
            role: None,
            spec,
            fallbacks: Vec::new(),
            runs_as: None,
            passed: BTreeSet::new(),
            is_monitor: false,
            follows: None,
            brief: None,
            conduct,
        }
    }

    /// Whether this is the monitor or a trace pane, whose own state is of no interest.
    pub fn is_view(&self) -> bool {
        self.is_monitor || self.follows.is_some()
    }
}

impl Watchdog {
    pub fn deliveries_per_minute(&self) -> u32 {
        self.deliveries_per_minute.unwrap_or(30)
    }
}

/// The agent keys that can change without a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conduct {
    pub after: Vec<AgentName>,
    /// The agents that get its `done` as a message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reports_to: Vec<AgentName>,
    pub ready: Option<Pattern>,
    #[serde(with = "time::as_text")]
    pub settle: Duration,
    pub restart: Restart,
    pub trust: bool,
    #[serde(with = "time::as_text")]
    pub stop_timeout: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<budget::Budget>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_limit: Option<budget::OnLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    Never,
    OnFailure,
    Always,
}

impl Default for Conduct {
    fn default() -> Self {
        Self {
            after: Vec::new(),
            reports_to: Vec::new(),
            ready: None,
            settle: DEFAULT_SETTLE,
            restart: Restart::Never,
            trust: false,
            stop_timeout: DEFAULT_STOP_TIMEOUT,
            budget: None,
            on_limit: None,
        }
    }
}

impl Team {
    /// A team with no agents: what `down` converges to.
    pub fn empty(name: TeamName, manifest: StoredPath) -> Self {
        Self {
            name,
            manifest,
            agents: IndexMap::new(),
            kinds: BTreeMap::new(),
            windows: Vec::new(),
            grid: Grid::default(),
            socket: None,
            hosts: BTreeMap::new(),
            notify: None,
            webhooks: Vec::new(),
            watchdog: Watchdog::default(),
            phases: IndexMap::new(),
            worktree: Worktrees::default(),
            merge: Merge::default(),
            queue: None,
            budget: None,
            prices: Prices::default(),
            tree_values: BTreeMap::new(),
            sweep: Vec::new(),
            values: BTreeMap::new(),
            used_values: BTreeSet::new(),
            turned_off: BTreeMap::new(),
            definitions: BTreeMap::new(),
            contents: BTreeMap::new(),
        }
    }

    /// Whether anything is to be told of its agents' states.
    pub fn has_listeners(&self) -> bool {
        self.notify.is_some() || !self.webhooks.is_empty()
    }

    /// Whether `[notify]` or a webhook asks for this.
    pub fn listens_for(&self, occasion: Occasion) -> bool {
        let is_posted = |topic| self.webhooks.iter().any(|hook| hook.events.contains(&topic));
        self.notify.as_ref().is_some_and(|notify| notify.events.contains(&occasion))
            || webhook::Topic::of(occasion).is_some_and(is_posted)
    }

    /// Like `==`, but the order of the phases counts too.
    pub fn is_same(&self, other: &Team) -> bool {
        self == other && self.phases.keys().eq(other.phases.keys())
    }

    /// The agents that can be typed into.
    pub fn with_kinds(&self) -> impl Iterator<Item = &AgentName> {
        self.agents.iter().filter(|(_, agent)| agent.spec.kind.is_some()).map(|(name, _)| name)
    }

    pub fn folder(&self) -> &Path {
        self.manifest.parent().unwrap_or(Path::new("/"))
    }

    pub fn file_name(&self) -> String {
        self.manifest.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The keys that the manifest gives for an agent's kind.
    pub fn declared_kind(&self, spec: &Spec) -> Option<&Kind> {
        self.kinds.get(spec.kind.as_ref()?)
    }

    /// The value of `{{ key }}` in a phase's or the queue's prompt for that agent.
    pub fn prompt_value(&self, name: &AgentName, key: &str) -> Option<String> {
        match key {
            "team" => Some(self.name.to_string()),
            "agent" => Some(name.to_string()),
            "index" => {
                let is_copy = self.agents.get(name)?.group.is_some();
                Some(split_copy(name).filter(|_| is_copy).map_or(1, |(_, index)| index).to_string())
            }
            _ if ["branch", "tree"].contains(&key) || key.starts_with("ports.") => {
                self.tree_values.get(&format!("agents.{name}.{key}")).cloned()
            }
            _ => self.values.get(key).or(self.tree_values.get(key)).cloned(),
        }
    }

    /// The agent of that name, or the copies of that counted group.
    pub fn named(&self, name: &str) -> Vec<AgentName> {
        let is_named = |own: &AgentName, agent: &Agent| &**own == name || agent.group.as_deref() == Some(name);
        self.agents.iter().filter(|(own, agent)| is_named(own, agent)).map(|(own, _)| own.clone()).collect()
    }
}
