//! What the inbox says of usage limits and budgets.

use crate::base::time::Time;
use crate::model::inbox::{Body, Item, ItemId, ItemType};
use crate::model::pause::Pause;
use crate::model::snapshot::{ObservedAgent, Snapshot};
use crate::model::team::Team;
use crate::model::team::budget::{BudgetState, Level};

/// The words for an agent that has met a limit, or has work that waits for one which another has met.
pub fn limit_words(team: &Team, snapshot: &Snapshot, observed: &ObservedAgent) -> Option<String> {
    let goes_on = observed.goes_on_by_itself(team, snapshot.is_run);
    let has_waiting = observed.has_prompt_to_paste();
    let said = observed.refusal.as_ref().map(|refusal| format!("\nIt says: {}", refusal.message)).unwrap_or_default();
    match observed.pause {
        Some(pause @ Pause::Limit { .. }) if observed.limited_until().is_some() => {
            let next = match observed.halt() {
                _ if observed.own_limit().is_none() && !has_waiting => return None,
                Some(_) if goes_on || observed.resumes_itself => "It then goes on by itself.",
                Some(_) => {
                    "Its messages wait until then. It goes on with its turn only when asked, since on_limit is \"hold\"."
                }
                None => "Its messages wait until then.",
            };
            Some(format!("{pause}. {next}{said}"))
        }
        None if observed.own_limit().is_some() && observed.halt().is_some() && !goes_on && !has_waiting => {
            Some(format!(
                "a usage limit has ended its turn, and may be over by now. It waits, since on_limit is \"hold\".{said}"
            ))
        }
        _ => None,
    }
}

pub fn budget_items(team: &Team, snapshot: &Snapshot) -> Vec<Item> {
    let item = |state: &BudgetState| {
        let (kind, level) = match &state.level {
            Level::Within => return None,
            Level::Near => (ItemType::Notice, "near"),
            Level::Spent => (ItemType::Limited, "spent"),
            Level::Uncountable(model) => (ItemType::Limited, model.as_str()),
        };
        // One that was dismissed comes back for another amount, and in the next window.
        let window =
            state.budget.per.map(|per| snapshot.now.since(snapshot.usage.began).as_secs() / per.as_secs().max(1));
        let which = format!("{:?}/{:?}/{window:?}", state.agent, state.budget);
        Some(Item {
            id: ItemId::new(&team.name, &["budget", &snapshot.team_id, &which, level]),
            agent: state.agent.clone(),
            kind,
            since: snapshot.usage.slots_after(state.agent.as_ref(), Time(0)).last().map(|slot| slot.to),
            body: Body::Budget(state.line()),
            remedies: Vec::new(),
            takes_reply: false,
        })
    };
    snapshot.budgets.iter().filter_map(item).collect()
}
