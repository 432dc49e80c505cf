//! What an edit lets an agent do that it could not do before. A reviewer looks at these first.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::base::names::AgentName;
use crate::base::shell;
use crate::base::text::list;
use crate::model::secrets::variables::is_marked_secret;
use crate::model::team::change::paired;
use crate::model::team::fallback::Fallback;
use crate::model::team::spec::{Permissions, Spec};
use crate::model::team::{Agent, Team};

/// The keys of a kind that only say how to read and stop its program.
const HARMLESS_KIND_KEYS: &str = "inherit lines ready busy blocked receipt input decoration login_error gone title_busy \
    title_blocked enter_delay enter_retry ready_delay trailer exit probe probe_env";

#[derive(Clone, Debug, PartialEq)]
pub struct Widening {
    pub agents: Vec<AgentName>,
    /// The agent key that it comes from.
    pub key: &'static str,
    pub text: String,
}

/// A new agent is compared with one that has only the variables which every agent had.
pub fn widenings(old: Option<&Team>, new: &Team) -> Vec<Widening> {
    let mut all: IndexMap<(&'static str, String), Vec<AgentName>> = IndexMap::new();
    let common = LazyCell::new(|| old.map(variables_of_all).unwrap_or_default());
    let removed = LazyCell::new(|| {
        let agents = old.into_iter().flat_map(|old| &old.agents);
        let removed = agents.filter(|(name, agent)| earlier(new, name, agent).is_none());
        removed.map(|(_, agent)| &agent.spec).collect::<Vec<_>>()
    });
    for (name, agent) in new.agents.iter().filter(|(_, agent)| !agent.is_view()) {
        let before = old.and_then(|old| earlier(old, name, agent));
        let from = before.map_or(&*common, |before| &before.spec);
        let mut found = of_commands(from, &agent.spec);
        found.extend(of_tools(from, &agent.spec));
        found.extend(of_variables(from, before, agent));
        found.extend(of_reach(from, &agent.spec));
        if before.is_none() && agent.spec.kind.is_some() {
            // It may be one of those under another name.
            let lost = removed.iter().flat_map(|removed| of_commands(removed, &agent.spec));
            found.extend(lost.filter(|(key, _)| ["deny", "sandbox"].contains(key)).collect::<IndexSet<_>>());
        }
        if agent.conduct.trust && before.is_none_or(|before| !before.conduct.trust) {
            found.push(("trust", "trusts its folder, whose settings and hooks then count".into()));
        }
        found.extend(of_program((old, from), (new, &agent.spec)));
        for fallback in &agent.fallbacks {
            let earlier = before.and_then(|before| before.fallback(&fallback.role));
            let from = earlier.map_or(&agent.spec, |earlier| &earlier.spec);
            let as_agent =
                |own: &Fallback| Agent { spec: own.spec.clone(), passed: own.passed.clone(), ..agent.clone() };
            let before = earlier.map_or_else(|| agent.clone(), as_agent);
            let parts = [
                of_commands(from, &fallback.spec),
                of_tools(from, &fallback.spec),
                of_variables(from, Some(&before), &as_agent(fallback)),
                of_program((earlier.and(old).or(Some(new)), from), (new, &fallback.spec)),
            ];
            found.extend(
                parts
                    .into_iter()
                    .flatten()
                    .map(|(key, text)| (key, format!("as its fallback {}, {text}", fallback.role))),
            );
        }
        for widening in found {
            all.entry(widening).or_default().push(name.clone());
        }
    }
    for name in old.into_iter().flat_map(|old| edited_without_copy(old, new)) {
        let text = "is not there now, so its edit is not judged, and `scale` can start it".to_owned();
        all.entry(("count", text)).or_default().push(name);
    }
    all.into_iter().map(|((key, text), agents)| Widening { agents, key, text }).collect()
}

/// The groups that stay turned off, and the tables of copies that are not there, whose keys are new or changed.
fn edited_without_copy<'a>(old: &'a Team, new: &'a Team) -> impl Iterator<Item = AgentName> {
    let groups = paired(&old.turned_off, &new.turned_off).filter(|(_, from, to)| from.zip(*to).is_some() && from != to);
    let copies = paired(&old.definitions, &new.definitions)
        .filter(|(_, from, to)| to.is_some_and(Option::is_some) && *from != Some(&None) && from != to)
        .filter_map(|(key, ..)| key.strip_prefix("agents."));
    groups.map(|(name, ..)| name.as_str()).chain(copies).filter_map(AgentName::parse)
}

