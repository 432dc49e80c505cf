//! Foreign panes stay untouched, and no pane or process is left over.

use std::collections::BTreeSet;

use super::rig::Rig;
use crate::support::{files_under, is_alive};

const MOST_FOREIGN: usize = 4;

#[derive(Default)]
pub struct Leftovers {
    /// Each foreign pane's id and pid.
    pub foreign: Vec<(String, i32)>,
    /// The noted processes that were alive at the last look. The others' ids may be given out again.
    living: BTreeSet<i32>,
    /// How many pids of each machine's file have been read.
    read: [usize; 2],
}

/// The pane records whatever is typed into it. Returns whether it was made.
pub fn add_foreign_pane(rig: &mut Rig, command: &str) -> bool {
    if rig.leftovers.foreign.len() >= MOST_FOREIGN {
        return false;
    }
    let line = format!("{command} -d -P -F '#{{pane_id}} #{{pane_pid}}' sh -c 'stty raw; exec cat >>~/typed'");
    let made = rig.world.try_tmux(&line).out;
    let Some((id, pid)) = made.trim().split_once(' ') else { return false };
    rig.leftovers.foreign.push((id.to_owned(), pid.parse().unwrap()));
    true
}

pub fn check_foreign_panes(rig: &Rig) {
    let panes = rig.world.panes();
    for (id, pid) in &rig.leftovers.foreign {
        let is_there = panes.iter().any(|pane| (&pane.id, pane.pid) == (id, *pid));
        assert!(is_there && is_alive(*pid), "the foreign pane {id} is gone");
    }
    assert_eq!(rig.world.read("../home/typed"), "");
}

fn living(rig: &mut Rig) -> usize {
    let files = rig.machines().map(|world| world.read("../home/pids"));
    let Leftovers { living, read, .. } = &mut rig.leftovers;
    for (file, read) in files.iter().zip(read) {
        living.extend(file.lines().skip(*read).map(|pid| pid.parse::<i32>().unwrap()));
        *read = file.lines().count();
    }
    let pids = living.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    let states = rig.world.command("ps").args(["-o", "pid=,stat=", "-p", &pids]).output().unwrap().stdout;
    let states = String::from_utf8_lossy(&states);
    let running = states.lines().filter(|line| !line.contains('Z'));
    *living = running.map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect();
    living.len()
}

/// Each living process, with whose it is.
fn described(rig: &Rig) -> String {
    let line = |pid: &i32| {
        let variables = std::fs::read_to_string(format!("/proc/{pid}/environ")).unwrap_or_default();
        let is_telling =
            |pair: &&str| ["TEAM", "AGENT", "LAUNCH"].iter().any(|key| pair.starts_with(&format!("ENSEMBLE_{key}=")));
        format!("  {pid} {}\n", variables.split('\0').filter(is_telling).collect::<Vec<_>>().join(" "))
    };
    rig.leftovers.living.iter().map(line).collect()
}

fn team_panes(rig: &Rig) -> usize {
    rig.machines().iter().map(|world| world.panes().len()).sum::<usize>() - rig.leftovers.foreign.len()
}

pub fn check(rig: &mut Rig) {
    check_foreign_panes(rig);
    let mut last = (0, 0);
    rig.wait_until("each agent has a pane and two processes, and there is no other", |rig| {
        let agents = rig.teams.iter().flat_map(|team| rig.list(team, "status", "agents"));
        let running = agents.filter(|agent| agent["pane"].is_string()).count();
        let found = (team_panes(rig), living(rig));
        let is_right = found == (running, 2 * running);
        if !is_right && std::mem::replace(&mut last, found) != found {
            eprintln!("{running} agents run, and (panes, processes) are {found:?}:\n{}", described(rig));
        }
        is_right
    });
}

pub fn check_down(rig: &mut Rig) {
    let supervisors: Vec<i64> =
        rig.teams.iter().filter_map(|team| rig.ask(team, "status")["supervisor"]["pid"].as_i64()).collect();
    let downs: Vec<_> = rig.teams.iter().map(|team| rig.world.spawn(&format!("down {team} --timeout 60s"))).collect();
    for down in downs {
        crate::support::Ran::from(down.wait_with_output().unwrap()).exits(0);
    }
    check_foreign_panes(rig);
    assert_eq!((living(rig), team_panes(rig)), (0, 0));
    assert!(!supervisors.iter().any(|pid| is_alive(*pid as i32)), "one of the supervisors {supervisors:?} is left");
    assert_eq!(files_under(&rig.host.world.state()), Vec::<std::path::PathBuf>::new());
}
