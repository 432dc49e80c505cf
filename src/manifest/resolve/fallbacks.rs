//! An agent's `fallback`.

use super::Resolver;
use super::layers::Layers;
use super::text::Scope;
use crate::base::names::AgentName;
use crate::base::text::suggestion;
use crate::manifest::diagnostic::Problem;
use crate::manifest::tree::Node;
use crate::model::team::fallback::Fallback;
use crate::model::team::spec::Spec;

const MAX_FALLBACKS: usize = 10;

impl<'a> Resolver<'a> {
    /// `own` is the agent's spec. A default skips a kind that shows neither a limit nor a refused login.
    pub fn fallbacks(&mut self, name: &AgentName, own: &Spec, layers: &Layers<'a>, scope: Scope<'_>) -> Vec<Fallback> {
        let Some((kind_name, kind)) = own.kind.as_ref().and_then(|name| Some((name, self.kind(name)?))) else {
            return Vec::new();
        };
        let shows_limits = kind.program.is_some();
        let can_fall_back = shows_limits || kind.login_error.is_some();
        for (key, is_honoured) in [("on_limit", shows_limits), ("fallback", can_fall_back)] {
            let Some(node) = layers.explicit(key).filter(|_| !is_honoured) else { continue };
            let problem = Problem::new(node.key_at, format!("kind `{kind_name}` cannot honour `{key}`"));
            self.report(problem.hint(
                "limits are recognised in claude, codex and gemini, and a refused login also by a kind's `login_error`",
            ));
        }
        let Some((roles, node)) = layers.get("fallback", |keys| &keys.fallback).filter(|_| can_fall_back) else {
            return Vec::new();
        };
        if roles.items().len() > MAX_FALLBACKS {
            self.report(Problem::new(node.key_at, format!("`fallback` is over the limit of {MAX_FALLBACKS} roles")));
            return Vec::new();
        }
        let mut all: Vec<Fallback> = Vec::new();
        for (index, role) in roles.items().iter().enumerate() {
            // A default may name the role that an agent has.
            if layers.role() != Some(role) && all.iter().all(|known| known.role != *role) {
                all.extend(self.fallback(name, own, layers, (role, node.item_at_or_self(index)), scope));
            }
        }
        all
    }

    fn fallback(
        &mut self,
        name: &AgentName,
        own: &Spec,
        layers: &Layers<'a>,
        (role, node): (&String, &Node),
        scope: Scope<'_>,
    ) -> Option<Fallback> {
        let Some(layers) = layers.under_role(self.raw, self.tree, role) else {
            let help = suggestion(role, self.raw.roles.iter().flatten().map(|(name, _)| name.as_str()));
            let problem = Problem::unknown(node.at, "role", role);
            self.report(problem.help(help.unwrap_or("`fallback` names roles; declare it under [roles]".into())));
            return None;
        };
        for (key, node) in ["cwd", "worktree", "host"].into_iter().filter_map(|key| Some((key, layers.explicit(key)?)))
        {
            let cause =
                format!("`{key}` does not count where `{role}` is a fallback, which works where its agent does");
            self.report(Problem::new(node.key_at, cause).into_warning());
        }
        let Some(kind) = self.agent_kind(role, &layers) else {
            if !self.diagnostics.has_errors() {
                let problem = Problem::new(node.at, format!("the fallback `{role}` is a plain process"));
                self.report(problem.hint("give that role a `kind`"));
            }
            return None;
        };
        let (spec, env) = self.launch(name, &layers, Some(&kind), Some(own), scope);
        if spec.account() == own.account() && spec.model == own.model {
            let cause = format!("the fallback `{role}` has its agent's account and model, so it never takes over");
            let problem =
                Problem::new(node.at, cause).hint("give it another `kind` or `model`, or another login under `env`");
            self.report(problem.into_warning());
        }
        let passed = self.passed_variables(&spec, &env.values);
        self.fallback_env.entry(name.clone()).or_default().insert(role.clone(), env.values);
        Some(Fallback { role: role.clone(), spec, passed })
    }
}
