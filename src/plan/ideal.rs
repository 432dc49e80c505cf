//! The snapshot of a team that runs exactly as declared, with nothing observed.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::names::{AgentName, LaunchId, PaneId, Token, WindowId};
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Evidence};
use crate::model::labels::Labelling;
use crate::model::launch::{Conversation, Launch};
use crate::model::mark::{Label, Tiled};
use crate::model::placement::stamp;
use crate::model::record::History;
use crate::model::snapshot::{
    Activity, ObservedAgent, ObservedWindow, OwnPane, Presence, Resumable, Snapshot, TmuxState,
};
use crate::model::team::Team;
use crate::model::team::layout::Window;
use crate::model::window_layout::Frame;

/// Every agent is ready and has its brief. The ids in it are made up, and no plan against it shows them.
pub fn snapshot(team: Team) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let size = team.grid.size.unwrap_or(snapshot.size);
    let mut panes: HashMap<AgentName, OwnPane> = HashMap::new();
    let phase_progress = super::phases::transition(&team, &snapshot, Time(0), &Default::default())
        .map(|transition| transition.phase_progress);
    let phase = phase_progress.as_ref().map(|phase_progress| &*phase_progress.phase);
    let present =
        |window: Window| Some(Window { shape: window.shape.keeping(|name| !team.is_dormant(phase, name))?, ..window });
    for (window, id) in team.layout(size, phase).into_iter().filter_map(present).zip((0..).map(WindowId)) {
        let mut observed = ObservedWindow {
            labelling: if team.grid.labels { Labelling::On } else { Labelling::Off },
            id,
            in_session: true,
            is_attached: false,
            size,
            has_fixed_size: false,
            label: Some(Label {
                name: window.name,
                stamp: stamp(&window.shape, size),
                tiled: Some(Tiled { size, frame: Frame::whole(size) }),
            }),
            layout: None,
            panes: Vec::new(),
        };
        for name in window.shape.panes() {
            let pane = PaneId(u32::try_from(panes.len()).unwrap_or(u32::MAX));
            panes.insert(name.clone(), OwnPane::unmarked(pane, 0));
            observed.panes.push(pane);
        }
        let tmux_state = window
            .host
            .map(|host| snapshot.hosts.entry(host).or_insert_with(|| Ok(TmuxState::default())).as_mut().ok());
        tmux_state.flatten().unwrap_or(&mut snapshot.here).windows.push(observed);
    }
    for (name, agent) in team.agents.iter().filter(|(name, _)| !team.is_dormant(phase, name)) {
        let mut history = History::default();
        history.record.prompted = phase_progress
            .as_ref()
            .and_then(|phase_progress| super::phases::prompt_key(&team, phase_progress, name))
            .map(|key| (key, 0));
        let launch = Launch::new(
            LaunchId::of_parts(&[name.as_bytes()]),
            agent.spec.fingerprint(),
            agent.spec.kind.clone(),
            Time(0),
        );
        history.record.launch = Some(Launch { spec: Some(agent.spec.clone()), ready_at: Some(Time(0)), ..launch });
        history.record.conversation =
            agent.spec.kind.as_ref().map(|_| Conversation { begun: true, ..Conversation::default() });
        if let Some(brief) = &agent.brief {
            let mut delivery = Delivery::of_brief(Token::of_parts(&[name.as_bytes()]), brief, false);
            delivery.weigh(Evidence::Answered, Time(0));
            history.deliveries.push(delivery);
        }
        let presence = Presence::Running(if agent.spec.kind.is_some() { Activity::Ready } else { Activity::Plain });
        snapshot.agents.insert(
            name.clone(),
            ObservedAgent {
                host: agent.spec.host.clone(),
                pane: panes.remove(name),
                presence,
                resumable: Resumable::Yes,
                ..ObservedAgent::new(name.clone(), history)
            },
        );
    }
    (snapshot.phase_progress, snapshot.stored) = (phase_progress, Some(Arc::new(team)));
    snapshot
}
