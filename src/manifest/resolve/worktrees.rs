//! `[worktree]`, `[merge]`, and an agent's `worktree`.

use std::path::{Component, Path, PathBuf};

use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw;
use crate::manifest::tree::{Node, Span};
use crate::model::team::spec::Spec;
use crate::model::team::{Merge, Worktrees};

impl Resolver<'_> {
    pub fn worktrees(&mut self) {
        let (Some(keys), node) = (&self.raw.worktree, self.tree.get_or_self("worktree")) else { return };
        let copy: Vec<String> = keys.copy.iter().flat_map(|copy| copy.items()).cloned().collect();
        for name in &copy {
            let is_inside =
                Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            if !is_inside || name.starts_with('~') || glob::Pattern::new(name).is_err() {
                self.report(Problem::new(
                    node.get_or_self("copy").item_or_self(name).at,
                    "`copy` takes paths or globs inside the repository, from its top",
                ));
            }
        }
        self.team.worktree = Worktrees {
            base: keys.base.as_ref().map(|base| self.expand(base, node.get_or_self("base").at, Scope::default())),
            copy,
            setup: keys.setup.as_ref().and_then(|setup| self.expand_command(setup, node.get_or_self("setup").at)),
        };
    }

    /// The name of the agent's worktree.
    pub fn worktree(&mut self, (key, node): (&raw::Worktree, &Node), spec: &Spec, scope: Scope<'_>) -> Option<String> {
        let name = match key {
            raw::Worktree::Own(_) => scope.agent?.0.to_owned(),
            raw::Worktree::Shared(name) => self.expand(name, node.at, scope),
        };
        if let Some(host) = &spec.host {
            if self.is_named_in_queue(scope.agent?.0) {
                return self.check_name("worktree", &name, node.at).then_some(name);
            }
            let cause = format!("only the queue's agents have a worktree on a host, and this agent runs on {host}");
            let hint = "give it worktree = false, and a checkout of its own there as `cwd`";
            self.report(Problem::new(node.at, cause).hint(hint));
            return None;
        }
        self.check_repository(self.locate(&spec.cwd), node.at);
        self.check_name("worktree", &name, node.at).then_some(name)
    }

    /// Reports a folder from which no worktree can be made.
    pub fn check_repository(&mut self, cwd: PathBuf, at: Span) {
        if self.inputs.scrutiny != Scrutiny::Review
            && self.inputs.computer.is_folder(&cwd)
            && self.checked_repositories.insert(cwd.clone())
            && let Some(obstacle) = self.inputs.computer.worktree_obstacle(&cwd, self.team.worktree.base())
        {
            let problem =
                Problem::new(at, obstacle).hint("`git init` and a first commit make a repository to start from");
            self.report(problem.warning_if(self.inputs.scrutiny.only_warns()));
        }
    }

    pub fn merge(&mut self) {
        let (Some(keys), node) = (&self.raw.merge, self.tree.get_or_self("merge")) else { return };
        let check = self.optional_command(&keys.check, node.get_or_self("check").at);
        let on_landed = self.optional_command(&keys.on_landed, node.get_or_self("on_landed").at);
        let (into, timeout) =
            (self.optional_text(&keys.into, node, "into"), self.period(&keys.timeout, node, "timeout"));
        self.team.merge = Merge { check, strategy: keys.strategy, timeout, into, on_landed };
    }
}
