//! The snapshot of a team that runs exactly as declared, with nothing observed.

use std::collections::HashMap;
use std::sync::Arc;

use super::placement::stamp;
use crate::base::error::Result;
use crate::base::names::{AgentName, LaunchId, PaneId, WindowId};
use crate::base::time::Time;
use crate::observe::{Activity, Ground, Life, OwnPane, Resumable, Seen, SeenWindow, Snapshot};
use crate::state::record::{Conversation, Delivery, History, Launch, Stage};
use crate::team::Team;
use crate::team::layout::Window;
use crate::tmux::mark::Label;

/// Every agent is ready and has its brief. The ids in it are made up, and no plan against it shows them.
pub fn snapshot(team: Team) -> Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    let size = team.grid.size.unwrap_or(snapshot.size);
    let mut panes: HashMap<AgentName, OwnPane> = HashMap::new();
    let course = super::phases::passage(&team, &snapshot, Time(0), &Default::default()).map(|passage| passage.course);
    let phase = course.as_ref().map(|course| &*course.phase);
    let present =
        |window: Window| Some(Window { shape: window.shape.keeping(|name| !team.is_dormant(phase, name))?, ..window });
    for (window, id) in team.layout(size, phase).into_iter().filter_map(present).zip((0..).map(WindowId)) {
        let mut seen = SeenWindow {
            id,
            in_session: true,
            size,
            label: Some(Label { name: window.name, stamp: stamp(&window.shape, size) }),
            panes: Vec::new(),
        };
        for name in window.shape.panes() {
            let pane = PaneId(u32::try_from(panes.len()).unwrap_or(u32::MAX));
            panes.insert(
                name.clone(),
                OwnPane { id: pane, pid: 0, input_off: false, mark_text: String::new(), mark: None },
            );
            seen.panes.push(pane);
        }
        let ground =
            window.host.map(|host| snapshot.hosts.entry(host).or_insert_with(|| Ok(Ground::default())).as_mut().ok());
        ground.flatten().unwrap_or(&mut snapshot.here).windows.push(seen);
    }
    for (name, agent) in team.agents.iter().filter(|(name, _)| !team.is_dormant(phase, name)) {
        let mut history = History::default();
        history.record.prompted =
            course.as_ref().and_then(|course| super::phases::prompt_key(&team, course, name)).map(|key| (key, 0));
        let launch = Launch::new(LaunchId::random()?, agent.spec.fingerprint(), agent.spec.kind.clone(), Time(0));
        history.record.launch = Some(Launch { spec: Some(agent.spec.clone()), ready_at: Some(Time(0)), ..launch });
        history.record.conversation =
            agent.spec.kind.as_ref().map(|_| Conversation { begun: true, ..Conversation::default() });
        if let Some(brief) = &agent.brief {
            let mut delivery = Delivery::of_brief(brief, false)?;
            (delivery.progress.stage, delivery.progress.answered) = (Stage::Confirmed, true);
            history.deliveries.push(delivery);
        }
        let life = Life::Running(if agent.spec.kind.is_some() { Activity::Ready } else { Activity::Plain });
        snapshot.agents.insert(
            name.clone(),
            Seen {
                host: agent.spec.host.clone(),
                pane: panes.remove(name),
                life,
                resumable: Resumable::Yes,
                ..Seen::new(name.clone(), history)
            },
        );
    }
    (snapshot.course, snapshot.stored) = (course, Some(Arc::new(team)));
    Ok(snapshot)
}
