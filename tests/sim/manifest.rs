//! The team that a simulated user declares, and their edits of it.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::agent::Kind;
use crate::backlog::manifest::{Queue, REVIEWER, WORKERS};
use crate::world::World;

pub const SECRET: &str = "sk-4f9a1c77e2d05b38";
/// The argument with which an agent cannot be launched.
pub const BROKEN: &str = "broken";
const NAMES: [&str; 4] = ["ann", "bob", "cy", "dee"];

#[derive(Clone, Default)]
pub struct Manifest {
    pub agents: BTreeMap<&'static str, Declared>,
    pub queue: Option<Queue>,
    pub has_phases: bool,
    may_use_host: bool,
    has_check: bool,
    has_timeout: bool,
    has_notify: bool,
    has_watchdog: bool,
    /// With labels a supervisor keeps looking, which would hide a lost wake-up.
    has_labels: bool,
    max_columns: u8,
    /// All of it, for a team that no storm edits.
    fixed_text: Option<String>,
}

#[derive(Clone)]
pub struct Declared {
    pub launch: Launch,
    /// The launch before the last edit, to go back to.
    earlier: Launch,
    pub brief: Option<String>,
    count: Option<u8>,
    pub restart: &'static str,
    waits_for_first: bool,
    reports_to_first: bool,
    is_in_window: bool,
    /// The phases that it is in.
    phases: [bool; 2],
}

/// The keys whose edit restarts an agent. Its argument changes with any of them, and so stands for all.
#[derive(Clone)]
pub struct Launch {
    pub kind: Kind,
    pub argument: String,
    is_on_host: bool,
    has_worktree: bool,
}

impl Manifest {
    pub fn random(world: &mut World) -> Manifest {
        let mut manifest = Manifest {
            agents: BTreeMap::new(),
            queue: None,
            has_phases: world.one_in(4),
            may_use_host: world.one_in(5),
            has_check: world.rng.bool(),
            has_timeout: world.one_in(4),
            has_notify: world.one_in(8),
            has_watchdog: world.one_in(12),
            has_labels: world.one_in(3),
            max_columns: 2,
            fixed_text: None,
        };
        for name in &NAMES[..world.rng.usize(1..=3)] {
            manifest.agents.insert(name, manifest.random_agent(world));
        }
        manifest
    }

    pub fn of_text(text: String) -> Manifest {
        Manifest { fixed_text: Some(text), ..Manifest::default() }
    }

    /// Its only agents are the queue's workers and its reviewer.
    pub fn with_queue(world: &mut World, queue: Queue) -> Manifest {
        let names = [Some(WORKERS), queue.settings.has_reviewer.then_some(REVIEWER)];
        let mut manifest =
            Manifest { agents: BTreeMap::new(), queue: Some(queue), has_phases: false, ..Manifest::random(world) };
        for name in names.into_iter().flatten() {
            let mut agent = manifest.random_agent(world);
            agent.launch.kind = world.pick(&[Kind::Bot, Kind::Boxed, Kind::Claude, Kind::Claude]);
            agent.launch.has_worktree = name == WORKERS || world.rng.bool();
            let count = (name == WORKERS).then(|| world.rng.u8(1..=2));
            manifest
                .agents
                .insert(name, Declared { brief: None, count, restart: "always", waits_for_first: false, ..agent });
        }
        manifest
    }

    /// An edit that leaves the agents fit for the queue.
    fn edit_member(&mut self, world: &mut World) {
        let name = *world.rng.choice(self.agents.keys()).unwrap();
        let agent = self.agents.get_mut(name).unwrap();
        match agent.count {
            Some(count) if world.rng.bool() => agent.count = Some(3 - count),
            _ => agent.launch.argument = format!("v{}", world.number()),
        }
    }

    fn random_launch(&self, world: &mut World) -> Launch {
        let is_on_host = self.may_use_host && world.rng.bool();
        Launch {
            kind: world.pick(&[Kind::Plain, Kind::Bot, Kind::Bot, Kind::Boxed, Kind::Boxed, Kind::Claude]),
            argument: format!("v{}", world.number()),
            is_on_host,
            has_worktree: !is_on_host && world.one_in(8),
        }
    }

    fn random_agent(&self, world: &mut World) -> Declared {
        let launch = self.random_launch(world);
        let agent = Declared {
            reports_to_first: false,
            earlier: launch.clone(),
            launch,
            brief: (!world.one_in(3)).then(|| format!("brief-{}", world.number())),
            count: world.one_in(10).then_some(2),
            restart: world.pick(&["never", "never", "always", "on-failure"]),
            waits_for_first: world.one_in(8),
            is_in_window: world.one_in(4),
            phases: [world.rng.bool(), world.rng.bool()],
        };
        // Only a team without phases has reports, so one choice serves both.
        Declared { reports_to_first: agent.phases[0], ..agent }
    }

    pub fn edit(&mut self, world: &mut World) {
        if self.queue.is_some() {
            return self.edit_member(world);
        }
        let (name, other) = (world.pick(&NAMES), self.random_agent(world));
        let is_last = self.agents.len() == 1;
        let Some(agent) = self.agents.get_mut(name) else {
            self.agents.insert(name, other);
            return;
        };
        let relaunch =
            |agent: &mut Declared, launch: Launch| agent.earlier = std::mem::replace(&mut agent.launch, launch);
        match world.rng.u8(..14) {
            0..=3 => relaunch(agent, Launch { argument: other.launch.argument, ..agent.launch.clone() }),
            4 => relaunch(agent, other.launch),
            5 => relaunch(agent, agent.earlier.clone()),
            6 => relaunch(agent, Launch { argument: BROKEN.to_owned(), ..agent.launch.clone() }),
            7 | 8 => agent.brief = other.brief,
            9 => agent.count = world.pick(&[None, Some(1), Some(2)]),
            10 => agent.restart = other.restart,
            11 => (agent.is_in_window, self.max_columns) = (!agent.is_in_window, world.rng.u8(1..=3)),
            _ if is_last => {}
            _ => _ = self.agents.remove(name),
        }
    }

