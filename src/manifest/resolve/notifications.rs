//! `[notify]` and `[[webhooks]]`.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use super::Resolver;
use super::text::Scope;
use crate::base::template;
use crate::base::url::address;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw;
use crate::manifest::tree::{Node, Span, Value};
use crate::model::team::webhook::{Topic, Webhook};
use crate::model::team::{Notify, Occasion};

impl Resolver<'_> {
    pub fn notify(&mut self) {
        let (Some(notify), node) = (&self.raw.notify, self.tree.get_or_self("notify")) else { return };
        let command = match &notify.command {
            Some(command) => self.expand_command(command, node.get_or_self("command").at),
            None if self.diagnostics.has_error_in(node) => return,
            None => return self.report(Problem::new(node.key_at, "[notify] has no `command`")),
        };
        let usual = || vec![Occasion::Blocked, Occasion::Failed, Occasion::Done, Occasion::Stalled];
        self.team.notify =
            command.map(|command| Notify { command, events: notify.events.clone().unwrap_or_else(usual) });
    }

    pub fn webhooks(&mut self) {
        let (Some(hooks), Value::List(nodes)) = (&self.raw.webhooks, &self.tree.get_or_self("webhooks").value) else {
            return;
        };
        for (keys, node) in hooks.iter().zip(nodes) {
            let Some(hook) = self.webhook(keys, node) else { continue };
            if self.team.webhooks.iter().any(|other| other.url == hook.url) {
                let problem = Problem::new(node.get_or_self("url").at, "two webhooks have this `url`");
                self.report(problem.hint("list the `events` of both in one"));
            }
            let value = |name: &str| Some(self.inputs.environment.get(OsStr::new(name))?.to_str()?.to_owned());
            self.webhook_env.extend(hook.variables().filter_map(|name| Some((name.to_owned(), value(name)?))));
            self.team.webhooks.push(hook);
        }
    }

    fn webhook(&mut self, keys: &raw::Webhook, node: &Node) -> Option<Webhook> {
        let Some(url) = &keys.url else {
            if !self.diagnostics.has_error_in(node) {
                self.report(Problem::new(node.at, "this webhook has no `url`"));
            }
            return None;
        };
        let at = node.get_or_self("url").at;
        let (url, filled) = self.stored_and_filled(url, at);
        // The message does not quote the address, since it may have come from the environment.
        if template::placeholders(&filled).all(|(_, name)| !name.starts_with("env."))
            && !self.diagnostics.has_error_in(node)
            && address(&filled).is_none()
        {
            let problem = Problem::new(at, "this is no http or https address");
            self.report(problem.hint("write one like https://example.com/hook, with no spaces"));
        }
        let mut headers = BTreeMap::new();
        for (name, value) in keys.headers.iter().flatten() {
            let node = node.get_or_self("headers").get_or_self(name);
            let (stored, filled) = self.stored_and_filled(&value.0, node.at);
            if self.check_header_name(name, node.key_at) {
                self.check_header_value(&filled, node.at);
            }
            headers.insert(name.clone(), stored);
        }
        Some(Webhook {
            url,
            events: keys.events.clone().unwrap_or(Topic::USUAL.to_vec()),
            headers,
            env: Default::default(),
            format: keys.format,
        })
    }

    /// The text as it may be stored, with `{{ env.NAME }}` left in, and as it would be sent.
    fn stored_and_filled(&mut self, text: &str, at: Span) -> (String, String) {
        let scope = Scope { env: true, ..Scope::default() };
        let filled = self.expand(text, at, scope);
        // A post needs every variable, also one that is written as `${{ env.NAME }}`.
        for (span, name) in template::placeholders(text) {
            if name.starts_with("env.") && template::follows_dollar(text, &span) {
                self.expand(&text[span], at, scope);
            }
        }
        let value = |name: &str| {
            if name == "team" { Some(self.team.name.to_string()) } else { self.team.values.get(name).cloned() }
        };
        (template::fill(text, value), filled)
    }
}
