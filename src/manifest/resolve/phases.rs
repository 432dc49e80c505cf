//! `[[phases]]` and `[sweep]`.

use indexmap::IndexSet;

use super::Resolver;
use super::roster::Roster;
use crate::base::names::AgentName;
use crate::base::template;
use crate::base::text::suggestion;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw;
use crate::manifest::tree::{Node, Span, Value};
use crate::model::team::phase::{Exhausted, Phase, USUAL_ROUNDS};
use crate::model::tmux_names::title_glob;

impl Resolver<'_> {
    pub fn phases(&mut self, roster: &Roster) {
        let (Some(phases), Value::List(nodes)) = (&self.raw.phases, &self.tree.get_or_self("phases").value) else {
            return;
        };
        let names: Vec<&str> = phases.iter().filter_map(|phase| phase.name.as_deref()).collect();
        for (keys, node) in phases.iter().zip(nodes) {
            let phase = self.phase(keys, node, roster, &names);
            let at = node.get_or_self("name").at;
            match &keys.name {
                None if self.diagnostics.has_error_in(node) => {}
                None => self.report(Problem::new(node.at, "this phase has no `name`")),
                Some(name) if name == "next" => {
                    self.report(Problem::new(at, "`next` is a reserved name").hint("`ensemble phase next` uses it"))
                }
                Some(name) if self.team.phases.contains_key(name) => {
                    self.report(Problem::new(at, format!("two phases are named `{name}`")))
                }
                Some(name) if self.check_name("phase", name, at) => {
                    self.team.phases.insert(name.clone(), phase);
                }
                Some(_) => {}
            }
        }
    }

    fn phase(&mut self, keys: &raw::Phase, node: &Node, roster: &Roster, names: &[&str]) -> Phase {
        let listed = keys.agents.as_ref().map(|agents| agents.items()).unwrap_or_default();
        let agents: IndexSet<AgentName> =
            listed.iter().flat_map(|name| self.members(roster, name, node.get_or_self("agents"))).collect();
        let agents = Vec::from_iter(agents);
        if agents.is_empty() && !self.diagnostics.has_errors() {
            self.report(
                Problem::new(node.get_or_self("agents").at, "this phase has no agents")
                    .hint("name at least one that is not turned off"),
            );
        }
        if let Some(prompt) = &keys.prompt {
            // The prompt is only checked here, and filled when its phase begins.
            let at = node.get_or_self("prompt").at;
            self.expand_untracked(prompt, at);
            for (span, name) in template::placeholders(prompt) {
                let is_optional = template::follows_dollar(prompt, &span);
                let at = self.diagnostics.narrow(at, &prompt[span]);
                if !is_optional && let Some(phase) = name.strip_prefix("results.") {
                    self.check_phase(phase, at, names);
                }
                self.store_references(name, &agents, at, is_optional);
            }
        }
        if let Some(phase) = &keys.on_fail {
            self.check_phase(phase, node.get_or_self("on_fail").at, names);
        }
        let on_fail = self.raw.phases.iter().flatten().find(|other| other.name.is_some() && other.name == keys.on_fail);
        let has_kind =
            |name: &String| self.team.named(name).iter().any(|name| self.team.agents[name].spec.kind.is_some());
        if on_fail.is_some_and(|on_fail| {
            on_fail.prompt.is_none() && on_fail.agents.iter().flat_map(|agents| agents.items()).any(has_kind)
        }) {
            let problem = Problem::new(
                node.get_or_self("on_fail").at,
                "that phase has no `prompt`, so its agents are told nothing in a later round",
            );
            self.report(problem.hint("give it a prompt that uses {{ results }}").into_warning());
        }
        let check_in = keys
            .check_in
            .as_ref()
            .map(|name| self.members(roster, name, node.get_or_self("check_in")))
            .unwrap_or_default();
        if check_in.len() > 1 {
            self.report(
                Problem::new(node.get_or_self("check_in").at, "`check_in` names several agents")
                    .help(format!("name one, such as {}", check_in[0])),
            );
        }
        if let Some(host) = check_in.first().and_then(|name| self.team.location_of(name)) {
            let problem = Problem::new(
                node.get_or_self("check_in").at,
                format!("a check runs on this machine, and that agent on {host}"),
            );
            self.report(problem.hint("leave `check_in` out, and put ssh in the check's command"));
        }
        Phase {
            agents,
            prompt: keys
                .prompt
                .as_ref()
                .map(|prompt| prompt.replace("\r\n", "\n").trim_end().to_owned())
                .filter(|prompt| !prompt.is_empty()),
            check: keys.check.as_ref().and_then(|check| self.expand_command(check, node.get_or_self("check").at)),
            check_in: check_in.into_iter().next(),
            timeout: keys.timeout.as_ref().and_then(|timeout| self.duration(timeout, node.get_or_self("timeout").at)),
            on_fail: keys.on_fail.clone(),
            max_rounds: keys.max_rounds.unwrap_or(USUAL_ROUNDS),
            on_exhausted: keys.on_exhausted.unwrap_or(Exhausted::Stop),
        }
    }

    fn check_phase(&mut self, name: &str, at: Span, names: &[&str]) {
        if !names.contains(&name) {
            self.report(Problem::unknown(at, "phase", name).help(suggestion(name, names.iter().copied())));
        }
    }

    pub fn sweep(&mut self) {
        let Some(raw::Sweep { titles: Some(titles) }) = &self.raw.sweep else { return };
        let node = self.tree.get_or_self("sweep").get_or_self("titles");
        for title in titles.items() {
            if let Err(cause) = title_glob(title) {
                self.report(Problem::new(node.item_or_self(title).at, cause));
            }
        }
        self.team.sweep = titles.items().to_vec();
    }
}
