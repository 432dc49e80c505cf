//! What the monitor shows, observed again and again in a thread, so that a slow tmux never holds up a key.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use super::Update;
use crate::base::error::Result;
use crate::base::text::{one_line, without_escapes};
use crate::base::time::Time;
use crate::front::output;
use crate::model::agent_state::State;
use crate::model::inbox::ShownItem;
use crate::model::message::Message;
use crate::model::phase_progress::PhaseProgress;
use crate::model::secrets::Redacted;
use crate::ops::messages::feed::Feed;
use crate::ops::place::Place;
use crate::ops::select::Target;
use crate::ops::status::{AgentStatus, TeamStatus};
use crate::ops::{Quiet, inbox, list};
use crate::report::usage;
use crate::report::{self, tasks};

const PAUSE: Duration = Duration::from_millis(150);
const FEED_LINES: u32 = 12;
const TASKS: usize = 30;

/// What is observed. Without a team, that is every agent and every team.
pub struct Subject {
    pub team: Option<Target>,
    /// Only the items.
    pub is_inbox: bool,
}

#[derive(Default)]
pub struct Scene {
    pub title: Redacted,
    /// The title of the column for `Row::extra`: a team's view shows deliveries there, and the machine's shows folders.
    pub extra_title: &'static str,
    /// A row for each item of the inbox, and how many of them need input and are replies.
    pub items: Vec<Row>,
    pub item_counts: (usize, usize),
    pub rows: Vec<Row>,
    /// A row's key, and its pane's screen.
    pub screen: Option<(String, Redacted)>,
    /// Why there are no rows, or they may be wrong.
    pub notice: Option<Redacted>,
    /// The last messages, or why they cannot be read, a line for each.
    pub feed: Vec<Redacted>,
    /// The first lines of the table of tasks.
    pub tasks: Vec<Redacted>,
}

#[derive(Clone)]
pub struct Row {
    pub key: String,
    pub name: String,
    pub kind: String,
    pub state: State,
    pub since: Option<Time>,
    pub extra: String,
    /// Its model, context fill, tokens and cost, where they are known.
    pub usage: [Option<String>; 4],
    pub preview: Redacted,
    pub place: Option<Place>,
    /// Its team and its name there.
    pub member: Option<(String, String)>,
    pub item: Option<ShownItem>,
}

