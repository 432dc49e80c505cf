//! The planner's invariants, on random teams, edits and drift.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::base::names::{PaneId, WindowId};
use crate::model::mark::Label;
use crate::model::process::Ending;
use crate::model::record::{self, History, Stage};
use crate::model::snapshot::{Activity, ObservedWindow, OwnPane, Presence, Resumable};

const NOW: Time = Time(1_000_000);
const FOREIGN: u32 = 1_000_000;

#[derive(Clone, Debug)]
struct Choice {
    has_kind: bool,
    launch: u8,
    prompt: Option<u8>,
    count: Option<u8>,
    after_first: bool,
    window: Option<u8>,
}

fn manifest() -> impl Strategy<Value = String> {
    let agent = (
        any::<bool>(),
        0..2u8,
        prop::option::of(0..2u8),
        prop::option::weighted(0.3, 0..4u8),
        prop::bool::weighted(0.2),
        prop::option::of(0..2u8),
    );
    let agent = agent.prop_map(|(has_kind, launch, prompt, count, after_first, window)| Choice {
        has_kind,
        launch,
        prompt,
        count,
        after_first,
        window,
    });
    (prop::collection::vec(prop::option::weighted(0.8, agent), 5), 1..4u8, 0..3usize).prop_map(
        |(agents, max_columns, style)| {
            let mut text = format!("[layout]\nmax_columns = {max_columns}\n[agents]\n");
            let agents: Vec<(usize, Choice)> =
                agents.into_iter().enumerate().filter_map(|(at, choice)| Some((at, choice?))).collect();
            for (at, choice) in &agents {
                text += &format!(
                    "[agents.a{at}]\nargs = [{}]\n{}\n",
                    choice.launch,
                    if choice.has_kind { "kind = 'claude'" } else { "command = 'run'" }
                );
                text.extend(choice.prompt.filter(|_| choice.has_kind).map(|prompt| format!("prompt = 'p{prompt}'\n")));
                text.extend(choice.count.map(|count| format!("count = {count}\n")));
                text.extend(
                    (choice.after_first && *at != agents[0].0).then(|| format!("after = 'a{}'\n", agents[0].0)),
                );
            }
            for window in 0..2 {
                let names: Vec<String> = agents
                    .iter()
                    .rev()
                    .filter(|(_, choice)| choice.window == Some(window))
                    .map(|(at, _)| format!("a{at}"))
                    .collect();
                text += &format!("[windows.w{window}]\n{} = {names:?}\n", ["panes", "columns", "rows"][style]);
            }
            text
        },
    )
}

/// Things that happen behind ensemble's back: what, and to which agent.
fn drift(snapshot: &mut Snapshot, (what, whom): (u8, usize)) {
    let count = snapshot.agents.len().max(1);
    let Some(observed) = snapshot.agents.values_mut().nth(whom % count).filter(|observed| observed.is_running()) else {
        return;
    };
    let Some(pane) = observed.pane.as_ref().map(|pane| pane.id) else { return };
    let (windows, fresh) = (&mut snapshot.here.windows, whom as u32 * 8 + u32::from(what));
    let home = windows.iter().position(|window| window.panes.contains(&pane)).unwrap();
    match what {
        0 => observed.presence = Presence::Ended(Ending::Status(1)),
        1 => windows[home].panes.push(PaneId(FOREIGN + fresh)),
        2 => windows[home].panes.reverse(),
        3 if observed.history.record.conversation.is_some() => observed.presence = Presence::Running(Activity::Busy),
        _ => {
            windows[home].panes.retain(|other| *other != pane);
            match what {
                4 => windows[0].panes.push(pane),
                5 => windows.push(ObservedWindow {
                    id: WindowId(500 + windows.len() as u32),
                    in_session: whom % 2 == 0,
                    size: Default::default(),
                    label: None,
                    panes: vec![pane],
                }),
                _ => (observed.pane, observed.presence) = (None, Presence::Gone),
            }
        }
    }
}

