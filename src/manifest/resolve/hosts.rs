//! `[hosts]`, and an agent's `host`.

use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::base::names::{HostName, Location};
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, Scalar};
use crate::manifest::tree::{Node, Place};
use crate::model::team::host::{Host, Route};

impl Resolver<'_> {
    pub fn hosts(&mut self) {
        for (name, keys) in self.raw.hosts.iter().flatten() {
            let node = self.tree.near("hosts").near(name);
            self.check_name("host", name, node.key_at);
            let ensemble =
                keys.ensemble.as_ref().map(|path| self.expand(path, node.near("ensemble").at, Scope::default()));
            let attach = keys.attach.as_ref().map(|words| self.prefix(words, node.near("attach").at));
            let folder = self
                .team
                .folder()
                .to_str()
                .filter(|_| keys.exec.is_some() && self.inputs.scrutiny != Scrutiny::Review)
                .map(str::to_owned);
            let host = self.route(keys, node).map(|route| Host { route, ensemble, attach, folder });
            self.team.hosts.extend(HostName::parse(name).zip(host));
        }
    }

    fn route(&mut self, keys: &raw::Host, node: &Node) -> Option<Route> {
        let problem = match (&keys.ssh, &keys.exec) {
            (Some(_), None) if keys.attach.is_some() => {
                Problem::new(node.near("attach").key_at, "`attach` goes with `exec`")
            }
            (Some(target), None) => {
                let target = self.expand(target, node.near("ssh").at, Scope::default());
                if !target.is_empty()
                    && !target.starts_with('-')
                    && !target.contains(|c: char| c.is_whitespace() || c.is_control())
                {
                    return Some(Route::Ssh(target));
                }
                Problem::new(node.near("ssh").at, "`ssh` is one destination, such as user@box or ssh://user@box:2222")
                    .hint("put options in your ssh configuration")
            }
            (None, Some(words)) => return Some(Route::Exec(self.prefix(words, node.near("exec").at))),
            _ if self.diagnostics.has_error_in(node) => return None,
            _ => Problem::new(node.key_at, "a host takes exactly one of `ssh` and `exec`"),
        };
        self.problem(problem);
        None
    }

    fn prefix(&mut self, words: &[Scalar], at: Place) -> Vec<String> {
        if words.first().is_none_or(|first| first.0.trim().is_empty()) {
            self.problem(Problem::new(at, "this command is empty"));
        }
        words.iter().map(|word| self.expand(&word.0, at, Scope::default())).collect()
    }

    pub fn location(&mut self, name: &str, at: Place, scope: Scope<'_>) -> Location {
        let name = Some(self.expand(name, at, scope)).filter(|name| !name.is_empty())?;
        if self.tree.near("hosts").get(&name).is_none() {
            let known = self.raw.hosts.iter().flatten().map(|(name, _)| name.as_str());
            let help = suggestion(&name, known).unwrap_or("declare it under [hosts], with `ssh` or `exec`".into());
            self.problem(Problem::new(at, format!("unknown host `{}`", one_line(&name, 80))).help(help));
        }
        HostName::parse(&name)
    }
}
