//! `[hosts]`, and an agent's `host`.

use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::base::names::{HostName, Location};
use crate::base::text::suggestion;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, Scalar};
use crate::manifest::tree::{Node, Span};
use crate::model::team::host::{Host, Route};

impl Resolver<'_> {
    pub fn hosts(&mut self) {
        for (name, keys) in self.raw.hosts.iter().flatten() {
            let node = self.tree.get_or_self("hosts").get_or_self(name);
            self.check_name("host", name, node.key_at);
            let ensemble =
                keys.ensemble.as_ref().map(|path| self.expand(path, node.get_or_self("ensemble").at, Scope::default()));
            let attach = keys.attach.as_ref().map(|words| self.command_prefix(words, node.get_or_self("attach").at));
            let runs_in_folder = keys.exec.is_some() && self.inputs.scrutiny != Scrutiny::Review;
            let folder = if runs_in_folder { self.team.folder().to_str().map(str::to_owned) } else { None };
            if let Some(route) = self.route(keys, node)
                && let Some(name) = HostName::parse(name)
            {
                self.team.hosts.insert(name, Host { route, ensemble, attach, folder });
            }
        }
    }

    fn route(&mut self, keys: &raw::Host, node: &Node) -> Option<Route> {
        let problem = match (&keys.ssh, &keys.exec) {
            (Some(_), None) if keys.attach.is_some() => {
                Problem::new(node.get_or_self("attach").key_at, "`attach` goes with `exec`")
            }
            (Some(target), None) => {
                let target = self.expand(target, node.get_or_self("ssh").at, Scope::default());
                if !target.is_empty()
                    && !target.starts_with('-')
                    && !target.contains(|c: char| c.is_whitespace() || c.is_control())
                {
                    return Some(Route::Ssh(target));
                }
                Problem::new(
                    node.get_or_self("ssh").at,
                    "`ssh` is one destination, such as user@box or ssh://user@box:2222",
                )
                .hint("put options in your ssh configuration")
            }
            (None, Some(words)) => return Some(Route::Exec(self.command_prefix(words, node.get_or_self("exec").at))),
            _ if self.diagnostics.has_error_in(node) => return None,
            _ => Problem::new(node.key_at, "a host takes exactly one of `ssh` and `exec`"),
        };
        self.report(problem);
        None
    }

    fn command_prefix(&mut self, words: &[Scalar], at: Span) -> Vec<String> {
        if words.first().is_none_or(|first| first.0.trim().is_empty()) {
            self.report(Problem::new(at, "this command is empty"));
        }
        words.iter().map(|word| self.expand(&word.0, at, Scope::default())).collect()
    }

    /// The host that an agent's `host` names. An empty name is this machine.
    pub fn location(&mut self, name: &str, at: Span, scope: Scope<'_>) -> Location {
        let name = self.expand(name, at, scope);
        if name.is_empty() {
            return None;
        }
        if self.tree.get_or_self("hosts").get(&name).is_none() {
            let known = self.raw.hosts.iter().flatten().map(|(name, _)| name.as_str());
            let help = suggestion(&name, known).unwrap_or("declare it under [hosts], with `ssh` or `exec`".into());
            self.report(Problem::unknown(at, "host", &name).help(help));
        }
        HostName::parse(&name)
    }
}
