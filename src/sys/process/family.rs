//! Finds and ends every process that came from one launch.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::daemon::{self, Daemon, Worker};
use crate::base::error::{Context, Result};
use crate::model::process::{Family, Process, ProcessId};
use crate::model::stop::StopSignal;
use crate::sys::process::ProcessIdExt;

/// How long a process may outlive KILL, as in a read from a dead network disk, before that is an error.
const KILL_WAIT: Duration = Duration::from_secs(3);
/// The time between TERM and KILL for processes that are no agent's.
const TERM_WAIT: Duration = Duration::from_secs(2);

/// One scan of the system's processes.
#[derive(Default)]
struct Scan {
    processes: Vec<Process>,
    children: HashMap<i32, Vec<usize>>,
    markers: HashMap<i32, String>,
    /// The shared daemons by their index. One that is older than a launch may still hold its conversation.
    daemons: Vec<(usize, Daemon)>,
}

impl Scan {
    /// Markers are read only for processes that are no older than the oldest root, since no others can have its
    /// marker.
    fn take(families: &[Family], spared: Option<i32>) -> Result<Scan> {
        let mut processes = super::all().context(|| "list the processes".into())?;
        let me = std::process::id().cast_signed();
        processes.retain(|process| process.id.pid != me && Some(process.id.pid) != spared && process.id.pid > 1);
        let since = families.iter().map(|family| family.root.map_or(0, |root| root.started)).min().unwrap_or(0);
        let is_young = |process: &&Process| process.id.started >= since && process.ending.is_none();
        let marker = |pid: i32| Some((pid, super::marker::of(pid)?));
        let markers = processes.iter().filter(is_young).filter_map(|process| marker(process.id.pid)).collect();
        let of_index = |(index, process): (usize, &Process)| Some((index, Daemon::of(process)?));
        let daemons = processes.iter().enumerate().filter_map(of_index).collect();
        let mut children: HashMap<i32, Vec<usize>> = HashMap::new();
        for (index, process) in processes.iter().enumerate() {
            children.entry(process.parent).or_default().push(index);
        }
        Ok(Scan { processes, children, markers, daemons })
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
        let mut found = self.with_descendants(self.processes.iter().filter(|process| is_member(process)), family);
        let (shared, own) = self.sort_out_daemons(family, &found);
        let shared = self.with_descendants(shared, family);
        found.retain(|member| !shared.contains(member));
        found.extend(self.with_descendants(own, family));
        found.into_iter().collect()
    }

    fn with_descendants<'a>(
        &'a self,
        tops: impl IntoIterator<Item = &'a Process>,
        family: &Family,
    ) -> HashSet<ProcessId> {
        let (mut queue, mut found): (Vec<&Process>, _) = (tops.into_iter().collect(), HashSet::new());
        while let Some(process) = queue.pop() {
            if process.ending.is_none() && !self.serves_another_team(process, family) && found.insert(process.id) {
                queue.extend(self.children_of(process));
                // A session holds only its leader's descendants, also those that have lost their parent and marker.
                if process.session == process.id.pid {
                    queue.extend(self.processes.iter().filter(|other| other.session == process.session));
                }
            }
        }
        found
    }

    /// The daemons among `found` that others use, and the family's own conversations in any daemon. A conversation that
    /// cannot be traced to the family counts as the user's.
    fn sort_out_daemons(&self, family: &Family, found: &HashSet<ProcessId>) -> (Vec<&Process>, Vec<&Process>) {
        let (mut shared, mut own) = (Vec::new(), Vec::new());
        let daemons = || self.daemons.iter().map(|(index, daemon)| (&self.processes[*index], daemon));
        let started = || daemons().filter(|(process, _)| found.contains(&process.id));
        for (process, daemon) in daemons() {
            let is_shared = match daemon {
                Daemon::Codex => {
                    self.processes.iter().any(|other| !found.contains(&other.id) && daemon::is_codex_client(other))
                }
                Daemon::Claude(home) => {
                    let is_own = |worker: &Worker| {
                        family
                            .conversation
                            .as_ref()
                            .zip(family.root)
                            .is_some_and(|(id, root)| worker.was_moved(id, root.start_time()))
                            || started().any(|(daemon, _)| worker.has_started(daemon.id.pid, home))
                    };
                    let workers = daemon::workers(home);
                    if workers.iter().flatten().any(|worker| worker.pid == process.id.pid && is_own(worker)) {
                        own.push(process);
                    }
                    workers.is_none_or(|workers| !workers.iter().all(is_own))
                }
            };
            if is_shared && found.contains(&process.id) {
                shared.push(process);
            }
        }
        (shared, own)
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
        let scan = Scan::take(families, spared)?;
        for family in families {
            family.members = scan.members(family);
        }
    }
    Ok(())
}

/// Sends the signal to every member that a new scan finds.
pub fn signal(families: &mut [Family], signal: StopSignal, spared: Option<i32>) -> Result<()> {
    list_members(families, spared)?;
    for member in families.iter().flat_map(|family| &family.members) {
        if signal == StopSignal::Term {
            member.signal(Signal::SIGTERM);
            // A stopped process would not see TERM.
            member.signal(Signal::SIGCONT);
        } else {
            member.signal(Signal::SIGKILL);
        }
    }
    Ok(())
}

/// Ends every process whose marker starts with this, and returns those that outlived KILL.
pub fn end_marked(marker: String, spared: Option<i32>) -> Result<Vec<ProcessId>> {
    let mut family = [Family::marked(marker)];
    end(&mut family, TERM_WAIT, spared)?;
    let [Family { members, .. }] = family;
    Ok(members)
}

/// Sends TERM, then KILL after `grace`, and waits until a new scan finds nothing. Processes that outlive KILL are left
/// in `members`. Agents are stopped by the stored stages of a `Stop` instead.
pub fn end(families: &mut [Family], grace: Duration, spared: Option<i32>) -> Result<()> {
    for (which, limit) in [(StopSignal::Term, grace), (StopSignal::Kill, KILL_WAIT)] {
        let deadline = Instant::now() + limit;
        // Each round also finds the processes that were born since the last.
        loop {
            signal(families, which, spared)?;
            let members = || families.iter().flat_map(|family| &family.members);
            if members().next().is_none() {
                return Ok(());
            }
            let mut pause = Duration::from_millis(1);
            while members().any(|member| member.is_alive()) && Instant::now() < deadline {
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(16));
            }
            if Instant::now() >= deadline {
                break;
            }
        }
    }
    list_members(families, spared)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(pid: i32, started: u64) -> ProcessId {
        ProcessId { pid, started, boot: 1 }
    }

    /// Rows of pid, start, parent, session, name and marker. The family's root is pid 10, started at 100.
    fn members(rows: &[(i32, u64, i32, i32, &str, &str)]) -> Vec<i32> {
        let mut scan = Scan::default();
        for (index, &(pid, started, parent, session, name, marker)) in rows.iter().enumerate() {
            scan.processes.push(Process { id: id(pid, started), parent, session, name: name.into(), ending: None });
            scan.children.entry(parent).or_default().push(index);
            scan.markers.extend((!marker.is_empty()).then(|| (pid, marker.to_owned())));
        }
        let family = Family { root: Some(id(10, 100)), ..Family::marked("t/l".into()) };
        let mut pids: Vec<i32> = scan.members(&family).iter().map(|member| member.pid).collect();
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
            (15, 105, 1, 13, "orphan", ""),
        ];
        assert_eq!(members(&rows), [11, 12, 13, 15]);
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
