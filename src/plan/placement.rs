//! Which windows must change, and which existing window each one becomes.

use std::collections::{HashMap, HashSet};

use super::{Action, Inputs, Kill, Launch, Plan, Scope, Wait, Why, opened_panes, resize};
use crate::base::names::{AgentName, Location, PaneId, WindowId, WindowName};
use crate::model::placement::{Placement, cramped, stamp};
use crate::model::snapshot::ObservedWindow;
use crate::model::team::layout::{Size, Window};
use crate::model::team::shape::Shape;
use crate::model::window_layout::Frame;

/// The layout's part of a plan: where panes go now, and how the windows will end up once every launch is done.
pub fn place(inputs: &Inputs<'_>, layout: &[Window], launches: &HashMap<AgentName, Launch>, kills: &[Kill]) -> Plan {
    let mut plan =
        Plan { resizes: resize::resizes(inputs, layout), closes: opened_panes::to_close(inputs), ..Plan::default() };
    for windows in
        layout.chunk_by(|a, b| a.host == b.host).filter(|windows| !inputs.snapshot.is_unreachable(&windows[0].host))
    {
        let location = &windows[0].host;
        let closing = plan.closes.iter().filter(|(host, _)| host == location).map(|(_, opened)| opened.id).collect();
        let part = place_on(inputs, location, windows, launches, kills, closing);
        plan.actions.extend(part.actions);
        plan.windows.extend(part.windows);
        plan.untiled.extend(part.untiled);
        plan.placements.extend(part.placements);
    }
    plan
}

fn place_on(
    inputs: &Inputs<'_>,
    location: &Location,
    layout: &[Window],
    launches: &HashMap<AgentName, Launch>,
    kills: &[Kill],
    closing: HashSet<PaneId>,
) -> Plan {
    let windows = inputs.snapshot.tmux_state(location).map_or(&[][..], |tmux_state| &tmux_state.windows);
    let stays = |name: &AgentName| inputs.team.location_of(name) == *location;
    let goes_ahead = |wait: &Option<Wait>| wait.as_ref().is_none_or(Wait::is_under_way);
    let is_leaving = |launch: &&Launch| {
        goes_ahead(&launch.wait)
            && !stays(&launch.agent)
            && inputs.observed.get(&launch.agent).is_some_and(|observed| observed.host == *location)
    };
    let killed =
        kills.iter().filter(|kill| goes_ahead(&kill.wait) && kill.location == *location).filter_map(|kill| kill.pane);
    let doomed: HashSet<PaneId> =
        killed.chain(launches.values().filter(is_leaving).filter_map(|launch| launch.pane)).collect();
    let panes: HashMap<&AgentName, PaneId> = inputs
        .observed
        .iter()
        .filter(|(name, observed)| observed.host == *location && stays(name))
        .filter_map(|(&name, observed)| Some((name, observed.pane.as_ref()?.id)))
        .filter(|(_, pane)| !doomed.contains(pane))
        .collect();
    let own: HashSet<PaneId> = inputs
        .snapshot
        .all()
        .filter(|observed| observed.host == *location)
        .filter_map(|observed| Some(observed.pane.as_ref()?.id))
        .collect();

    let placed = panes.values().copied().collect();
    let restarted = launches.values().filter(|launch| goes_ahead(&launch.wait)).map(|launch| &launch.agent);
    let restarted = restarted.filter_map(|name| inputs.observed.get(name).copied());
    let killed = kills.iter().filter(|kill| goes_ahead(&kill.wait) && kill.why != Why::Double);
    let ending = restarted.chain(killed.filter_map(|kill| inputs.snapshot.agents.get(&kill.agent)));
    let ending = ending.filter(|observed| observed.host == *location);
    let closing_later = ending.flat_map(|observed| inputs.snapshot.opened_by(observed)).map(|opened| opened.id);
    let all_closing = closing.iter().copied().chain(closing_later).collect();
    let mut current =
        Panes { location, windows, panes, placed, doomed, closing: all_closing, own, size: inputs.size() };

    let (eventual, untiled) = current.changes(layout, |name| launches.contains_key(name));
    let is_waiting = |wait: &Option<Wait>| wait.as_ref().is_some_and(Wait::is_under_way);
    let staying = kills
        .iter()
        .filter(|kill| is_waiting(&kill.wait))
        .map(|kill| kill.pane)
        .chain(launches.values().filter(|launch| is_waiting(&launch.wait)).map(|launch| launch.pane));
    let count = current.doomed.len() + current.closing.len();
    current.closing = closing;
    for pane in staying.flatten() {
        current.doomed.remove(&pane);
    }
    let doomed_windows: HashSet<Option<WindowId>> = windows
        .iter()
        .filter(|window| window.panes.iter().any(|pane| current.doomed.contains(pane)))
        .map(|window| Some(window.id))
        .collect();
    let mut placements = if count == current.doomed.len() + current.closing.len()
        && launches.values().all(|launch| launch.wait.is_none())
    {
        eventual.clone()
    } else {
        current.changes(layout, |name| launches.get(name).is_some_and(|launch| launch.wait.is_none())).0
    };
    // Until the stops are over, the panes that leave would count as strangers, and the new ones as missing.
    let is_changing = launches
        .values()
        .map(|launch| &launch.wait)
        .chain(kills.iter().map(|kill| &kill.wait))
        .flatten()
        .any(Wait::is_under_way);
    let has_new = |placement: &Placement| placement.shape.panes().iter().any(|name| !current.panes.contains_key(name));
    let loses_pane = |placement: &Placement| doomed_windows.contains(&placement.window);
    placements.retain(|placement| {
        (inputs.intent.scope == Scope::Everything && !is_changing) || has_new(placement) || loses_pane(placement)
    });

    // A window of new panes only is part of their creation.
    let moves = |placement: &&Placement| {
        placement.shape.panes().iter().any(|name| {
            current.panes.get(name).is_some_and(|pane| placement.tile || !current.holds(placement.window, *pane))
        })
    };
    let arrange = |placement: &Placement| {
        Action::Arrange(Window { name: placement.name.clone(), shape: placement.shape.clone(), host: location.clone() })
    };
    let actions = eventual.iter().filter(|placement| moves(placement) || !has_new(placement)).map(arrange).collect();
    let windows = eventual
        .into_iter()
        .filter(|placement| placement.tile)
        .map(|Placement { name, shape, location, .. }| Window { name, shape, host: location })
        .collect();
    Plan { actions, windows, untiled, placements, ..Plan::default() }
}

