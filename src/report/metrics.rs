//! Every team's status in the text format of Prometheus. What is unknown has no sample.

use std::fmt::Display;

use super::{status, tasks};
use crate::model::usage::Amount;
use crate::ops::status::{AgentStatus, TeamStatus};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each metric's name after `ensemble_`, and its help. One that ends in `_total` is a counter.
const METRICS: [(&str, &str); 16] = [
    ("team_observed", "1 if the whole team could be observed"),
    ("team_tokens_total", "Input, cache writes and output since the team's fresh start"),
    ("team_cached_tokens_total", "Cache reads since the team's fresh start"),
    ("team_usd_total", "Dollars since the team's fresh start"),
    ("inbox_items", "Items that need a person"),
    ("tasks", "Tasks in each state"),
    ("budget_used_ratio", "How much of a budget is used. The team's has no agent"),
    ("budget_spent", "1 if a budget stops work"),
    ("agent_info", "Always 1, with the agent's kind and model"),
    ("agent_state", "1 for the state that the agent is in"),
    ("agent_waiting_messages", "Messages that wait for the agent"),
    ("agent_limited_until_seconds", "The Unix time at which its usage limit ends"),
    ("agent_context_ratio", "How full its context window is"),
    ("agent_tokens_total", "Input, cache writes and output since the team's fresh start"),
    ("agent_cached_tokens_total", "Cache reads since the team's fresh start"),
    ("agent_usd_total", "Dollars since the team's fresh start"),
];

type Labels<'a> = [(&'static str, &'a str)];

/// The name and the line of each.
#[derive(Default)]
struct Samples(Vec<(String, String)>);

impl Samples {
    fn add(&mut self, name: &str, labels: &Labels<'_>, value: impl Display) {
        let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<String> = labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escape(text))).collect();
        self.0.push((name.to_owned(), format!("ensemble_{name}{{{}}} {value}\n", labels.join(","))));
    }

    fn add_usage(&mut self, owner: &str, labels: &Labels<'_>, usage: Option<Amount>) {
        let Some(Amount { tokens, cached, usd }) = usage else { return };
        self.add(&format!("{owner}_tokens_total"), labels, tokens);
        self.add(&format!("{owner}_cached_tokens_total"), labels, cached);
        if let Some(usd) = usd {
            self.add(&format!("{owner}_usd_total"), labels, f64::from(usd));
        }
    }

    fn add_team(&mut self, status: &TeamStatus) {
        let team = ("team", &*status.name);
        self.add("team_observed", &[team], u8::from(status.fault.is_none() && status.unreachable.is_empty()));
        if status.fault.is_some() {
            return;
        }
        self.add_usage("team", &[team], status.usage);
        self.add("inbox_items", &[team], status.item_counts().0);
        for (state, count) in tasks::counts(status.tasks.as_deref().unwrap_or_default()) {
            self.add("tasks", &[team, ("state", state.word())], count);
        }
        for budget in &status.budgets {
            let labels: Vec<_> =
                [team].into_iter().chain(budget.agent.as_deref().map(|name| ("agent", name))).collect();
            self.add("budget_used_ratio", &labels, budget.percent() as f64 / 100.0);
            self.add("budget_spent", &labels, u8::from(budget.level.stops_work()));
        }
        status.agents.iter().for_each(|agent| self.add_agent(&status.name, agent));
    }

    fn add_agent(&mut self, team: &str, of: &AgentStatus) {
        let (team, agent) = (("team", team), ("agent", &*of.name));
        let [kind, model] = [&of.kind, &of.consumption.model].map(|text| text.as_deref().unwrap_or_default());
        self.add("agent_info", &[team, agent, ("kind", kind), ("model", model)], 1);
        self.add("agent_state", &[team, agent, ("state", status::state(of.state).1)], 1);
        self.add("agent_waiting_messages", &[team, agent], of.waiting);
        if let Some(until) = of.limited_until {
            self.add("agent_limited_until_seconds", &[team, agent], until.0 / 1000);
        }
        if let Some(percent) = of.consumption.context_percent {
            self.add("agent_context_ratio", &[team, agent], f64::from(percent) / 100.0);
        }
        self.add_usage("agent", &[team, agent], of.consumption.usage);
    }
}

pub fn text(teams: &[TeamStatus]) -> String {
    let mut samples = Samples::default();
    teams.iter().for_each(|team| samples.add_team(team));
    let family = |(name, help): &(&str, &str)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let head = format!("# HELP ensemble_{name} {help}.\n# TYPE ensemble_{name} {kind}\n");
        samples.0.iter().filter(|(own, _)| own == name).fold(head, |all, (_, line)| all + line)
    };
    METRICS.iter().map(family).collect()
}