    /// Gives every agent a program that exists.
    pub fn repair(&mut self) {
        for agent in self.agents.values_mut().filter(|agent| agent.launch.argument == BROKEN) {
            agent.launch.argument = "repaired".to_owned();
        }
    }

    /// Each agent by its name, with `count` applied.
    pub fn copies(&self) -> BTreeMap<String, &Declared> {
        let mut copies = BTreeMap::new();
        for (name, agent) in &self.agents {
            match agent.count {
                None => _ = copies.insert(name.to_string(), agent),
                Some(count) => copies.extend((1..=count).map(|index| (format!("{name}-{index}"), agent))),
            }
        }
        copies
    }

    pub fn text(&self) -> String {
        if let Some(text) = &self.fixed_text {
            return text.clone();
        }
        let mut text =
            format!("name = 'app'\n[layout]\nmax_columns = {}\nlabels = {}\n", self.max_columns, self.has_labels);
        for kind in [Kind::Bot, Kind::Boxed, Kind::Claude] {
            if self.agents.values().any(|agent| agent.launch.kind == kind) {
                text += &kind_table(kind);
            }
        }
        let tables = [
            (self.agents.values().any(|agent| agent.launch.is_on_host), "[hosts.far]\nssh = 'far'\n"),
            (self.has_notify, "[notify]\ncommand = 'tell'\n"),
            (self.has_watchdog, "[watchdog]\nnudge_after = '5s'\nmax_nudges = 1\n"),
        ];
        text.extend(tables.into_iter().filter(|(is_there, _)| *is_there).map(|(_, table)| table));
        let first = *self.agents.keys().next().unwrap();
        for (name, agent) in &self.agents {
            text += &agent.table(name, Some(first).filter(|first| first != name && !self.has_phases));
            let have_kinds = [agent, &self.agents[first]].iter().all(|agent| agent.launch.kind != Kind::Plain);
            if agent.reports_to_first && *name != first && have_kinds && !self.has_phases && self.queue.is_none() {
                writeln!(text, "reports_to = '{first}'").unwrap();
            }
        }
        let named = |is_wanted: &dyn Fn(&Declared) -> bool| -> Vec<&str> {
            self.agents.iter().filter(|(_, agent)| is_wanted(agent)).map(|(name, _)| *name).collect()
        };
        let window = named(&|agent| agent.is_in_window);
        if !window.is_empty() {
            writeln!(text, "[windows.side]\nrows = [{window:?}]").unwrap();
        }
        for phase in (0..2).filter(|_| self.has_phases) {
            let agents = Some(named(&|agent| agent.phases[phase])).filter(|agents| !agents.is_empty());
            let agents = agents.unwrap_or(vec![first]);
            writeln!(text, "[[phases]]\nname = 'phase{phase}'\nagents = {agents:?}").unwrap();
            let has_kind = agents.iter().any(|name| self.agents[name].launch.kind != Kind::Plain);
            let keys = [
                (has_kind, "prompt = 'Do your part.'\n"),
                (self.has_timeout, "timeout = '9s'\n"),
                (self.has_check && phase == 0, "check = 'true'\non_fail = 'phase0'\nmax_rounds = 2\n"),
            ];
            text.extend(keys.into_iter().filter(|(is_there, _)| *is_there).map(|(_, key)| key));
        }
        text.extend(self.queue.as_ref().map(Queue::text));
        text
    }
}

impl Declared {
    fn table(&self, name: &str, first: Option<&str>) -> String {
        let Launch { kind, argument, is_on_host, has_worktree } = &self.launch;
        let lines = [
            Some(format!("[agents.{name}]\nargs = ['{argument}']\nrestart = '{}'", self.restart)),
            Some("env = { KEY = '{{ env.KEY }}' }".to_owned()),
            Some(match kind {
                Kind::Plain => "command = ['program']".to_owned(),
                kind => format!("kind = '{kind:?}'").to_lowercase(),
            }),
            self.brief.as_ref().filter(|_| *kind != Kind::Plain).map(|brief| format!("prompt = '{brief}'")),
            self.count.map(|count| format!("count = {count}")),
            first.filter(|_| self.waits_for_first).map(|first| format!("after = ['{first}']")),
            is_on_host.then(|| "host = 'far'".to_owned()),
            has_worktree.then(|| "worktree = true".to_owned()),
        ];
        lines.into_iter().flatten().map(|line| line + "\n").collect()
    }
}

pub fn kind_table(kind: Kind) -> String {
    const COMMON: &str = "lines = 60\nbusy = 'thinking'\nblocked = 'Allow this\\?'\nreceipt = 'GOT \\d+'\nexit = '/quit'\n\
         keys = { allow = ['y'], deny = ['n'], interrupt = ['Escape'] }\n";
    const INPUT: &str = "ready = 'BOX<>END$'\ninput = '(?s)BOX<(.*)>END'\n";
    const RESUME: &str = "start = ['{{ conversation }}']\nresume = ['{{ conversation }}']\n";
    match kind {
        Kind::Bot => format!("[kinds.bot]\ncommand = ['program']\nready = 'READY>$'\n{COMMON}"),
        Kind::Boxed => format!("[kinds.boxed]\ncommand = ['program']\n{COMMON}{INPUT}{RESUME}"),
        _ => format!("[kinds.claude]\nmcp = []\n{COMMON}{INPUT}"),
    }
}