/// What the executor, tmux and well-behaved agents make of the due part of a plan.
fn carry_out(team: &Team, snapshot: &mut Snapshot, plan: &Plan, next_id: &mut u32) {
    snapshot.stored = Some(Arc::new(team.clone()));
    let mut renamed = false;
    for action in &plan.actions {
        if let Action::Rename { from, to } = action {
            let observed = snapshot.agents.remove(from).unwrap();
            snapshot.agents.insert(to.clone(), ObservedAgent { name: to.clone(), ..observed });
            renamed = true;
        }
    }
    if renamed {
        return;
    }
    let mut id = || (*next_id, *next_id += 1).0;
    for launch in plan.launches().filter(|launch| launch.wait.is_none()) {
        let observed = snapshot
            .agents
            .entry(launch.agent.clone())
            .or_insert_with(|| ObservedAgent::new(launch.agent.clone(), History::default()));
        let spec = team.agents[&launch.agent].spec.clone();
        if !matches!(launch.opening, Opening::Resume(_)) {
            observed.history = History::default();
        }
        let new = record::Launch::new(
            crate::base::names::LaunchId::random().unwrap(),
            spec.fingerprint(),
            spec.kind.clone(),
            NOW,
        );
        observed.history.record.conversation = spec.kind.as_ref().map(|_| record::Conversation::default());
        observed.history.record.launch = Some(record::Launch { spec: Some(spec), ready_at: Some(NOW), ..new });
        (observed.history.record.wanted, observed.presence, observed.resumable) =
            (None, Presence::Running(Activity::Ready), Resumable::Yes);
        observed.pane.get_or_insert_with(|| OwnPane {
            id: PaneId(id()),
            pid: 0,
            input_off: false,
            mark_text: String::new(),
            mark: None,
        });
    }
    for deliver in plan.delivers().filter(|deliver| !deliver.after_launch) {
        let history = &mut snapshot.agents.get_mut(&deliver.agent).unwrap().history;
        history.queue_brief(team.agents[&deliver.agent].brief.as_ref().unwrap()).unwrap();
        history.deliveries.last_mut().unwrap().progress.stage = Stage::Confirmed;
    }
    for (name, step) in &plan.steps {
        if let Step::Want(wanted) = step {
            snapshot
                .agents
                .entry(name.clone())
                .or_insert_with(|| ObservedAgent::new(name.clone(), History::default()))
                .history
                .record
                .wanted = *wanted;
        }
    }
    for kill in plan.kills().filter(|kill| kill.wait.is_none()) {
        snapshot.agents.remove(&kill.agent);
        snapshot.here.windows.iter_mut().for_each(|window| window.panes.retain(|pane| Some(*pane) != kill.pane));
    }
    for placement in &plan.placements {
        let members: Vec<PaneId> =
            placement.shape.panes().iter().map(|name| snapshot.agents[*name].pane.as_ref().unwrap().id).collect();
        let host = placement.window.unwrap_or_else(|| WindowId(id()));
        if placement.window.is_none() {
            snapshot.here.windows.push(ObservedWindow {
                id: host,
                in_session: true,
                size: Default::default(),
                label: None,
                panes: Vec::new(),
            });
        }
        for window in &mut snapshot.here.windows {
            window.panes.retain(|pane| !members.contains(pane));
            if window.id == host {
                window.panes.extend(&members);
                window.label = Some(Label { name: placement.name.clone(), stamp: placement.stamp.clone() });
            }
        }
    }
    snapshot.here.windows.retain(|window| window.panes.iter().any(|pane| pane.0 < FOREIGN));
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]

    #[test]
    fn a_team_that_runs_as_declared_needs_nothing(text in manifest()) {
        let team = crate::testing::team(&text);
        prop_assert_eq!(plan(&team, &ideal::snapshot(team.clone()).unwrap(), NOW, &Request::default()), Plan::default());
    }

    #[test]
    fn plans_converge_and_touch_only_what_they_may(
        (old, new) in (manifest(), manifest()),
        events in prop::collection::vec((0..7u8, 0..20usize), 0..5),
        force: bool,
    ) {
        let (old, team) = (crate::testing::team(&old), crate::testing::team(&new));
        let mut snapshot = ideal::snapshot(old).unwrap();
        events.into_iter().for_each(|event| drift(&mut snapshot, event));
        let busy: HashSet<PaneId> = snapshot.all().filter(|observed| observed.presence == Presence::Running(Activity::Busy)).map(|observed| observed.pane.as_ref().unwrap().id).collect();
        let request = Request { flags: record::LaunchFlags { force, ..Default::default() }, ..Request::default() };
        let listed = plan(&team, &snapshot, NOW, &request);
        let (mut next_id, mut launched) = (1000, Vec::new());

        for pass in 0.. {
            let plan = plan(&team, &snapshot, NOW, &request);
            if pass > 0 && !plan.is_due() {
                prop_assert!(plan.actions.is_empty() || (!force && !busy.is_empty()), "{:#?}", plan.actions);
                break;
            }
            prop_assert!(pass < 5, "{plan:#?}");
            let launches = plan.launches().filter(|launch| launch.wait.is_none());
            for pane in launches.map(|launch| launch.pane).chain(plan.kills().filter(|kill| kill.wait.is_none()).map(|kill| kill.pane)).flatten() {
                prop_assert!(pane.0 < FOREIGN && (force || !busy.contains(&pane)));
            }
            let windows: HashMap<WindowId, &ObservedWindow> = snapshot.here.windows.iter().map(|window| (window.id, window)).collect();
            for host in plan.placements.iter().filter(|placement| placement.tile).filter_map(|placement| placement.window) {
                prop_assert!(windows[&host].in_session && windows[&host].panes.iter().all(|pane| pane.0 < FOREIGN));
            }
            if !plan.actions.iter().any(|action| matches!(action, Action::Rename { .. })) {
                launched.extend(plan.launches().filter(|launch| launch.wait.is_none()).map(|launch| launch.agent.clone()));
            }
            carry_out(&team, &mut snapshot, &plan, &mut next_id);
        }
        // Nothing was launched twice, or without having been in the first plan.
        prop_assert_eq!(launched.len(), launched.iter().collect::<HashSet<_>>().len());
        prop_assert!(launched.iter().all(|name| listed.launches().any(|launch| launch.agent == *name)));
    }

    #[test]
    fn every_edit_shows_in_the_plan((old, new) in (manifest(), manifest())) {
        let (old, new) = (crate::testing::team(&old), crate::testing::team(&new));
        let differs = old != new;
        prop_assert!(!differs || !plan(&new, &ideal::snapshot(old).unwrap(), NOW, &Request::default()).actions.is_empty());
    }
}
