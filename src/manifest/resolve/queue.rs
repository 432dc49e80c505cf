//! `[queue]`: its agents and its settings.

use std::time::Duration;

use indexmap::IndexSet;

use super::Resolver;
use super::references::reference;
use super::roster::Roster;
use crate::base::names::{AgentName, split_copy};
use crate::base::template;
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, OneOrMany, OrFalse};
use crate::manifest::tree::{Node, Span};
use crate::model::team::Restart;
use crate::model::team::queue::{DEFAULT_TARGET, Queue, TASK_BRANCHES};

const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const ITEM_KEYS: [&str; 3] = ["item.id", "item.title", "item.prompt"];

fn given(value: Option<&OneOrMany>) -> impl Iterator<Item = &String> {
    value.into_iter().flat_map(OneOrMany::items).filter(|item| !item.is_empty())
}

impl raw::Queue {
    fn reviewers(&self) -> impl Iterator<Item = &String> {
        given(self.reviewer.as_ref().and_then(OrFalse::value))
    }
}

impl Resolver<'_> {
    /// Whether `[queue]` names this agent or its group. It is known before the agents are resolved.
    pub fn is_named_in_queue(&self, agent: &str) -> bool {
        let group = split_copy(agent).map(|(group, _)| group).filter(|_| !self.copies.contains_key(agent));
        let mut names = self.raw.queue.iter().flat_map(|keys| given(keys.workers.as_ref()).chain(keys.reviewers()));
        names.any(|name| name == agent || Some(name.as_str()) == group)
    }

    pub fn queue(&mut self, roster: &Roster) {
        let node = self.tree.get_or_self("queue");
        let Some(keys) = &self.raw.queue else {
            if !self.tasks(&[], false).is_empty() && self.tree.get("queue").is_none() {
                let problem = Problem::new(self.tree.get_or_self("tasks").key_at, "there are tasks, and no [queue]");
                self.report(problem.hint("add [queue] with workers = \"NAME\", an agent that has worktree = true"));
            }
            return;
        };
        let workers = self.queue_members(given(keys.workers.as_ref()), roster, node.get_or_self("workers"));
        let reviewers = self.queue_members(keys.reviewers(), roster, node.get_or_self("reviewer"));
        if given(keys.workers.as_ref()).next().is_none() && !self.diagnostics.has_error_in(node) {
            self.report(
                Problem::new(node.key_at, "the queue has no `workers`").hint("name an agent or a counted group"),
            );
        }
        let from: Vec<String> = given(keys.from.as_ref().and_then(OrFalse::value)).cloned().collect();
        let command = self.optional_command(&keys.command, node.get_or_self("command").at);
        let timeout = self.period(&keys.timeout, node, "timeout");
        let mut queue = Queue {
            tasks: self.tasks(&from, command.is_some()).into(),
            every: self.period(&keys.every, node, "every").unwrap_or(DEFAULT_INTERVAL),
            into: self.optional_text(&keys.into, node, "into"),
            prompt: self.frame(keys, &workers, node.get_or_self("prompt").at),
            attempts: keys.attempts.unwrap_or(DEFAULT_ATTEMPTS),
            timeout: if keys.timeout.is_none() { Some(DEFAULT_TIMEOUT) } else { timeout },
            briefs: Default::default(),
            workers,
            reviewers,
            from,
            command,
        };
        self.check_members(&queue, roster, node);
        if let Some(into) = queue.into.as_deref().filter(|into| !is_branch_name(into)) {
            let cause = format!("`{}` is no name that git allows for a branch", one_line(into, 80));
            self.report(Problem::new(node.get_or_self("into").at, cause));
        }
        for name in queue.workers.iter().chain(&queue.reviewers) {
            let has_policy =
                self.layers_of(name).is_some_and(|layers| layers.get("restart", |keys| &keys.restart).is_some());
            if let Some(agent) = self.team.agents.get_mut(name) {
                queue.briefs.extend(agent.brief.take().map(|brief| (name.clone(), brief)));
                // A queue runs unattended, so its agents restart unless the manifest says otherwise.
                agent.conduct.restart = if has_policy { agent.conduct.restart } else { Restart::Always };
            }
        }
        self.team.queue = Some(queue);
    }

    fn queue_members<'n>(
        &mut self,
        names: impl Iterator<Item = &'n String>,
        roster: &Roster,
        node: &Node,
    ) -> Vec<AgentName> {
        let members: IndexSet<AgentName> = names.flat_map(|name| self.members(roster, name, node)).collect();
        members.into_iter().filter(|name| self.team.agents.contains_key(name)).collect()
    }

    fn check_members(&mut self, queue: &Queue, roster: &Roster, node: &Node) {
        for (key, names) in [("workers", &queue.workers), ("reviewer", &queue.reviewers)] {
            for name in names {
                let group = roster.group_of.get(name).map_or(&**name, String::as_str);
                if let Some((cause, hint)) = self.member_obstacle(queue, name, key == "workers") {
                    let at = node.get_or_self(key).item_or_self(group).at;
                    self.report(Problem::new(at, format!("`{group}` {cause}")).hint(hint));
                }
            }
        }
        let taken = [DEFAULT_TARGET, TASK_BRANCHES].into_iter().find(|taken| {
            let mut worktrees = self.team.agents.values().filter_map(|agent| agent.spec.worktree.as_ref());
            worktrees.any(|worktree| worktree.eq_ignore_ascii_case(taken))
        });
        if let Some(taken) = taken {
            let cause = format!("the queue's branches use the name `{taken}`, and so does a worktree");
            self.report(Problem::new(node.key_at, cause).hint("rename that agent or worktree"));
        }
        let is_local = |name: &AgentName| self.team.agents[name].spec.host.is_none();
        if !queue.workers.iter().any(is_local) {
            self.check_repository(self.team.folder().to_owned(), node.key_at);
        }
    }

    /// Why the agent cannot work for the queue, and what to do about that.
    fn member_obstacle(
        &self,
        queue: &Queue,
        name: &AgentName,
        is_worker: bool,
    ) -> Option<(&'static str, &'static str)> {
        let spec = &self.team.agents[name].spec;
        let mut others =
            self.team.with_kinds().filter(|other| *other != name).map(|other| &self.team.agents[other].spec);
        Some(match &spec.worktree {
            _ if spec.kind.is_none() => ("has no `kind`, so it cannot be given a task", "give it a `kind`"),
            _ if !is_worker && queue.workers.contains(name) => {
                ("is both a worker and a reviewer", "declare another agent to review")
            }
            _ if self.team.is_phased(name) => ("is in a phase and in the queue", "take it out of one of them"),
            None if is_worker => ("is a worker, and has no worktree", "give it worktree = true"),
            Some(_) if others.any(|other| other.worktree == spec.worktree) => {
                ("shares its worktree, which the queue resets for each task", "give it worktree = true")
            }
            _ => return None,
        })
    }

    /// The queue's `prompt`, which frames each task. It is only checked here, and filled when a task is sent.
    fn frame(&mut self, keys: &raw::Queue, workers: &[AgentName], at: Span) -> Option<String> {
        let frame = keys.prompt.as_ref()?.value()?.trim_end();
        self.expand_untracked(frame, at);
        for (span, name) in template::placeholders(frame) {
            let is_optional = template::follows_dollar(frame, &span);
            let at = self.diagnostics.narrow(at, &frame[span]);
            if name.starts_with("item.") && !ITEM_KEYS.contains(&name) && !is_optional {
                self.report(Problem::new(at, format!("unknown value `{name}`")).help(suggestion(name, ITEM_KEYS)));
            } else if reference(name, Some("")).is_some() {
                self.store_references(name, workers, at, is_optional);
            }
        }
        if !frame.is_empty() && !template::placeholders(frame).any(|(_, name)| name == "item.prompt") {
            let problem = Problem::new(at, "this frame lacks {{ item.prompt }}, so no worker sees a task's own text");
            self.report(problem.into_warning());
        }
        Some(frame.to_owned()).filter(|frame| !frame.is_empty())
    }
}

/// The rules of `git check-ref-format --branch`.
fn is_branch_name(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c))
        && !["..", "@{"].iter().any(|text| name.contains(text))
        && !name.starts_with('-')
        && !name.ends_with('.')
        && !["@", "HEAD"].contains(&name)
}
