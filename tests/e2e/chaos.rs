//! Three teams on one server, beside foreign panes, under storms of random faults.
//!
//! `CHAOS_FAULTS` and `CHAOS_SEED` choose a longer or another run. A seed fixes the faults, and not their timing.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::Rng as _;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::support::{World, bot_kind, bot_program, is_alive, parts, wait_until};

const STORM: usize = 10;
const TEAMS: [&str; 3] = ["red", "green", "blue"];
/// These two are always in the team, and get the messages.
const TALKERS: [&str; 2] = ["lead", "peer"];

/// Each team's manifest is made from five small numbers.
type Knobs = [usize; 5];

struct Chaos {
    world: World,
    random: TestRng,
    knobs: BTreeMap<&'static str, Knobs>,
    applies: Vec<Child>,
    /// Each foreign pane's id and pid.
    foreign: Vec<(String, i32)>,
    sent: Vec<(&'static str, String)>,
    /// Agents that were killed, restarted or lost their server in this storm. Only theirs may be uncertain.
    hit: BTreeSet<(&'static str, String)>,
    judged: BTreeSet<(&'static str, i64)>,
}

fn manifest([workers, brief, model, layout, policy]: Knobs) -> String {
    // Each process, and a stray of each, notes its pid.
    let wrap = |program: &str| {
        format!(
            "['sh', '-c', 'echo $$ >>~/pids; (nohup sleep 9999 >/dev/null 2>&1 & echo $! >>~/pids); exec \"$@\"', 'sh', {program}]"
        )
    };
    let (bot, sleep) = (wrap(&format!("{:?}", bot_program())), wrap("'sleep', '9999'"));
    let windows =
        ["", "[windows.w]\ncolumns = [['peer'], ['lead']]", "[windows.w]\nrows = [['lead', 'job'], ['worker']]"];
    format!(
        "[defaults]\nrestart = '{}'\nstop_timeout = '500ms'\n\
         [agents.lead]\nkind = 'bot'\ncommand = {bot}\nprompt = 'brief {brief}'\n\
         [agents.peer]\nkind = 'bot'\ncommand = {bot}\nargs = ['--model', '{model}']\n\
         [agents.worker]\nkind = 'bot'\ncommand = {bot}\ncount = {workers}\nprompt = 'work'\nafter = 'job'\n\
         [agents.job]\ncommand = {sleep}\n{}\n{}",
        ["never", "on-failure", "always"][policy],
        windows[layout],
        bot_kind()
    )
}

impl Chaos {
    fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    fn status(&self, team: &str) -> Value {
        serde_json::from_str(&self.world.run(&format!("status {team} --json")).out).unwrap_or_default()
    }

    fn kill(pid: &Value) {
        pid.as_i64().into_iter().for_each(|pid| _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL));
    }

    /// It records whatever is typed into it.
    fn add_foreign(&mut self, command: &str) {
        let made = self
            .world
            .try_tmux(&format!("{command} -d -P -F '#{{pane_id}} #{{pane_pid}}' sh -c 'stty raw; exec cat >>~/typed'"));
        self.foreign.extend(made.out.trim().split_once(' ').map(|(id, pid)| (id.to_owned(), pid.parse().unwrap())));
    }

    fn cut_short(&mut self, line: &str) {
        let mut child = self.world.spawn(line);
        std::thread::sleep(Duration::from_micros(self.below(120_000) as u64));
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    fn fault(&mut self) {
        let (team, choice, pick) = (TEAMS[self.below(3)], self.below(100), self.below(1000));
        let (apply, talker) = (format!("apply {team}.toml --name {team} --timeout 20s"), TALKERS[pick % 2]);
        eprintln!("fault {choice} ({pick}) for {team}");
        match choice {
            0..20 => {
                let knob = self.below(5);
                self.knobs.get_mut(team).unwrap()[knob] = pick % 3;
                self.hit.extend((knob == 2).then(|| (team, "peer".to_owned())));
                std::fs::rename(
                    self.world.write("draft", manifest(self.knobs[team])),
                    self.world.dir.join(format!("{team}.toml")),
                )
                .unwrap();
                if pick % 2 == 0 { self.applies.push(self.world.spawn(&apply)) } else { self.cut_short(&apply) }
            }
            20..50 => {
                let text = format!("note-{}", self.sent.len());
                let send = format!("send {talker} {text} --team {team} --id {text}");
                if choice < 32 {
                    self.cut_short(&send);
                }
                self.world.ok(&format!("{send} --no-wait"));
                self.sent.push((team, text));
            }
            50..72 => {
                let agents = self.status(team)["agents"].as_array().cloned().unwrap_or_default();
                let Some(agent) = agents.get(pick % agents.len().max(1)) else { return };
                self.hit.insert((team, agent["name"].as_str().unwrap().to_owned()));
                match agent["pane"].as_str() {
                    Some(pane) if choice < 55 => drop(self.world.try_tmux(&format!("kill-pane -t {pane}"))),
                    _ => Chaos::kill(&agent["pid"]),
                }
            }
            72..84 => self.cut_short(&apply),
            84..94 => Chaos::kill(&self.status(team)["supervisor"]["pid"]),
            94..97 => {
                let beside =
                    self.status(team)["agents"][0]["pane"].as_str().map(|pane| format!("split-window -t {pane}"));
                beside.filter(|_| self.foreign.len() < 4).into_iter().for_each(|command| self.add_foreign(&command));
            }
            _ => {
                self.check_foreign();
                let Ok(server) = self.world.try_tmux("display-message -p '#{pid}'").out.trim().parse::<i32>() else {
                    return;
                };
                Chaos::kill(&server.into());
                wait_until("the server has gone", || !is_alive(server));
                self.hit.extend(TEAMS.iter().flat_map(|team| TALKERS.map(|name| (*team, name.to_owned()))));
                self.foreign.clear();
                // Its name is a team's.
                self.add_foreign(&format!("new-session -s {team}"));
            }
        }
    }

    fn check_foreign(&self) {
        let panes = self.world.panes();
        for (id, pid) in &self.foreign {
            assert!(
                panes.iter().any(|pane| (&pane.id, pane.pid) == (id, *pid)) && is_alive(*pid),
                "the foreign pane {id} is gone"
            );
        }
        assert_eq!(self.world.read("../home/typed"), "");
    }

    fn living(&self) -> usize {
        let pids = self.world.read("../home/pids").split_whitespace().collect::<Vec<_>>().join(",");
        let states = self.world.command("ps").args(["-o", "stat=", "-p", &pids]).output().unwrap().stdout;
        String::from_utf8_lossy(&states).lines().filter(|state| !state.trim().starts_with('Z')).count()
    }

    fn settle(&mut self) {
        self.applies.drain(..).for_each(|apply| drop(apply.wait_with_output()));
        for team in TEAMS {
            let applied = self.world.run(&format!("apply {team}.toml --name {team} --timeout 60s --json"));
            // A brief whose agent was killed before the evidence is rightly uncertain.
            let is_excused = |agent: &Value| {
                agent["result"] == "proven" || agent["detail"].as_str().unwrap().starts_with("uncertain")
            };
            assert!(
                [0, 3].contains(&applied.code) && applied.json()["agents"].as_array().unwrap().iter().all(is_excused),
                "{applied:#?}"
            );
            if applied.code == 3 {
                self.world.ok(&format!("redeliver all --team {team}"));
            }
            assert_eq!(self.world.ok(&format!("plan {team}.toml --name {team} --json")).actions(), [""; 0], "{team}");
        }
        TEAMS.into_iter().for_each(|team| self.check_messages(team));
        self.check_foreign();
        let agents: usize = self.knobs.values().map(|knobs| 3 + knobs[0]).sum();
        assert_eq!(self.world.panes().len(), agents + self.foreign.len());
        wait_until("each agent has its two processes, and there is no other", || self.living() == 2 * agents);
        self.hit.clear();
    }

    fn check_messages(&mut self, team: &'static str) {
        let feed = || -> Vec<Value> {
            self.world
                .ok(&format!("feed --team {team} --json"))
                .out
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap())
                // A pane that is killed as its agent is restarted leaves a notice of the failed launch.
                .filter(|message| !message["text"].as_str().unwrap().contains("could not be started"))
                .collect()
        };
        wait_until("no message is on its way", || {
            feed().iter().all(|message| !["queued", "submitted"].contains(&message["delivery"].as_str().unwrap()))
        });
        let (feed, sent) = (feed(), self.sent.iter().filter(|(to, _)| *to == team).map(|(_, text)| text));
        assert!(feed.iter().map(|message| message["text"].as_str().unwrap()).eq(sent));
        for name in TALKERS {
            let log = self.world.read(&format!("../home/{team}.{name}.log"));
            let prompts = log
                .lines()
                .filter_map(|line| Some(parts(serde_json::from_str::<Value>(line).ok()?["prompt"].as_str()?)));
            let mut taken: Vec<String> =
                prompts.flatten().map(|(_, text)| text).filter(|text| text.starts_with("note-")).collect();
            taken.reverse();
            for message in feed.iter().filter(|message| message["to"] == name) {
                let has_arrived = taken.pop_if(|text| message["text"] == *text).is_some();
                let is_new = self.judged.insert((team, message["id"].as_i64().unwrap()));
                match message["delivery"].as_str().unwrap() {
                    "confirmed" => assert!(has_arrived, "{team}: {message} is lost"),
                    "uncertain" => assert!(
                        !is_new || self.hit.contains(&(team, name.to_owned())),
                        "{team}: {message} has no excuse"
                    ),
                    _ => panic!("{team}: {message}"),
                }
            }
            assert_eq!(taken, [""; 0], "{team}.{name} has these twice or out of order");
        }
    }
}

#[test]
fn after_each_storm_one_apply_converges_and_nothing_is_touched_lost_doubled_or_left() {
    let setting = |name: &str, usual: usize| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (faults, seed) = (setting("CHAOS_FAULTS", 50), setting("CHAOS_SEED", 1));
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &(seed as u64).to_le_bytes().repeat(4));
    let knobs = TEAMS.into_iter().zip([[1, 0, 0, 0, 0], [2, 0, 0, 1, 1], [0, 0, 0, 2, 2]]).collect();
    let (applies, foreign, sent, hit, judged) = Default::default();
    let mut chaos = Chaos { world: World::new(), random, knobs, applies, foreign, sent, hit, judged };
    chaos.knobs.iter().for_each(|(team, knobs)| drop(chaos.world.write(format!("{team}.toml"), manifest(*knobs))));
    chaos.add_foreign("new-session -s mine");
    chaos.settle();
    for _ in 0..faults.div_ceil(STORM) {
        (0..STORM).for_each(|_| chaos.fault());
        chaos.settle();
    }
    let uncertain: usize =
        TEAMS.iter().map(|team| chaos.world.ok(&format!("feed --team {team}")).out.matches("uncertain").count()).sum();
    TEAMS.iter().for_each(|team| drop(chaos.world.ok(&format!("down {team}"))));
    chaos.check_foreign();
    assert_eq!((chaos.living(), chaos.world.panes().len()), (0, chaos.foreign.len()));
    println!("{faults} faults with seed {seed}: {} messages, {uncertain} of them uncertain", chaos.sent.len());
}
