//! Usage and budgets in words and as JSON.

use super::wire;
use crate::base::time::show_duration;
use crate::model::team::budget::BudgetState;
use crate::model::usage::Amount;
use crate::model::usage::shown::Consumption;

const LONGEST_MODEL: usize = 60;

pub fn tokens(tokens: u64) -> String {
    match tokens {
        ..10_000 => tokens.to_string(),
        10_000..10_000_000 => format!("{}k", tokens / 1000),
        _ => format!("{}M", tokens / 1_000_000),
    }
}

/// A model's name comes from a server, so all that could be markup is taken out of it.
fn model(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || ".:/-_[]".contains(c) { c } else { '-' };
    name.replace("://", "-").chars().take(LONGEST_MODEL).map(plain).collect()
}

/// The model, the fill of its context, the tokens without cache reads, and the cost.
pub fn cells(consumption: &Consumption, count: fn(u64) -> String) -> [Option<String>; 4] {
    let Consumption { model: name, context_percent, usage } = consumption;
    [
        name.as_deref().map(model),
        context_percent.map(|percent| format!("{percent}%")),
        usage.map(|usage| count(usage.tokens)),
        usage.map(Amount::cost),
    ]
}

/// As in "12k tokens, $0.25".
pub fn spend(amount: Amount) -> String {
    format!("{} tokens, {}", tokens(amount.tokens), amount.usd.map_or("cost unknown".to_owned(), |usd| usd.to_string()))
}

pub fn budget_wire(state: &BudgetState) -> wire::Budget {
    wire::Budget {
        agent: state.agent.as_ref().map(ToString::to_string),
        tokens: state.budget.tokens,
        usd: state.budget.usd.map(f64::from),
        per: state.budget.per.map(show_duration),
        used: state.used,
        percent: state.percent(),
        spent: state.level.stops_work(),
    }
}
