//! Finds and ends every process that came from one launch.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::launch::LAUNCH_VARIABLE;
use crate::base::error::{Context, Result};
use crate::model::process::{Process, ProcessId};

/// How long a process may outlive KILL, as in a read from a dead network disk, before that is an error.
const KILL_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Serialize, Deserialize)]
pub struct Family {
    /// The pane's own process.
    pub root: Option<ProcessId>,
    /// The start of `ENSEMBLE_LAUNCH` in its processes: `TEAM-ID/` or `TEAM-ID/LAUNCH-ID`.
    pub marker: String,
    /// Members that were listed earlier. Once the root has ended, nothing else may tie them to it.
    pub members: Vec<ProcessId>,
    /// The time between the polite exit, TERM and KILL.
    pub patience: Duration,
    /// Whether it has been asked to exit, so that TERM should wait.
    pub asked: bool,
}

/// One scan of the system's processes.
struct Census {
    processes: Vec<Process>,
    children: HashMap<i32, Vec<usize>>,
    markers: HashMap<i32, String>,
}

impl Census {
    /// Environments are read only of processes that are no older than the oldest agent.
    fn take(families: &[Family], spared: Option<i32>) -> Result<Census> {
        let mut processes = super::all().context(|| "list the processes".into())?;
        let me = std::process::id().cast_signed();
        processes.retain(|process| process.id.pid != me && Some(process.id.pid) != spared && process.id.pid > 1);
        let since = families.iter().map(|family| family.root.map_or(0, |root| root.started)).min().unwrap_or(0);
        let young = processes.iter().filter(|process| process.id.started >= since && process.ending.is_none());
        let marker = |pid: i32| Some((pid, super::variable(pid, LAUNCH_VARIABLE)?.into_string().ok()?));
        let markers = young.filter_map(|process| marker(process.id.pid)).collect();
        let mut children: HashMap<i32, Vec<usize>> = HashMap::new();
        processes
            .iter()
            .enumerate()
            .for_each(|(index, process)| children.entry(process.parent).or_default().push(index));
        Ok(Census { processes, children, markers })
    }

    fn members(&self, family: &Family) -> Vec<ProcessId> {
        // A session's id is its leader's pid. If another process has that pid now, the session is that one's.
        let session = family
            .root
            .filter(|root| !self.processes.iter().any(|other| other.id.pid == root.pid && other.id != *root));
        let is_member = |process: &Process| {
            let in_session = |root: ProcessId| {
                process.session == root.pid && process.id.boot == root.boot && process.id.started >= root.started
            };
            Some(process.id) == family.root
                || family.members.contains(&process.id)
                || session.is_some_and(in_session)
                || self.markers.get(&process.id.pid).is_some_and(|marker| marker.starts_with(&family.marker))
        };
        let mut queue: Vec<&Process> = self.processes.iter().filter(|process| is_member(process)).collect();
        let mut found = HashSet::new();
        while let Some(process) = queue.pop() {
            if process.ending.is_none() && !self.serves_another_team(process, family) && found.insert(process.id) {
                queue.extend(self.children_of(process));
            }
        }
        found.into_iter().collect()
    }

    fn children_of(&self, process: &Process) -> impl Iterator<Item = &Process> {
        self.children.get(&process.id.pid).into_iter().flatten().map(|&index| &self.processes[index])
    }

    /// An agent may have started another team, and with it that team's tmux server.
    fn serves_another_team(&self, process: &Process, family: &Family) -> bool {
        let team = family.marker.split_inclusive('/').next().unwrap_or_default();
        let is_foreign =
            |child: &Process| self.markers.get(&child.id.pid).is_some_and(|marker| !marker.starts_with(team));
        process.name.starts_with("tmux") && self.children_of(process).any(is_foreign)
    }
}

/// Fills in each family's members. `spared` is the team's own tmux server.
pub fn list_members(families: &mut [Family], spared: Option<i32>) -> Result<()> {
    if !families.is_empty() {
        let census = Census::take(families, spared)?;
        families.iter_mut().for_each(|family| family.members = census.members(family));
    }
    Ok(())
}

/// Ends every process whose marker starts with this, and returns those that outlived KILL.
pub fn end_marked(marker: String, spared: Option<i32>) -> Result<Vec<ProcessId>> {
    let patience = Duration::from_secs(2);
    let mut family = [Family { root: None, marker, members: Vec::new(), patience, asked: false }];
    list_members(&mut family, spared)?;
    end(&mut family, spared)?;
    let [Family { members, .. }] = family;
    Ok(members)
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Asked,
    Terminated,
    Killed,
    Over,
}

