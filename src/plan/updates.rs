//! Edits that change only the stored team. With these, no edit is missing from a plan.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::{Action, Inputs, Plan};
use crate::base::names::AgentName;
use crate::base::text::list;
use crate::model::team::change::{Change, Edit, paired};
use crate::model::team::fallback::Fallback;
use crate::model::team::queue::Queue;
use crate::model::team::{Agent, Team};

/// An edit that already shows through another action of `plan` is not listed again.
pub fn updates(inputs: &Inputs<'_>, plan: &Plan) -> Vec<Action> {
    let new = inputs.declared;
    let Some(old) = inputs
        .snapshot
        .stored
        .as_deref()
        .filter(|old| !std::ptr::eq(*old, new) && !old.is_same(new) && !inputs.intent.closing)
    else {
        return Vec::new();
    };
    let mut updates = agent_updates(inputs, old, plan);
    updates.extend(dormant_updates(inputs, old, plan));
    let has_effect = !plan.actions.is_empty() || !updates.is_empty();
    let is_used = |key: &str| has_effect && (new.used_values.contains(key) || old.used_values.contains(key));
    let mut changes: Vec<Change> =
        differences(&old.values, &new.values).into_iter().filter(|change| !is_used(&change.key)).collect();

    for name in old.kinds.keys().chain(new.kinds.keys()).collect::<BTreeSet<_>>() {
        let has_agent = |team: &Team| team.agents.values().any(|agent| agent.spec.kind.as_ref() == Some(name));
        // It comes or goes with its agents.
        if has_agent(old) != has_agent(new) && old.kinds.contains_key(name) != new.kinds.contains_key(name) {
            continue;
        }
        let key = format!("kinds.{name}");
        let restarts = |change: &Change| {
            change.key == format!("{key}.command") && has_agent(new) && plan.launches().next().is_some()
        };
        changes.extend(
            table_changes(&key, &old.kinds.get(name), &new.kinds.get(name))
                .into_iter()
                .filter(|change| !restarts(change)),
        );
    }
    let arranged: Vec<_> = plan
        .actions
        .iter()
        .filter_map(|action| if let Action::Arrange(window) = action { Some(&window.name) } else { None })
        .collect();
    let moves_grid = arranged.iter().any(|name| !new.windows.iter().any(|window| window.name == **name));
    let is_shown = |change: &Change| moves_grid || (change.key == "layout.size" && !arranged.is_empty());
    changes.extend(table_changes("layout", &old.grid, &new.grid).into_iter().filter(|change| !is_shown(change)));
    if arranged.is_empty()
        && plan.windows.is_empty()
        && plan.kills().next().is_none()
        && !plan.actions.iter().any(|action| matches!(action, Action::Rename { .. }))
    {
        let shapes = |team: &Team| {
            team.windows.iter().map(|window| (format!("windows.{}", window.name), window.shape.to_string())).collect()
        };
        changes.extend(differences(&shapes(old), &shapes(new)));
    }
    changes.extend(table_changes("notify", &old.notify, &new.notify));
    changes.extend(webhook_changes(old, new));
    changes.extend(
        table_changes("hosts", &old.hosts, &new.hosts).into_iter().filter(|change| !change.key.ends_with(".folder")),
    );
    changes.extend(table_changes("watchdog", &old.watchdog, &new.watchdog));
    changes.extend(table_changes("budget", &old.budget, &new.budget));
    changes.extend(table_changes("prices", &old.prices, &new.prices));
    changes.extend(table_changes("phases", &old.phases, &new.phases));
    let order =
        |team: &Team, other: &Team| Some(list(team.phases.keys().filter(|name| other.phases.contains_key(*name))));
    changes.extend(Change::shown("phases", order(old, new), order(new, old)));
    changes.extend(table_changes("worktree", &old.worktree, &new.worktree));
    changes.extend(table_changes("merge", &old.merge, &new.merge));
    let [from, to] = [old, new].map(|team| team.queue.as_ref().map(Queue::without_tasks));
    changes.extend(table_changes("queue", &from, &to).into_iter().filter(|change| !is_unset_list(change)));
    changes.extend(table_changes("sweep.titles", &old.sweep, &new.sweep));
    changes.extend(Change::shown("tmux.socket", old.socket.clone(), new.socket.clone()));
    for name in old.turned_off.keys().chain(new.turned_off.keys()).collect::<BTreeSet<_>>() {
        if old.named(name).is_empty() && new.named(name).is_empty() {
            changes.extend(Change::hidden(
                format!("agents.{name} (turned off)"),
                old.turned_off.get(name),
                new.turned_off.get(name),
            ));
        }
    }
    for (key, from, to) in paired(&old.definitions, &new.definitions) {
        // The edit of one that an agent has, or had, shows through that agent.
        if from != Some(&None) && to != Some(&None) {
            changes.extend(Change::hidden(format!("{key} (unused)"), from, to));
        }
    }
    let path = |team: &Team| Some(team.manifest.display().to_string());
    changes.extend(Change::shown("manifest", path(old), path(new)));
    updates.extend(changes.into_iter().map(|change| Action::Update { agent: None, change }));
    updates
}

/// An empty list that comes or goes with its table.
fn is_unset_list(change: &Change) -> bool {
    matches!(&change.edit, Edit::Shown { from, to } if from.iter().chain(to).all(|value| value == "[]"))
}

