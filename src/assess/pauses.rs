//! Which agents start no turn for now. This takes the whole team, since agents share accounts and budgets.

use std::time::Duration;

use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::model::backlog::{BacklogRecord, LANDED_KEPT};
use crate::model::outage::{Account, Outage};
use crate::model::pause::{HaltCause, Pause};
use crate::model::snapshot::{ObservedAgent, Snapshot};
use crate::model::team::Team;
use crate::model::usage::log::TaskRole;

/// After a limit, one agent goes first. The others on its account wait this long for its answer.
const FIRST_TRY: Duration = Duration::from_secs(30);
/// Claude goes on by itself a minute or two after the reset. It is given this long.
const OWN_RESUME: Duration = Duration::from_secs(300);

/// Takes each agent's reading into the team's usage, and sets the budgets and the pauses.
pub fn follow(team: &Team, snapshot: &mut Snapshot) {
    let Snapshot { agents, usage, backlog, has_new_usage, now, .. } = snapshot;
    for (name, observed) in agents {
        let Some(reading) = observed.reading.take() else { continue };
        if !team.is_in_queue(name) && !team.agents.is_empty() {
            usage.leave_queue(name);
        }
        let role = backlog.as_ref().and_then(|backlog| task_role(&backlog.record, name));
        *has_new_usage |= usage.take_in(name, reading, role, *now);
    }
    if let Some(backlog) = backlog.as_ref().filter(|_| usage.tasks.len() > LANDED_KEPT) {
        usage.tasks.retain(|id, _| backlog.record.tasks.contains_key(id));
    }
    snapshot.budgets = team.budgets(&snapshot.usage, snapshot.now);
    let limits: Vec<_> = snapshot.account_outages().filter(|(_, outage)| outage.limit().is_some()).collect();
    let pauses: Vec<Option<Pause>> =
        snapshot.agents.values().map(|observed| pause(team, snapshot, &limits, observed)).collect();
    snapshot.agents.values_mut().zip(pauses).for_each(|(observed, pause)| observed.pause = pause);
}

fn task_role<'a>(record: &'a BacklogRecord, name: &AgentName) -> Option<TaskRole<'a>> {
    let task = record.task_of(name)?;
    let progress = record.tasks.get(task)?;
    let work = progress.worker.as_ref().filter(|worker| worker.agent == *name);
    let since = work.or(progress.review())?.told.as_ref().map(|told| told.at);
    Some(TaskRole { task, since, is_worker: work.is_some() })
}

fn pause(
    team: &Team,
    snapshot: &Snapshot,
    limits: &[(&ObservedAgent, &Outage)],
    observed: &ObservedAgent,
) -> Option<Pause> {
    observed.kind.as_ref()?;
    let spent = snapshot.budgets.iter().filter(|budget| budget.stops(&observed.name));
    let later = |one: Option<Time>, other: Option<Time>| Some(one?.max(other?));
    if let Some(frees_at) = spent.map(|budget| budget.frees_at).reduce(later) {
        return Some(Pause::Budget(frees_at));
    }
    let retry = observed.outage().filter(|own| observed.is_retrying() && snapshot.now < own.due);
    limit(team, snapshot, limits, observed).or(retry.map(|own| Pause::Retry(own.due)))
}

fn limit(
    team: &Team,
    snapshot: &Snapshot,
    limits: &[(&ObservedAgent, &Outage)],
    observed: &ObservedAgent,
) -> Option<Pause> {
    let account = observed.launch()?.spec.as_ref().map(Account::from);
    let covers = |(owner, outage): &&(&ObservedAgent, &Outage)| {
        account.as_ref().map_or(owner.name == observed.name, |account| outage.covers(account))
    };
    let (_, latest) = limits.iter().filter(covers).max_by_key(|(_, outage)| outage.due)?;
    let goes_first = |(owner, outage): &&(&ObservedAgent, &Outage)| {
        let has_turn =
            owner.goes_on_by_itself(team, snapshot.is_run) || owner.may_be_in_turn() || owner.has_open_prompt();
        owner.is_running() && owner.outage() == Some(outage) && has_turn && !owner.resumes_itself
    };
    let is_asked = observed.halt().is_some_and(|halt| halt.cause == HaltCause::Asked);
    let ends = match limits.iter().filter(covers).find(goes_first) {
        _ if observed.resumes_itself && !is_asked => latest.due + OWN_RESUME,
        Some((first, _)) if first.name != observed.name && snapshot.now >= latest.due => latest.due + FIRST_TRY,
        _ => latest.due,
    };
    let is_reset_known = latest.limit().is_some_and(|limit| limit.resets_at.is_some());
    (snapshot.now < ends).then_some(Pause::Limit { until: latest.until(), ends, is_reset_known })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kind::Kind;
    use crate::model::usage::meter::{Reading, Spend};
    use crate::model::usage::{Tokens, Usage};

    /// The pauses of `a` and `b` once `a` has used that much.
    fn pauses(budget: &str, usage: Usage) -> Vec<Option<Pause>> {
        let agents = "agents.a.kind = 'claude'\nagents.b.kind = 'claude'\nprices.priced = { input = 10, output = 10 }";
        let team = crate::testing::team(&format!("{agents}\n{budget}"));
        let mut snapshot = Snapshot { now: Time(5000), ..Snapshot::default() };
        for name in team.agents.keys() {
            let observed = ObservedAgent::new(name.clone(), Default::default());
            snapshot
                .agents
                .insert(name.clone(), ObservedAgent { kind: Kind::resolve("claude", None).map(Box::new), ..observed });
        }
        let reading = Reading { spends: vec![Spend { at: Time(1000), usage }], ..Reading::default() };
        snapshot.agents.get_mut("a").unwrap().reading = Some(reading);
        follow(&team, &mut snapshot);
        snapshot.agents.values().map(|observed| observed.pause).collect()
    }

    fn reported(dollars: f64) -> Usage {
        Usage { usd: dollars.into(), ..Usage::default() }
    }

    fn tokens(model: &str, input: u64) -> Usage {
        Usage { by_model: [(model.to_owned(), Tokens { input, ..Tokens::default() })].into(), ..Usage::default() }
    }

    const SPENT: Option<Pause> = Some(Pause::Budget(None));

    #[test]
    fn a_budget_in_dollars_is_spent_by_reported_costs_and_by_priced_tokens() {
        for (usage, expected) in [
            (reported(1.99), None),
            (reported(2.0), SPENT),
            (tokens("priced", 199_999), None),
            (tokens("priced", 200_000), SPENT),
            (tokens("unpriced", 1), SPENT),
        ] {
            assert_eq!(pauses("budget.usd = 2", usage.clone()), [expected; 2], "{usage:?}");
        }
    }

    #[test]
    fn an_agent_s_own_budget_pauses_only_that_agent_until_its_window_has_room() {
        let pauses = pauses("agents.a.budget = { usd = 2, per = '1h' }", reported(2.0));
        assert_eq!(pauses, [Some(Pause::Budget(Some(Time(1000) + Duration::from_secs(3600)))), None]);
    }
}