/// Returns where to send the key of the selected row. The thread ends when that is dropped.
pub fn keep_observing(subject: Subject, updates: Sender<Update>) -> Sender<Option<String>> {
    let (select, selections) = mpsc::channel();
    std::thread::spawn(move || {
        let mut selected: Option<String> = None;
        loop {
            let mut scene = observe(&subject).unwrap_or_else(|error| Scene {
                title: output::text("ensemble"),
                notice: Some(output::text(error)),
                ..Scene::default()
            });
            let row = scene.rows.iter().find(|row| Some(&row.key) == selected.as_ref()).or(scene.rows.first());
            scene.screen = row.and_then(|row| {
                let secrets = list::secrets_of(row.member.as_ref().map(|(team, _)| team.as_str()));
                Some((row.key.clone(), row.place.as_ref()?.screen(&secrets)?))
            });
            let _ = updates.send(Update::Scene(scene));
            match selections.recv_timeout(PAUSE) {
                Ok(key) => selected = selections.try_iter().last().unwrap_or(key),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    });
    select
}

fn observe(Subject { team, is_inbox }: &Subject) -> Result<Scene> {
    let teams = match team {
        Some(target) => vec![inbox::of_team(target, &mut Quiet)?],
        // The agents of the machine are shown all the same.
        None if !is_inbox => inbox::all(&mut Quiet).unwrap_or_default(),
        None => inbox::all(&mut Quiet)?,
    };
    for team in &teams {
        output::include_team(&Target::named(team.name.clone()));
    }
    let row = |(of, item): (&TeamStatus, &ShownItem)| {
        let agent = of.agents.iter().find(|agent| Some(&*agent.name) == item.agent.as_deref());
        Row {
            key: format!("item {}", item.id),
            name: report::inbox::owner(of, item, team.is_none()),
            kind: String::new(),
            state: State::Unknown,
            since: None,
            extra: String::new(),
            usage: Default::default(),
            preview: Redacted::default(),
            place: agent.and_then(|agent| agent.place.clone()),
            member: Some((of.name.to_string(), report::inbox::owner(of, item, false))),
            item: Some(item.clone()),
        }
    };
    let items: Vec<Row> = report::inbox::merged(&teams).into_iter().map(row).collect();
    let scene = match team.as_ref().zip(teams.first()) {
        _ if *is_inbox => {
            let notice = items.is_empty().then(|| output::text(report::inbox::text(&teams, true)));
            Scene { title: output::text("Inbox"), notice, ..Scene::default() }
        }
        Some((target, team)) => of_team(target, team),
        None => of_machine()?,
    };
    Ok(Scene { items, item_counts: report::inbox::counts(&teams), ..scene })
}

fn of_team(target: &Target, team: &TeamStatus) -> Scene {
    let row = |agent: &AgentStatus| Row {
        key: agent.name.to_string(),
        name: agent.name.to_string(),
        kind: match (agent.kind.as_deref().unwrap_or("-"), &agent.host) {
            (kind, Some(host)) => format!("{kind}@{host}"),
            (kind, None) => kind.to_owned(),
        },
        state: agent.state,
        since: agent.since,
        extra: agent.delivery.map_or("-", |stage| report::status::delivery(stage).1).to_owned(),
        usage: usage::cells(&agent.consumption, usage::tokens),
        preview: agent.notes.first().map(output::text).or(agent.preview.clone()).unwrap_or_default(),
        place: agent.place.clone(),
        member: Some((team.name.to_string(), agent.name.to_string())),
        item: None,
    };
    // Its own pane would show itself within itself.
    let is_this = |agent: &&AgentStatus| agent.host.is_none() && agent.pid == Some(std::process::id().cast_signed());
    let notice = team
        .fault
        .as_ref()
        .map(|fault| fault.message.clone())
        .or((!team.up).then(|| format!("Team {} is not running.", team.name)));
    let about = team.phase_progress.iter().map(PhaseProgress::line).chain(team.tasks.as_deref().map(tasks::summary));
    let budget = team
        .budgets
        .iter()
        .find(|budget| budget.agent.is_none())
        .map(|budget| format!("{}% of its budget", budget.percent()));
    let about = about.chain(team.usage.filter(|used| used.tokens > 0).map(usage::spend)).chain(budget);
    let table =
        team.tasks.iter().filter(|all| !all.is_empty()).flat_map(|all| tasks::table(tasks::foremost(all, TASKS)));
    Scene {
        title: output::text(about.fold(format!("Team {}", team.name), |title, part| format!("{title} · {part}"))),
        tasks: table.map(|line| output::text(without_escapes(&line))).collect(),
        extra_title: "DELIVERY",
        rows: team.agents.iter().filter(|agent| !is_this(agent)).map(row).collect(),
        feed: if team.up { feed(target).unwrap_or_else(|error| vec![output::text(error)]) } else { Vec::new() },
        notice: notice.map(output::text),
        ..Scene::default()
    }
}

fn feed(target: &Target) -> Result<Vec<Redacted>> {
    let mut feed = Feed::open(target, 0)?;
    feed.keep_last(FEED_LINES)?;
    let line = |message: &Message| {
        let delivery = message.delivery().map(|stage| format!(" ({})", report::status::delivery(stage).1));
        let text = one_line(&report::feed::clean(&message.text), 300);
        format!("{}{}: {text}", report::feed::heading(message).1, delivery.unwrap_or_default())
    };
    Ok(feed.page()?.iter().map(line).map(output::text).collect())
}

fn of_machine() -> Result<Scene> {
    let row = |agent: list::Listed| Row {
        key: agent.pid.to_string(),
        name: report::list::label(&agent).unwrap_or(format!("pid {}", agent.pid)),
        extra: agent.cwd.as_deref().map(report::status::short_path).unwrap_or_default(),
        usage: Default::default(),
        kind: agent.kind,
        state: agent.state,
        since: agent.since,
        preview: agent.preview.unwrap_or_default(),
        place: agent.place.map(|(socket, pane)| Place { socket, pane, host: None }),
        member: agent.team.zip(agent.name),
        item: None,
    };
    let rows: Vec<Row> = list::list()?.into_iter().map(row).collect();
    Ok(Scene {
        title: output::text("All agents"),
        extra_title: "FOLDER",
        notice: rows.is_empty().then(|| output::text(report::list::text(&[]))),
        rows,
        ..Scene::default()
    })
}