/// Ends all the families at once: waits for those that were asked, then TERM, then KILL. A family is over only when
/// a new scan finds none of it. Those that outlive KILL are left in `members`.
pub fn end(families: &mut [Family], spared: Option<i32>) -> Result<()> {
    let start = Instant::now();
    let first = |family: &Family| match (family.members.is_empty(), family.asked) {
        (true, _) => (Phase::Over, start),
        (_, true) => (Phase::Asked, start + family.patience),
        (_, false) => {
            signal(family, Signal::SIGTERM);
            (Phase::Terminated, start + family.patience)
        }
    };
    let mut phases: Vec<(Phase, Instant)> = families.iter().map(first).collect();
    let mut pause = Duration::from_millis(1);
    while phases.iter().any(|(phase, _)| *phase != Phase::Over) {
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(16));
        let now = Instant::now();
        let is_due = |family: &Family, (phase, deadline): (Phase, Instant)| match phase {
            Phase::Over => false,
            Phase::Asked => now >= deadline || !family.root.is_some_and(ProcessId::is_alive),
            Phase::Terminated | Phase::Killed => {
                now >= deadline || !family.members.iter().any(|member| member.is_alive())
            }
        };
        let due: Vec<usize> = (0..families.len()).filter(|&index| is_due(&families[index], phases[index])).collect();
        if due.is_empty() {
            continue;
        }
        let census = Census::take(families, spared)?;
        for index in due {
            let family = &mut families[index];
            family.members = census.members(family);
            let (next, send) = match phases[index] {
                _ if family.members.is_empty() => ((Phase::Over, now), None),
                (Phase::Asked, _) => ((Phase::Terminated, now + family.patience), Some(Signal::SIGTERM)),
                // These were born since the last scan.
                (Phase::Terminated, deadline) if now < deadline => (phases[index], Some(Signal::SIGTERM)),
                (Phase::Killed, deadline) if now < deadline => (phases[index], Some(Signal::SIGKILL)),
                (Phase::Terminated, _) => ((Phase::Killed, now + KILL_WAIT), Some(Signal::SIGKILL)),
                (Phase::Killed | Phase::Over, _) => ((Phase::Over, now), None),
            };
            send.into_iter().for_each(|send| signal(family, send));
            phases[index] = next;
        }
    }
    Ok(())
}

fn signal(family: &Family, signal: Signal) {
    for member in &family.members {
        member.signal(signal);
        if signal == Signal::SIGTERM {
            // A stopped process would not see TERM.
            member.signal(Signal::SIGCONT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(pid: i32, started: u64) -> ProcessId {
        ProcessId { pid, started, boot: 1 }
    }

    /// Rows of pid, start, parent, session, name and marker. The family's root is pid 10, started at 100.
    fn members(rows: &[(i32, u64, i32, i32, &str, &str)]) -> Vec<i32> {
        let mut census = Census { processes: Vec::new(), children: HashMap::new(), markers: HashMap::new() };
        for (index, &(pid, started, parent, session, name, marker)) in rows.iter().enumerate() {
            census.processes.push(Process { id: id(pid, started), parent, session, name: name.into(), ending: None });
            census.children.entry(parent).or_default().push(index);
            census.markers.extend((!marker.is_empty()).then(|| (pid, marker.to_owned())));
        }
        let family = Family {
            root: Some(id(10, 100)),
            marker: "t/l".into(),
            members: Vec::new(),
            patience: Duration::ZERO,
            asked: false,
        };
        let mut pids: Vec<i32> = census.members(&family).iter().map(|member| member.pid).collect();
        pids.sort();
        pids
    }

    #[test]
    fn after_a_crash_the_session_and_the_marker_still_find_strays() {
        let rows = [
            (11, 101, 1, 10, "nohup", ""),
            (12, 102, 1, 12, "setsid", "t/l"),
            (13, 103, 12, 13, "child", ""),
            (14, 104, 1, 14, "sibling", "t/m"),
        ];
        assert_eq!(members(&rows), [11, 12, 13]);
    }

    #[test]
    fn a_reused_pid_and_its_session_are_left_alone() {
        assert!(members(&[(10, 500, 1, 10, "bash", ""), (11, 501, 10, 10, "vim", "")]).is_empty());
    }

    #[test]
    fn the_server_of_another_team_is_left_alone() {
        let rows = [
            (10, 100, 2, 10, "claude", "t/l"),
            (11, 101, 10, 11, "tmux: server", ""),
            (12, 102, 11, 12, "codex", "u/n"),
        ];
        assert_eq!(members(&rows), [10]);
    }
}
