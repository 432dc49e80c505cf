//! What an edit lets an agent do that it could not do before. A reviewer looks at these first.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::base::names::AgentName;
use crate::base::shell;
use crate::base::text::list;
use crate::model::secrets::variables::is_marked_secret;
use crate::model::team::change::paired;
use crate::model::team::role::{SKILL_FILE, Skill};
use crate::model::team::spec::{Permissions, Spec};
use crate::model::team::{Agent, Team};

/// The keys of a kind that only say how to read and stop its program.
const HARMLESS_KIND_KEYS: &str = "inherit lines ready busy blocked receipt input decoration login_error gone title_busy \
    title_blocked enter_delay enter_retry ready_delay trailer exit model probe probe_env effort instructions";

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
    for (name, agent) in new.agents.iter().filter(|(_, agent)| !agent.is_view()) {
        let before = old.and_then(|old| earlier(old, name, agent));
        let from = before.map_or(&*common, |before| &before.spec);
        let mut found = of_commands(from, &agent.spec);
        found.extend(of_tools((old, from), (new, &agent.spec)));
        found.extend(of_reach(from, &agent.spec));
        if agent.conduct.trust && before.is_none_or(|before| !before.conduct.trust) {
            found.push(("trust", "trusts its folder, whose settings and hooks then count".into()));
        }
        found.extend(of_program((old, from), (new, &agent.spec)));
        found.into_iter().for_each(|widening| all.entry(widening).or_default().push(name.clone()));
    }
    all.into_iter().map(|((key, text), agents)| Widening { agents, key, text }).collect()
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

fn of_tools((old_team, old): (Option<&Team>, &Spec), (new_team, new): (&Team, &Spec)) -> Found {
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
        let granted = |team: Option<&Team>, skill: Option<&Skill>| grants(team?, skill?);
        if granted(Some(new_team), to).is_some_and(|now| granted(old_team, from) != Some(now)) {
            found.push(("skills", format!("gets the skill {name}, whose front matter allows tools or has hooks")));
        }
    }
    found
}

/// The lines of the skill's front matter under `allowed-tools` and `hooks`, if it has any.
fn grants(team: &Team, skill: &Skill) -> Option<String> {
    let text = team.contents.get(skill.files.get(SKILL_FILE)?)?.text()?;
    let (mut lines, mut is_grant) = (String::new(), false);
    for line in text.lines().skip(1).take_while(|line| line.trim_end() != "---") {
        if !line.is_empty() && !line.starts_with([' ', '\t', '-', '#']) {
            is_grant =
                ["allowed-tools", "hooks"].iter().any(|key| line.trim_start_matches(['"', '\'']).starts_with(key));
        }
        lines.extend(is_grant.then_some(line));
    }
    Some(lines).filter(|lines| !lines.is_empty())
}

/// What it can read and where it works.
fn of_reach(old: &Spec, new: &Spec) -> Found {
    let mut found = Found::new();
    let files = new.env_file.iter().filter(|file| !old.env_file.contains(file));
    found.extend(files.map(|file| ("env_file", format!("gets the variables in {file}"))));
    let known = old.hidden_keys();
    for key in new.hidden_keys().into_keys().filter(|key| !known.contains_key(key)) {
        let from = if key.starts_with("mcp.") { "mcp" } else { "env" };
        let is_secret = is_marked_secret(key.rsplit('.').next().unwrap_or(&key), "");
        found.extend(is_secret.then(|| (from, format!("gets the secret {key}"))));
    }
    if old.worktree.is_some() && new.worktree.is_none() {
        found.push(("worktree", "works in the checkout itself, with no worktree".into()));
    }
    if old.host.is_some() && old.host != new.host {
        found.push(("host", format!("runs on {}", new.host.as_deref().unwrap_or("this machine"))));
    }
    let added: Vec<&String> = new.args.iter().filter(|word| !old.args.contains(word)).collect();
    if new.kind.is_some() && !added.is_empty() {
        found.push(("args", format!("gets arguments that may allow anything: {}", shell::join(&added))));
    }
    found
}

/// ensemble cannot tell what another program, or other flags of a kind, allow.
fn of_program((old_team, old): (Option<&Team>, &Spec), (new_team, new): (&Team, &Spec)) -> Found {
    let Some(name) = &new.kind else { return Found::new() };
    let mut found = Found::new();
    if let Some(command) = new.command.as_ref().filter(|_| old.command != new.command) {
        found.push(("command", format!("is started by a command that may allow anything: {command}")));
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
    use crate::testing::team;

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
            ("", "env.GH_TOKEN = '{{ env.T }}'", "gets the secret env.GH_TOKEN"),
            ("worktree = true", "", "works in the checkout itself, with no worktree"),
            ("", "args = ['--yolo']", "gets arguments that may allow anything: --yolo"),
            ("", "command = 'claude --yolo'", "is started by a command that may allow anything: claude --yolo"),
        ] {
            assert_eq!(widened(old, new), [text]);
            assert_eq!(widened(new, old), [""; 0], "{new} -> {old}");
        }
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
