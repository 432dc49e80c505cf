//! `[budget]`, an agent's `budget`, and `[prices]`.

use super::Resolver;
use super::layers::Layers;
use super::values::zero_value;
use crate::base::text::one_line;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw;
use crate::manifest::tree::Node;
use crate::model::kind::Program;
use crate::model::team::Agent;
use crate::model::team::budget::Budget;
use crate::model::team::spec::Spec;
use crate::model::usage::{Price, Usd};

/// Larger amounts would not be stored exactly.
const MAX_DOLLARS: f64 = 1e6;

impl<'a> Resolver<'a> {
    pub fn prices(&mut self) {
        for (model, keys) in self.raw.prices.iter().flatten() {
            let node = self.tree.get_or_self("prices").get_or_self(model);
            if model.trim_end_matches('*').contains('*') {
                self.report(Problem::new(node.key_at, "only the end of a model's name can be `*`"));
            }
            let mut dollars = |key: &str, value: Option<f64>| self.dollars(key, value?, node);
            match (dollars("input", keys.input), dollars("output", keys.output), dollars("cached", keys.cached)) {
                (Some(input), Some(output), cached) => {
                    _ = self.team.prices.0.insert(model.clone(), Price { input, output, cached })
                }
                _ if self.diagnostics.has_error_in(node) => {}
                _ => {
                    let cause = format!("the price of `{}` needs both `input` and `output`", one_line(model, 80));
                    self.report(Problem::new(node.key_at, cause).hint("give each in dollars for a million tokens"));
                }
            }
        }
    }

    /// It runs after the agents are resolved, to check that the usage of each can be counted.
    pub fn team_budget(&mut self) {
        let (Some(keys), Some(node)) = (&self.raw.budget, self.tree.get("budget")) else { return };
        self.team.budget = self.budget(keys, node);
        let Some(budget) = self.team.budget else { return };
        let agents: Vec<_> = self.team.agents.iter().filter(|(_, agent)| agent.spec.kind.is_some()).collect();
        let obstacles: Vec<_> =
            agents.iter().filter_map(|(name, agent)| Some((*name, self.counting_obstacle(agent, budget)?))).collect();
        let Some((name, (cause, help))) = obstacles.first().cloned() else { return };
        // Tokens that can be counted still limit the rest of the team.
        let is_warning = budget.usd.is_none() && obstacles.len() < agents.len();
        let cause = format!("the team's budget cannot count what `{name}` uses: {cause}");
        self.report_on_apply_too(Problem::new(node.key_at, cause).help(help).warning_if(is_warning));
    }

    /// A budget from `[defaults]` skips a kind whose usage cannot be read.
    pub fn agent_budget(&mut self, layers: &Layers<'a>, agent: &Agent) -> Option<Budget> {
        let (keys, node) = layers.get("budget", |keys| &keys.budget).filter(|_| agent.spec.kind.is_some())?;
        let budget = self.budget(keys, node)?;
        let Some((cause, help)) = self.counting_obstacle(agent, budget) else { return Some(budget) };
        let is_skipped = layers.explicit("budget").is_none() && self.program_of(&agent.spec).is_none();
        let cause = if is_skipped {
            format!("the default `budget` skips an agent: {cause}")
        } else {
            format!("this `budget` cannot be counted: {cause}")
        };
        self.report_on_apply_too(Problem::new(node.key_at, cause).help(help).warning_if(is_skipped));
        None
    }

    fn budget(&mut self, keys: &raw::Budget, node: &Node) -> Option<Budget> {
        let per = keys.per.as_ref().and_then(|text| self.duration(text, node.get_or_self("per").at));
        let usd = keys.usd.and_then(|usd| self.dollars("usd", usd, node));
        for (key, is_zero) in [("per", per.is_some_and(|per| per.is_zero())), ("usd", usd == Some(Usd(0)))] {
            if is_zero {
                self.report(zero_value(key, node.get_or_self(key).at).hint("leave it out to turn it off"));
            }
        }
        if keys.tokens.is_none() && usd.is_none() && !node.unsets() && !self.diagnostics.has_error_in(node) {
            self.report(Problem::new(node.key_at, "this budget has no amount").hint("give it `tokens`, `usd` or both"));
        }
        (keys.tokens.is_some() || usd.is_some()).then_some(Budget { tokens: keys.tokens, usd, per })
    }

    fn dollars(&mut self, key: &str, value: f64, table: &Node) -> Option<Usd> {
        let is_valid = (0.0..=MAX_DOLLARS).contains(&value);
        if !is_valid {
            self.report(Problem::new(
                table.get_or_self(key).at,
                format!("`{key}` must be from 0 to 1,000,000 dollars"),
            ));
        }
        is_valid.then(|| value.into())
    }

    fn program_of(&self, spec: &Spec) -> Option<Program> {
        self.kind(spec.kind.as_ref()?)?.program
    }

    /// Why the agent's usage would be unknown to this budget in one of its roles, and what helps.
    fn counting_obstacle(&self, agent: &Agent, budget: Budget) -> Option<(String, String)> {
        agent.specs().find_map(|spec| {
            let name = spec.kind.as_ref()?;
            let kind = self.kind(name)?;
            let Some(program) = kind.program else {
                let help = "usage is counted for claude, codex and gemini; give those a `budget` each".to_owned();
                return Some((format!("kind `{name}` keeps no record of its usage that ensemble can read"), help));
            };
            let reports_cost = program == Program::Claude && spec.command.is_none() && kind.hooks != Some(false);
            // Claude and Gemini take aliases, so only their answers tell which model it is.
            let model = spec.model.as_deref().filter(|model| program == Program::Codex || model.contains('-'));
            let is_priced = model.map_or(!self.team.prices.is_empty(), |model| self.team.prices.of(model).is_some());
            let table = model.map_or("\"MODEL\"".to_owned(), |model| format!("{:?}", one_line(model, 80)));
            let what = if program == Program::Claude { "claude with a `command` or without hooks" } else { name };
            (budget.usd.is_some() && !reports_cost && !is_priced).then(|| {
                let help = format!("add [prices.{table}] with `input` and `output`, in dollars for a million tokens; or budget `tokens`");
                (format!("{what} reports no cost, and its model has no price"), help)
            })
        })
    }
}
