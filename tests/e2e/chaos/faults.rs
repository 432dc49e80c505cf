//! The faults that can strike any team.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::leftovers;
use super::rig::{Rig, apply};
use crate::support::{World, is_alive, wait_until};

pub fn strike(rig: &mut Rig, team: &'static str) {
    if rig.is_cut && rig.random.u8(..4) == 0 {
        mend_link(rig);
    }
    match rig.random.u8(..100) {
        0..28 => kill_agent(rig, team, false),
        28..36 => kill_agent(rig, team, true),
        36..56 => _ = rig.cut_short(&apply(team, "")),
        56..78 => kill_supervisor(rig, team),
        78..86 if !rig.is_cut => {
            rig.host.cut();
            rig.is_cut = true;
            rig.count("the link is cut", "far");
        }
        86..92 => {
            rig.webhooks.refuse_next(rig.random.u8(1..4));
            rig.count("the receiver of webhooks fails", "503");
        }
        92..96 => split_beside(rig, team),
        96..98 => kill_local_server(rig, team),
        98.. if kill_server(&rig.host.world) => lose_server(rig, "far"),
        _ => {}
    }
}

pub fn end(rig: &mut Rig) {
    mend_link(rig);
    rig.webhooks.refuse_next(0);
    for command in rig.racing.drain(..) {
        let output = command.wait_with_output().unwrap();
        assert!(output.status.code().is_some_and(|code| code <= 3), "{output:?}");
    }
}

fn mend_link(rig: &mut Rig) {
    if std::mem::take(&mut rig.is_cut) {
        rig.host.mend();
        eprintln!("{} the link is back", jiff::Timestamp::now());
    }
}

/// Returns whether it was there to be killed.
fn kill_process(pid: i32) -> bool {
    let was_there = is_alive(pid) && kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok();
    wait_until("it has ended", || !is_alive(pid));
    was_there
}

fn kill_agent(rig: &mut Rig, team: &'static str, with_pane: bool) {
    let mut agents = rig.list(team, "status", "agents");
    agents.retain(|agent| agent["pid"].is_number());
    let Some(agent) = rig.random.choice(agents) else { return };
    let machine = rig.machines()[usize::from(agent["host"].is_string())];
    let Some(pane) = machine.panes().into_iter().find(|pane| agent["pid"] == pane.pid) else { return };
    let (fault, has_struck) = if with_pane {
        ("an agent's pane is closed", machine.try_tmux(&format!("kill-pane -t {}", pane.id)).code == 0)
    } else {
        ("an agent is killed", kill_process(pane.pid))
    };
    if has_struck {
        let name = agent["name"].as_str().unwrap();
        rig.hit.insert((team, Some(name.to_owned())));
        rig.count(fault, &format!("{team} {name}"));
    }
}

fn kill_supervisor(rig: &mut Rig, team: &str) {
    if rig.ask(team, "status")["supervisor"]["pid"].as_i64().is_some_and(|pid| kill_process(pid as i32)) {
        rig.count("a supervisor is killed", team);
    }
}

fn split_beside(rig: &mut Rig, team: &str) {
    let agents = rig.list(team, "status", "agents");
    let pane = agents.iter().filter(|agent| agent["host"].is_null()).find_map(|agent| agent["pane"].as_str());
    if let Some(pane) = pane
        && leftovers::add_foreign_pane(rig, &format!("split-window -t {pane}"))
    {
        rig.count("a person splits a pane", team);
    }
}

fn kill_server(machine: &World) -> bool {
    machine.try_tmux("display-message -p '#{pid}'").out.trim().parse().is_ok_and(kill_process)
}

fn lose_server(rig: &mut Rig, machine: &str) {
    rig.hit.extend(rig.teams.iter().map(|team| (*team, None)));
    rig.count("a tmux server is killed", machine);
}

/// A person's new session then takes the team's name.
fn kill_local_server(rig: &mut Rig, team: &str) {
    leftovers::check_foreign_panes(rig);
    if kill_server(&rig.world) {
        lose_server(rig, "here");
        rig.leftovers.foreign.clear();
        leftovers::add_foreign_pane(rig, &format!("new-session -s {team}"));
    }
}
