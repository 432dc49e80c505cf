//! The inbox and an answer, as text and as JSON.

use anstyle::Style;

use super::{BOLD, CYAN, GREY, JSON_FORMAT, RED, YELLOW, age, paint, wire};
use crate::base::error::Exit;
use crate::base::text::one_line;
use crate::model::inbox::{ItemType, ShownItem};
use crate::ops::answer::Answered;
use crate::ops::status::TeamStatus;

/// The items of all these teams, oldest first, with the replies last.
pub fn merged(teams: &[TeamStatus]) -> Vec<(&TeamStatus, &ShownItem)> {
    let mut items: Vec<_> = teams.iter().flat_map(|team| team.items.iter().map(move |item| (team, item))).collect();
    items.sort_by_key(|(_, item)| (item.kind == ItemType::Reply, item.since));
    items
}

pub fn counts(teams: &[TeamStatus]) -> (usize, usize) {
    teams.iter().map(TeamStatus::item_counts).fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1))
}

/// Such as "2 need input, 1 reply". Each part is left out at zero.
pub fn count_words((needing, replies): (usize, usize)) -> [Option<String>; 2] {
    [
        (needing > 0).then(|| format!("{needing} {} input", if needing == 1 { "needs" } else { "need" })),
        (replies > 0).then(|| format!("{replies} {}", if replies == 1 { "reply" } else { "replies" })),
    ]
}

pub fn summary(counts: (usize, usize)) -> Option<String> {
    count_words(counts).into_iter().flatten().reduce(|first, second| format!("{first}, {second}"))
}

fn style(kind: ItemType) -> Style {
    match kind {
        ItemType::Permission | ItemType::Question | ItemType::Failed => RED,
        ItemType::Limited | ItemType::Notice => YELLOW,
        ItemType::Message | ItemType::Reply => CYAN,
    }
}

/// Whose item it is, among those of several teams or of one.
pub fn owner(team: &TeamStatus, item: &ShownItem, with_team: bool) -> String {
    match &item.agent {
        Some(agent) if with_team => format!("{}/{agent}", team.name),
        Some(agent) => agent.clone(),
        None => team.name.to_string(),
    }
}

/// Every line of an item's text has a bar before it, so that none can pass for a heading or a choice.
pub fn text(teams: &[TeamStatus], with_teams: bool) -> String {
    let block = |(team, item): (&TeamStatus, &ShownItem)| {
        let (id, kind) = (&item.id, paint(style(item.kind), item.kind.word()));
        let age = item.since.map(|since| paint(GREY, format!("  {}", age(since))));
        let mut lines =
            vec![format!("{}  {kind}  {}{}", paint(BOLD, id), owner(team, item, with_teams), age.unwrap_or_default())];
        lines.extend(item.note.iter().flat_map(|note| note.lines()).map(|line| paint(GREY, format!("  ┆ {line}"))));
        lines.extend(item.text.lines().map(|line| format!("  {} {line}", paint(GREY, "│"))));
        lines.extend(
            item.choices.iter().zip(1..).map(|(choice, number)| format!("  {number}. {}", one_line(choice, 2000))),
        );
        let next = match item.ways() {
            ways if ways.is_empty() => format!("ensemble attach {} --team {}", owner(team, item, false), team.name),
            ways => format!("ensemble answer {id} {}", ways.join(" | ")),
        };
        lines.push(paint(GREY, format!("  {next}")));
        lines.join("\n") + "\n\n"
    };
    let last = match summary(counts(teams)) {
        Some(summary) => summary,
        None if teams.iter().any(|team| team.fault.is_some()) => "What needs you is not known".to_owned(),
        None if teams.iter().any(|team| team.up) => "Nothing needs you".to_owned(),
        None => {
            teams.first().map_or("No team is running".to_owned(), |team| format!("Team {} is not running", team.name))
        }
    };
    merged(teams).into_iter().map(block).collect::<String>() + &last + "."
}

pub fn wire(teams: &[TeamStatus]) -> wire::Inbox {
    let item = |(team, item): (&TeamStatus, &ShownItem)| wire::Item {
        id: item.id.to_string(),
        team: team.name.to_string(),
        agent: item.agent.clone(),
        kind: item.kind,
        since: item.since.map(|time| time.to_string()),
        text: item.text.clone(),
        note: item.note.clone(),
        choices: item.choices.clone(),
        actions: item.actions.clone(),
    };
    let errors = |team: &TeamStatus| -> Vec<String> {
        team.fault.iter().chain(&team.unreachable).map(|fault| format!("team {}: {fault}", team.name)).collect()
    };
    wire::Inbox {
        format: JSON_FORMAT,
        items: merged(teams).into_iter().map(item).collect(),
        errors: teams.iter().flat_map(errors).collect(),
    }
}

pub fn answered_text(Answered { team, agent, detail, .. }: &Answered) -> String {
    format!("{}: {detail}.", agent.as_deref().unwrap_or(team))
}

pub fn answered_wire(answered: &Answered) -> wire::Answered {
    wire::Answered {
        format: JSON_FORMAT,
        team: answered.team.to_string(),
        id: answered.id.to_string(),
        agent: answered.agent.as_ref().map(ToString::to_string),
        proven: answered.exit == Exit::Done,
        detail: answered.detail.clone(),
    }
}