fn agent_updates(inputs: &Inputs<'_>, old: &Team, plan: &Plan) -> Vec<Action> {
    let new = inputs.declared;
    // An agent that `count` renames is compared with what it was under its old name.
    let earlier = |name: &AgentName| old.agents.get(inputs.observed.get(name).map_or(name, |observed| &observed.name));
    let delivered: BTreeSet<&AgentName> = plan.delivers().map(|deliver| &deliver.agent).collect();
    let launched: BTreeSet<&AgentName> = plan.launches().map(|launch| &launch.agent).collect();
    let mut updates = Vec::new();
    for (name, agent, before) in new.agents.iter().filter_map(|(name, agent)| Some((name, agent, earlier(name)?))) {
        let mut changes = Vec::new();
        if before.conduct != agent.conduct {
            changes = table_changes("", &before.conduct, &agent.conduct);
        }
        changes.extend(fallback_changes(
            before,
            agent,
            inputs.fallbacks.roles.get(name).filter(|_| launched.contains(name)),
        ));
        // It is stopped or runs as a fallback, and gets these when it is started.
        if !launched.contains(name) || inputs.fallbacks.roles.contains_key(name) {
            changes.extend(Change::shown("role", before.role.clone(), agent.role.clone()));
            changes.extend(agent.spec.changes_from(&before.spec));
        }
        if !delivered.contains(name) {
            changes.extend(Change::hidden("prompt".to_owned(), before.brief.as_ref(), agent.brief.as_ref()));
        }
        updates.extend(changes.into_iter().map(|change| Action::Update { agent: Some(name.clone()), change }));
    }
    updates
}

/// The edits of the role that is `launched` show with that launch.
fn fallback_changes(old: &Agent, new: &Agent, launched: Option<&String>) -> Vec<Change> {
    let roles =
        |agent: &Agent| Some(list(agent.fallbacks.iter().map(|own| &own.role))).filter(|roles| !roles.is_empty());
    let mut changes: Vec<Change> = Change::shown("fallback", roles(old), roles(new)).into_iter().collect();
    for Fallback { role, spec, .. } in new.fallbacks.iter().filter(|own| Some(&own.role) != launched) {
        // A new one is shown by how it differs from the agent.
        let edits = spec.changes_from(old.fallback(role).map_or(&new.spec, |before| &before.spec));
        changes.extend(
            edits.into_iter().map(|change| Change { key: format!("fallback.{role}.{}", change.key), ..change }),
        );
    }
    changes
}

/// Agents of other phases come and go with no launch or kill to show it.
fn dormant_updates(inputs: &Inputs<'_>, old: &Team, plan: &Plan) -> Vec<Action> {
    let new = inputs.declared;
    let added =
        new.agents.iter().filter(|(name, _)| !old.agents.contains_key(*name) && inputs.is_dormant(name)).flat_map(
            |(name, agent)| {
                let keys = agent.spec.changes_from(&Default::default()).into_iter();
                keys.chain(Change::shown("prompt", None, agent.brief.clone()))
                    .map(|change| Action::Update { agent: Some(name.clone()), change })
            },
        );
    let removed = old.agents.keys().filter(|name| {
        !new.agents.contains_key(*name) && old.is_phased(name) && !plan.kills().any(|kill| kill.agent == **name)
    });
    let removed = removed.filter_map(|name| Change::hidden(format!("agents.{name}"), Some(()), None));
    added.chain(removed.map(|change| Action::Update { agent: None, change })).collect()
}

/// Webhooks are numbered from 1. Neither a header's value nor an address's path is shown, as either may be a password.
fn webhook_changes(old: &Team, new: &Team) -> Vec<Change> {
    let mut changes = Vec::new();
    for index in 0..old.webhooks.len().max(new.webhooks.len()) {
        let (key, [old, new]) = (format!("webhooks.{}", index + 1), [old, new].map(|team| team.webhooks.get(index)));
        let [from, to] = [old, new].map(|hook| {
            hook.map(|hook| serde_json::json!({"url": hook.label(), "events": hook.events, "format": hook.format}))
        });
        changes.extend(table_changes(&key, &from, &to));
        let paths = old.zip(new).filter(|(old, new)| old.label() == new.label());
        changes
            .extend(paths.and_then(|(old, new)| Change::hidden(format!("{key}.url"), Some(&old.url), Some(&new.url))));
        let [from, to] =
            [old, new].map(|hook| hook.map(|hook| serde_json::json!({"headers": hook.headers, "env": hook.env})));
        changes.extend(table_changes(&key, &from, &to).into_iter().filter_map(Change::without_values));
    }
    changes
}

/// Compares two tables key by key, so that a key added to one later is covered with no more code.
fn table_changes(prefix: &str, old: &impl Serialize, new: &impl Serialize) -> Vec<Change> {
    fn flatten(key: &str, value: Value, into: &mut BTreeMap<String, String>) {
        match value {
            Value::Null => {}
            Value::Object(table) => table
                .into_iter()
                .for_each(|(name, value)| flatten(format!("{key}.{name}").trim_start_matches('.'), value, into)),
            Value::String(text) => drop(into.insert(key.to_owned(), text)),
            value => drop(into.insert(key.to_owned(), value.to_string())),
        }
    }
    let (mut before, mut after) = (BTreeMap::new(), BTreeMap::new());
    flatten(prefix, serde_json::to_value(old).unwrap_or_default(), &mut before);
    flatten(prefix, serde_json::to_value(new).unwrap_or_default(), &mut after);
    differences(&before, &after)
}

fn differences(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<Change> {
    paired(old, new).filter_map(|(key, from, to)| Change::shown(key, from.cloned(), to.cloned())).collect()
}