fn variables_of_all(team: &Team) -> Spec {
    let mut specs = team.agents.values().filter(|agent| !agent.is_view()).map(|agent| &agent.spec);
    let (mut env, mut env_file) =
        specs.next().map(|first| (first.env.clone(), first.env_file.clone())).unwrap_or_default();
    for spec in specs {
        env.retain(|key, _| spec.env.contains_key(key));
        env_file.retain(|file| spec.env_file.contains(file));
    }
    Spec { env, env_file, ..Spec::default() }
}

/// The agent as it was. For one more copy that is the first copy, since having more of the same widens nothing.
fn earlier<'a>(old: &'a Team, name: &AgentName, agent: &Agent) -> Option<&'a Agent> {
    let group = agent.group.as_ref().unwrap_or(name);
    let is_copy = |(own, other): &(&AgentName, &Agent)| other.group.as_ref().unwrap_or(own) == group;
    old.agents.get(name).or_else(|| Some(old.agents.iter().find(is_copy)?.1))
}

type Found = Vec<(&'static str, String)>;

/// Whether one of `rules` is this command, or its first words.
fn covers(rules: &[String], command: &str) -> bool {
    rules.iter().any(|rule| command.strip_prefix(rule).is_some_and(|rest| rest.is_empty() || rest.starts_with(' ')))
}

fn of_commands(old: &Spec, new: &Spec) -> Found {
    let mut found = Found::new();
    let level = match (old.permissions, new.permissions) {
        (from, to) if from == to => None,
        (_, Some(Permissions::All)) => Some("may do anything without asking"),
        (None | Some(Permissions::Ask), Some(Permissions::Edits)) => Some("may edit files without asking"),
        (Some(Permissions::Ask | Permissions::Edits), None) => {
            Some("has the program's own permissions, which may be wider")
        }
        _ => None,
    };
    found.extend(level.map(|text| ("permissions", text.to_owned())));
    let (old, new) = (&old.role, &new.role);
    let allowed = new.allow.iter().filter(|command| !covers(&old.allow, command) && !covers(&new.deny, command));
    found.extend(allowed.map(|command| ("allow", format!("may run `{command}` without asking"))));
    let freed = old.deny.iter().filter(|command| !covers(&new.deny, command));
    found.extend(freed.map(|command| ("deny", format!("is no longer denied `{command}`"))));
    found.extend((old.sandbox && !new.sandbox).then(|| ("sandbox", "leaves its sandbox".into())));
    found
}

fn of_tools(old: &Spec, new: &Spec) -> Found {
    let mut found = Found::new();
    for (name, from, to) in paired(&old.role.mcp, &new.role.mcp) {
        match (from, to) {
            (None, Some(to)) => found.push(("mcp", format!("gets the MCP server {name}: {to}"))),
            (Some(from), Some(to)) if from.to_string() != to.to_string() => {
                found.push(("mcp", format!("gets another MCP server as {name}: {to}")));
            }
            _ => {}
        }
    }
    for (name, from, to) in paired(&old.role.skills, &new.role.skills) {
        let [from, to] = [from, to].map(|skill| skill?.grants.as_ref());
        if to.is_some() && from != to {
            found.push(("skills", format!("gets the skill {name}, whose front matter allows tools or has hooks")));
        }
    }
    found
}

fn of_variables(old: &Spec, before: Option<&Agent>, agent: &Agent) -> Found {
    let mut found = Found::new();
    let files = agent.spec.env_file.iter().filter(|file| !old.env_file.contains(file));
    found.extend(files.map(|file| ("env_file", format!("gets the variables in {file}"))));
    let known = old.hidden_keys();
    for (key, _) in agent.spec.hidden_keys().into_iter().filter(|(key, hash)| known.get(key) != Some(hash)) {
        let from = if key.starts_with("mcp.") { "mcp" } else { "env" };
        let is_new = |pair: &&(String, String)| before.is_none_or(|before| !before.passed.contains(pair));
        let names: Vec<&String> =
            agent.passed.iter().filter(|pair| pair.0 == key).filter(is_new).map(|pair| &pair.1).collect();
        if !names.is_empty() {
            found.push((from, format!("gets the value of {} as {key}", list(names))));
        } else if !known.contains_key(&key) && is_marked_secret(key.rsplit('.').next().unwrap_or(&key), "") {
            found.push((from, format!("gets the secret {key}")));
        }
    }
    found
}

/// Where it works.
fn of_reach(old: &Spec, new: &Spec) -> Found {
    let mut found = Found::new();
    if old.role.sandbox && new.role.sandbox && old.cwd != new.cwd {
        found.push((
            "cwd",
            format!("has its sandbox in another folder: {}", if new.cwd.is_empty() { "." } else { &new.cwd }),
        ));
    }
    if old.worktree.is_some() && new.worktree.is_none() {
        found.push(("worktree", "works in the checkout itself, with no worktree".into()));
    }
    if old.host.is_some() && old.host != new.host {
        found.push(("host", format!("runs on {}", new.host.as_deref().unwrap_or("this machine"))));
    }
    found
}

/// ensemble cannot tell what another program, or other flags of a kind, allow.
fn of_program((old_team, old): (Option<&Team>, &Spec), (new_team, new): (&Team, &Spec)) -> Found {
    let Some(name) = &new.kind else { return Found::new() };
    let mut found = Found::new();
    let added: Vec<&String> = new.args.iter().filter(|word| !old.args.contains(word)).collect();
    if !added.is_empty() {
        found.push(("args", format!("gets arguments that may allow anything: {}", shell::join(&added))));
    } else if old.args != new.args {
        found.push((
            "args",
            format!("no longer has these arguments, which may have limited it: {}", shell::join(&old.args)),
        ));
    }
    match (&old.command, &new.command) {
        (from, to) if from == to => {}
        (_, Some(to)) => found.push(("command", format!("is started by a command that may allow anything: {to}"))),
        (from, None) => found.extend(from.iter().map(|from| ("command", format!("is no longer started by {from}")))),
    }
    if let Some(from) = old.kind.as_ref().filter(|from| *from != name) {
        found.push(("kind", format!("is {name} in place of {from}, with that kind's flags and settings")));
    }
    let [from, to]: [BTreeMap<String, Value>; 2] = [old_team, Some(new_team)]
        .map(|team| json!(team.and_then(|team| team.kinds.get(name))))
        .map(|keys| serde_json::from_value(keys).unwrap_or_default());
    let is_harmless = |key: &str| key == "command" || HARMLESS_KIND_KEYS.split(' ').any(|own| own == key);
    let changed = paired(&from, &to).filter(|(key, from, to)| from != to && !is_harmless(key));
    let changed: Vec<String> = changed.map(|(key, ..)| format!("kinds.{name}.{key}")).collect();
    if !changed.is_empty() {
        found.push(("kind", format!("is started with other flags, which may allow anything: {}", list(changed))));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{team, team_of_files};

    fn widened(old: &str, new: &str) -> Vec<String> {
        let [old, new] =
            [old, new].map(|keys| team(&format!("mcp.db.command = ['db']\n[agents.a]\nkind = 'claude'\n{keys}")));
        widenings(Some(&old), &new).into_iter().map(|widening| widening.text).collect()
    }

    #[test]
    fn what_widens_is_called_out_and_its_reverse_is_not() {
        for (old, new, text) in [
            ("permissions = 'ask'", "permissions = 'edits'", "may edit files without asking"),
            ("permissions = 'edits'", "permissions = 'all'", "may do anything without asking"),
            ("permissions = 'ask'", "", "has the program's own permissions, which may be wider"),
            ("allow = ['git diff']", "allow = ['git']", "may run `git` without asking"),
            ("deny = ['git']", "deny = ['git push']", "is no longer denied `git`"),
            ("sandbox = true", "", "leaves its sandbox"),
            ("", "mcp = ['db']", "gets the MCP server db: [db]"),
            ("", "trust = true", "trusts its folder, whose settings and hooks then count"),
            ("", "env_file = '.env'", "gets the variables in .env"),
            ("", "env.GH_TOKEN = 'typed'", "gets the secret env.GH_TOKEN"),
            ("", "env.X = 'a {{ env.T }}'", "gets the value of T as env.X"),
            ("worktree = true", "", "works in the checkout itself, with no worktree"),
        ] {
            assert_eq!(widened(old, new), [text]);
            assert_eq!(widened(new, old), [""; 0], "{new} -> {old}");
        }
    }

    #[test]
    fn what_cannot_be_judged_is_called_out_either_way() {
        for (old, new, text) in [
            ("", "args = ['--yolo']", "gets arguments that may allow anything: --yolo"),
            (
                "args = ['-a', '-b']",
                "args = ['-b', '-a']",
                "no longer has these arguments, which may have limited it: -a -b",
            ),
            ("", "command = 'claude --yolo'", "is started by a command that may allow anything: claude --yolo"),
            ("env.X = '{{ env.READ }}'", "env.X = '{{ env.ADMIN }}'", "gets the value of ADMIN as env.X"),
            ("sandbox = true\ncwd = 'docs'", "sandbox = true\ncwd = '~'", "has its sandbox in another folder: ~"),
            (
                "count = 0",
                "count = 0\nallow = 'ls'",
                "is not there now, so its edit is not judged, and `scale` can start it",
            ),
        ] {
            assert_eq!(widened(old, new), [text]);
            assert_eq!(widened(new, old).len(), 1, "{new} -> {old}");
        }
    }

    #[test]
    fn another_name_kind_or_spelling_hides_nothing() {
        let texts =
            |old: &Team, new: &Team| widenings(Some(old), new).into_iter().map(|it| it.text).collect::<Vec<_>>();
        let old = team("[agents.a]\nkind = 'claude'\nsandbox = true");
        assert_eq!(texts(&old, &team("[agents.b]\nkind = 'claude'")), ["leaves its sandbox"]);
        let other = team("[agents.a]\nkind = 'codex'\nsandbox = true");
        assert_eq!(texts(&old, &other), ["is codex in place of claude, with that kind's flags and settings"]);
        let files: [(&str, &[u8]); 2] = [
            ("team.toml", b"[agents.a]\nkind = 'claude'\nsandbox = true\nskills = 's'"),
            ("s/SKILL.md", b"---\n{name: s, description: d, allowed-tools: Bash}\n---\nBody"),
        ];
        let with_skill = team_of_files(&files);
        assert_eq!(texts(&old, &with_skill), ["gets the skill s, whose front matter allows tools or has hooks"]);
    }

    #[test]
    fn a_kinds_flags_are_called_out_and_its_regexes_are_not() {
        let flags = widened("", "[kinds.claude]\npermissions.ask = ['--yolo']\nbusy = 'x'");
        assert_eq!(flags, ["is started with other flags, which may allow anything: kinds.claude.permissions"]);
    }

    #[test]
    fn a_new_agent_is_called_out_for_all_but_the_variables_that_every_agent_has() {
        let (defaults, b) = ("[defaults]\nenv_file = '.env'", "[agents.b]\nkind = 'codex'\nallow = 'ls'");
        assert_eq!(widened(defaults, &format!("{defaults}\n{b}")), ["may run `ls` without asking"]);
    }

    #[test]
    fn other_edits_and_more_copies_are_not_called_out() {
        let edited =
            "allow = ['git', 'rm -rf']\ndeny = 'rm'\ninstructions = 'x'\nmodel = 'opus'\nenv.LOG = 1\ncount = 3";
        assert_eq!(widened("allow = ['git']", edited), [""; 0]);
    }
}
