//! The two machines, and the record of what has been done to them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Team;
use super::leftovers::Leftovers;
use super::webhooks::Webhooks;
use crate::support::host::Host;
use crate::support::repository::repository;
use crate::support::{World, bot_kind, bot_program, parts};

const PATIENCE: Duration = Duration::from_secs(180);

pub struct Rig {
    pub world: World,
    pub host: Host,
    pub is_cut: bool,
    pub random: fastrand::Rng,
    pub teams: Vec<&'static str>,
    pub webhooks: Webhooks,
    pub leftovers: Leftovers,
    /// Commands that run beside the storm.
    pub racing: Vec<Child>,
    /// The teams whose agents were killed or restarted in this storm, each with the agent. `None` stands for all.
    pub hit: BTreeSet<(&'static str, Option<String>)>,
    pub tally: BTreeMap<String, u64>,
}

pub fn apply(team: &str, flags: &str) -> String {
    format!("apply {team}.toml --name {team} {flags}")
}

/// An agent's `command`. The program, and a stray that it leaves, note their pids.
pub fn noted(program: &str) -> String {
    format!(
        "['sh', '-c', 'echo $$ >>~/pids; (nohup sleep 9999 >/dev/null 2>&1 & echo $! >>~/pids); exec \"$@\"', 'sh', {program}]"
    )
}

/// The table that makes every agent a scripted one.
pub fn scripted(kind: &str, restart: &str) -> String {
    let command = noted(&format!("{:?}", bot_program()));
    format!("[defaults]\nkind = '{kind}'\ncommand = {command}\nrestart = '{restart}'\nstop_timeout = '500ms'\n")
}

impl Rig {
    pub fn new(seed: u64, teams: Vec<&'static str>) -> Rig {
        let world = repository("");
        world.in_checkout("git rm -q team.toml; git commit -qm second; printf '*.toml\\n/draft\\n' >.git/info/exclude");
        Rig {
            world,
            host: Host::by_exec("far", World::new()),
            is_cut: false,
            random: fastrand::Rng::with_seed(seed),
            teams,
            webhooks: Webhooks::start(),
            leftovers: Leftovers::default(),
            racing: Vec::new(),
            hit: BTreeSet::new(),
            tally: BTreeMap::new(),
        }
    }

    pub fn machines(&self) -> [&World; 2] {
        [&self.world, &self.host.world]
    }

    /// In one step, since a command may be reading it.
    pub fn write_manifest(&self, team: &dyn Team) {
        let draft = self.world.write("draft", format!("{}\n{}", team.manifest(self), bot_kind()));
        std::fs::rename(draft, self.world.dir.join(format!("{}.toml", team.name()))).unwrap();
    }

    /// Counts a fault that has taken effect.
    pub fn count(&mut self, fault: &str, subject: &str) {
        eprintln!("{} {fault}: {subject}", jiff::Timestamp::now());
        *self.tally.entry(fault.to_owned()).or_default() += 1;
    }

    pub fn faults(&self) -> u64 {
        self.tally.values().sum()
    }

    pub fn was_hit(&self, team: &'static str, agent: &str) -> bool {
        self.hit.contains(&(team, None)) || self.hit.contains(&(team, Some(agent.to_owned())))
    }

    /// Runs a command, and kills it after 1 to 500 ms. Returns its exit code if it had ended by then.
    pub fn cut_short(&mut self, line: &str) -> Option<i32> {
        let child = self.world.spawn(line);
        self.kill_soon(child, line)
    }

    pub fn kill_soon(&mut self, mut child: Child, line: &str) -> Option<i32> {
        let deadline = Instant::now() + Duration::from_secs_f64(0.001 * 500_f64.powf(self.random.f64()));
        while Instant::now() < deadline && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let status = child.kill().and_then(|()| child.wait()).unwrap();
        if let Some(code) = status.code() {
            assert!(code <= 3, "`{line}` exited {code}: {:?}", child.wait_with_output());
            eprintln!("{} exit {code}: {line}", jiff::Timestamp::now());
            return Some(code);
        }
        assert_eq!(status.signal(), Some(9), "`{line}` crashed");
        self.count(&format!("`{}` is killed", line.split(' ').next().unwrap()), line);
        None
    }

    /// What a command prints for a team, whatever it exits with.
    pub fn ask(&self, team: &str, command: &str) -> Value {
        serde_json::from_str(&self.world.run(&format!("{command} --team {team} --json")).out).unwrap_or_default()
    }

    /// A list in that.
    pub fn list(&self, team: &str, command: &str, key: &str) -> Vec<Value> {
        self.ask(team, command)[key].as_array().cloned().unwrap_or_default()
    }

    pub fn feed(&self, team: &str) -> Vec<Value> {
        let feed = self.world.ok(&format!("feed --team {team} --json")).out;
        feed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// What a scripted agent logged under `key`, on whichever machine it is.
    pub fn logged(&self, team: &str, agent: &str, key: &str) -> Vec<String> {
        let log = self.machines().map(|world| world.read(&format!("../home/{team}.{agent}.log"))).concat();
        log.lines()
            .filter_map(|line| Some(serde_json::from_str::<Value>(line).ok()?[key].as_str()?.to_owned()))
            .collect()
    }

    pub fn prompts(&self, team: &str, agent: &str) -> Vec<String> {
        self.logged(team, agent, "prompt").iter().flat_map(|prompt| parts(prompt)).map(|(_, text)| text).collect()
    }

    /// It asks seldom, since most conditions run a command.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&mut Rig) -> bool) {
        let started = Instant::now();
        while !condition(self) {
            assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
            std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1)));
        }
        eprintln!("{} after {:.1?}, {what}", jiff::Timestamp::now(), started.elapsed());
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for team in &self.teams {
            let [status, inbox, feed] =
                ["status", "inbox", "feed"].map(|command| self.world.run(&format!("{command} --team {team}")).out);
            let log = self.world.read(&format!("../state/teams/{team}/supervisor.log"));
            let end =
                |text: &str| text.lines().skip(text.lines().count().saturating_sub(25)).collect::<Vec<_>>().join("\n");
            eprintln!("=== {team}\n{status}{inbox}{}\n{}", end(&feed), end(&log));
        }
        if let Some(folder) = std::env::var_os("CHAOS_KEEP") {
            let _ = std::fs::create_dir_all(&folder);
            let _ = self.world.command("cp").arg("-a").args(self.machines().map(World::base)).arg(folder).output();
        }
    }
}