struct Panes<'a> {
    location: &'a Location,
    windows: &'a [ObservedWindow],
    /// The panes of the agents that stay.
    panes: HashMap<&'a AgentName, PaneId>,
    placed: HashSet<PaneId>,
    doomed: HashSet<PaneId>,
    /// Panes that agents have opened, and that are closed.
    closing: HashSet<PaneId>,
    own: HashSet<PaneId>,
    size: Size,
}

impl Panes<'_> {
    fn holds(&self, window: Option<WindowId>, pane: PaneId) -> bool {
        self.windows.iter().any(|observed| Some(observed.id) == window && observed.panes.contains(&pane))
    }

    /// The space that may be tiled. There is none if a foreign pane lies among ours, or the kill of one of ours is held
    /// back.
    fn frame(&self, window: &ObservedWindow) -> Option<Frame> {
        let is_inside = |pane| [&self.placed, &self.doomed, &self.closing].iter().any(|panes| panes.contains(&pane));
        if window.panes.iter().copied().all(is_inside) {
            return Some(Frame::whole(window.size));
        } else if window.panes.iter().any(|&pane| self.own.contains(&pane) && !is_inside(pane)) {
            return None;
        }
        let frame = window.layout.as_ref()?.frame(&is_inside)?;
        // A small terminal has shrunk the other panes too.
        let saved = window.label.as_ref().and_then(|label| label.tiled.as_ref()).map(|tiled| &tiled.frame);
        let saved = saved.filter(|saved| window.is_shrunk_from(self.size) && saved.others() == frame.others());
        Some(saved.cloned().unwrap_or(frame))
    }

    fn changes(&self, layout: &[Window], is_coming: impl Fn(&AgentName) -> bool) -> (Vec<Placement>, Vec<WindowName>) {
        let present = |window: &Window| {
            Some((window.name.clone(), window.shape.keeping(|name| self.panes.contains_key(name) || is_coming(name))?))
        };
        let wanted: Vec<(WindowName, Shape)> = layout.iter().filter_map(present).collect();
        let (mut placements, mut untiled) = (Vec::new(), Vec::new());
        for ((name, shape), target) in wanted.iter().zip(self.target_windows(&wanted)) {
            let stamp = stamp(shape, self.size);
            let label = target.and_then(|target| target.label.as_ref());
            let members: Option<Vec<PaneId>> = shape.panes().iter().map(|name| self.panes.get(name).copied()).collect();
            let frame = target.and_then(|target| self.frame(target));
            let tile = target.is_none() || frame.is_some();
            let is_named = label.is_some_and(|label| label.name == *name);
            let has_room = || match (target, &frame, &members) {
                (Some(target), Some(frame), Some(members)) => frame.arrange(shape, members, target.size).is_some(),
                (target, ..) => target.is_none_or(|target| shape.tiling(target.size).is_some()),
            };
            let is_stamped =
                label.is_some_and(|label| label.stamp == stamp || (label.stamp == cramped(&stamp) && !has_room()));
            let is_done = match target.zip(members) {
                Some((target, members)) if tile => {
                    let is_ours = |pane: &&PaneId| self.placed.contains(pane) || self.doomed.contains(pane);
                    is_named && is_stamped && target.panes.iter().filter(is_ours).eq(&members)
                }
                Some((target, members)) => is_named && members.iter().all(|pane| target.panes.contains(pane)),
                None => false,
            };
            if !tile && !is_stamped {
                untiled.push(name.clone());
            }
            if !is_done {
                let resize = label
                    .is_none_or(|label| !label.stamp.is_empty() && !label.stamp.ends_with(&format!("-{}", self.size)));
                let stamp = if tile { stamp } else { String::new() };
                placements.push(Placement {
                    location: self.location.clone(),
                    name: name.clone(),
                    shape: shape.clone(),
                    window: target.map(|target| target.id),
                    tile,
                    frame,
                    size: self.size,
                    resize,
                    stamp,
                });
            }
        }
        (placements, untiled)
    }

    /// The existing window that each wanted one becomes. tmux closes a window with its last pane, so each must hold a
    /// pane of ours that stays until the others are in.
    fn target_windows(&self, wanted: &[(WindowName, Shape)]) -> Vec<Option<&ObservedWindow>> {
        let usable = || self.windows.iter().filter(|window| window.in_session);
        let window_of: HashMap<PaneId, &ObservedWindow> =
            usable().flat_map(|window| window.panes.iter().map(move |&pane| (pane, window))).collect();
        let leaves_last = |window: &&ObservedWindow| {
            window.panes.iter().any(|pane| self.own.contains(pane) && !self.placed.contains(pane))
        };
        let with_leavers: Vec<&ObservedWindow> = usable().filter(leaves_last).collect();
        let with_members = |shape: &Shape| -> Vec<&ObservedWindow> {
            shape.panes().iter().filter_map(|name| window_of.get(self.panes.get(name)?).copied()).collect()
        };
        let labelled = |(name, shape): &(WindowName, Shape)| {
            with_members(shape)
                .into_iter()
                .chain(with_leavers.iter().copied())
                .find(|window| window.label.as_ref().is_some_and(|label| label.name == *name))
        };
        let mut target_windows: Vec<Option<&ObservedWindow>> = wanted.iter().map(labelled).collect();
        let mut taken: HashSet<WindowId> = target_windows.iter().flatten().map(|target| target.id).collect();
        for (target, (_, shape)) in target_windows.iter_mut().zip(wanted).filter(|(target, _)| target.is_none()) {
            // A window with other panes and no label is the user's.
            let is_free = |window: &ObservedWindow| {
                self.frame(window).is_some_and(|frame| frame.is_whole() || window.label.is_some())
            };
            *target = with_members(shape).into_iter().find(|window| is_free(window) && taken.insert(window.id));
        }
        target_windows
    }
}
