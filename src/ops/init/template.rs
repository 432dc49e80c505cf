//! The examples, and how one is fitted to a project so that it applies as it is.

use super::literal;
use super::outline::Outline;
use super::project::Project;
use crate::base::error::Result;
use crate::base::shell;
use crate::manifest::memory::Memory;
use crate::model::kind::{Kind, Program};
use crate::model::team::Team;
use crate::model::team::role::RoleKey;
use crate::model::team::spec::Spec;

/// The files in `examples/`, by name.
pub const TEMPLATES: [(&str, &str); 9] = [
    ("solo", include_str!("../../../examples/solo.toml")),
    ("pair", include_str!("../../../examples/pair.toml")),
    ("lead", include_str!("../../../examples/lead.toml")),
    ("review", include_str!("../../../examples/review.toml")),
    ("research", include_str!("../../../examples/research.toml")),
    ("debug", include_str!("../../../examples/debug.toml")),
    ("implement", include_str!("../../../examples/implement.toml")),
    ("cross-check", include_str!("../../../examples/cross-check.toml")),
    ("backlog", include_str!("../../../examples/backlog.toml")),
];
const SCRIPTED: &str = "scripted";
const SCRIPTED_KIND: &str = include_str!("scripted_kind.toml");
/// In an example, these stand for the project's own commands.
const SAMPLE_TEST: &str = "cargo test";
const SAMPLE_SETUP: &str = r#"# setup = "npm ci""#;
const CHECK_WITHOUT_TESTS: &str =
    r#"check = "git show --check" # put your tests here; this only refuses conflict markers and stray blanks"#;

pub struct Fitted {
    pub text: String,
    pub agents: Agents,
    pub worktrees: Worktrees,
    pub work: Work,
}

/// How the team gets its work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Briefs,
    Phases,
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agents {
    Installed,
    /// A script stands in, which needs no account.
    Scripted,
    /// No program is installed, and the example's kinds stay.
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Worktrees {
    /// The example has none, or they can be made.
    AsInExample,
    /// None can be made, so the agents share the folder.
    LeftOut,
    /// None can be made yet, and a queue can't do without.
    Needed,
}

pub fn fit(example: &str, project: &Project) -> Result<Fitted> {
    let team = Memory(&[("team.toml", example.as_bytes())]).resolve()?.team("");
    let work = match team.queue {
        Some(_) => Work::Queue,
        None if team.phases.is_empty() => Work::Briefs,
        None => Work::Phases,
    };
    let mut outline = Outline::parse(example);
    outline.entries.retain(|entry| !entry.text.starts_with("#:schema"));
    let agents = match project.kinds[..] {
        [] if work == Work::Queue => Agents::Scripted,
        // Nothing would check what real agents land, so the backlog stays a demonstration.
        _ if work == Work::Queue && project.test.is_none() => Agents::Scripted,
        [] => Agents::Missing,
        _ => Agents::Installed,
    };
    let uses_worktrees = team.agents.values().any(|agent| agent.spec.worktree.is_some());
    let worktrees = match project.worktree_obstacle {
        Some(_) if work == Work::Queue => Worktrees::Needed,
        Some(_) if uses_worktrees => Worktrees::LeftOut,
        _ => Worktrees::AsInExample,
    };
    fill_in_commands(&mut outline, project);
    choose_kinds(&mut outline, if agents == Agents::Scripted { &[SCRIPTED] } else { &project.kinds });
    if agents != Agents::Scripted {
        remove_unhonoured_keys(&mut outline, &team);
    }
    if worktrees == Worktrees::LeftOut {
        for entry in outline.entries.iter_mut().filter(|entry| entry.key() == Some("worktree")) {
            entry.comment_out("needs a git repository with a commit");
        }
    }
    let mut text = outline.to_string();
    if agents == Agents::Scripted {
        text += &format!("\n{SCRIPTED_KIND}");
    }
    Ok(Fitted { text, agents, worktrees, work })
}

fn fill_in_commands(outline: &mut Outline, project: &Project) {
    // A check and a setup run at the top of a worktree.
    let from_top = |command: &str| {
        let cd = format!("cd {} && ", shell::quote(std::path::Path::new(".").join(&project.test_folder)));
        let line = if project.test_folder.as_os_str().is_empty() { command.to_owned() } else { cd + command };
        toml::Value::from(literal(&line)).to_string()
    };
    let quoted_sample = format!("\"{SAMPLE_TEST}\"");
    for entry in &mut outline.entries {
        let text = &entry.text;
        entry.text = match (&project.test, entry.key()) {
            (Some(test), Some("check")) => text.replace(&quoted_sample, &from_top(&test.command)),
            (Some(test), _) => match test.setup {
                Some(setup) if text.starts_with(SAMPLE_SETUP) => {
                    text.replace(SAMPLE_SETUP, &format!("setup = {}", from_top(setup)))
                }
                _ => text.replace(SAMPLE_TEST, &test.command),
            },
            (None, Some("check")) if text.contains(SAMPLE_TEST) => CHECK_WITHOUT_TESTS.to_owned(),
            (None, Some("allow")) if text.contains(&format!("[{quoted_sample}]")) => format!("# {text}"),
            (None, _) => {
                text.replace(&format!("{quoted_sample}, "), "").replace(&format!("`{SAMPLE_TEST}`"), "the tests")
            }
        };
    }
}

/// Replaces each kind that is not installed by one that is, in turn. Those that honour roles come first.
fn choose_kinds(outline: &mut Outline, installed: &[&str]) {
    let with_roles: Vec<&str> = installed.iter().copied().filter(|kind| Program::named(kind).is_some()).collect();
    let substitutes = if with_roles.is_empty() { installed } else { &with_roles };
    let entries = outline.entries.iter_mut().filter(|entry| entry.key() == Some("kind"));
    for (entry, substitute) in entries.zip(substitutes.iter().cycle()) {
        if let Some(kind) = entry.string().filter(|kind| !installed.contains(&kind.as_str())) {
            entry.text = entry.text.replacen(&kind, substitute, 1);
        }
    }
}

/// `team` is the example as it was. A role's key goes if any one of its agents cannot honour it.
fn remove_unhonoured_keys(outline: &mut Outline, team: &Team) {
    for (name, agent) in &team.agents {
        let own = format!("agents.{}", agent.group.as_ref().unwrap_or(name));
        let role = outline.string(&own, "role").map(|role| format!("roles.{role}"));
        let tables: Vec<&String> = std::iter::once(&own).chain(&role).collect();
        let Some(kind_name) = tables.iter().find_map(|table| outline.string(table, "kind")) else { continue };
        for key in unhonoured_keys(&kind_name, &agent.spec) {
            let Some(at) = tables.iter().find_map(|table| outline.position(table, key)) else { continue };
            if key == RoleKey::Instructions.name() {
                move_into_prompts(outline, at);
            } else {
                outline.entries[at].comment_out(&format!("the kind {kind_name} cannot honour it"));
            }
        }
    }
}

fn unhonoured_keys(kind_name: &str, spec: &Spec) -> Vec<&'static str> {
    let kind = Kind::resolve(kind_name, None).unwrap_or_default();
    let permissions = spec.permissions.filter(|&level| kind.permission_args(level).is_some());
    let fitted = Spec { kind: Some(kind_name.to_owned()), permissions, ..spec.clone() };
    let role_keys =
        RoleKey::ALL.into_iter().filter(|&key| spec.role.has(key) && kind.cannot_honour(key, &fitted).is_some());
    role_keys.map(RoleKey::name).chain((permissions != spec.permissions).then_some("permissions")).collect()
}

/// Moves a role's instructions to the start of the prompt of each agent that has the role.
fn move_into_prompts(outline: &mut Outline, at: usize) {
    let instructions = outline.entries.remove(at);
    let role = instructions.table.strip_prefix("roles.");
    let members =
        outline.entries.iter().filter(|entry| entry.key() == Some("role") && entry.string().as_deref() == role);
    let tables: Vec<String> = members.map(|entry| entry.table.clone()).collect();
    for table in tables {
        outline.prepend_to_prompt(&table, &instructions.string().unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::init::project::KINDS;
    use crate::ops::init::test_command::TestCommand;
    use crate::testing::team;

    fn fitted(name: &str, project: &Project) -> Fitted {
        fit(TEMPLATES.iter().find(|(own, _)| *own == name).unwrap().1, project).unwrap()
    }

    fn with_kinds(kinds: &[&'static str]) -> Project {
        let test = TestCommand { command: "make test".into(), source: "Makefile", setup: None };
        Project { kinds: kinds.to_vec(), test: Some(test), ..Project::default() }
    }

    fn kinds_of(text: &str) -> Vec<String> {
        team(text).agents.values().filter_map(|agent| agent.spec.kind.clone()).collect()
    }

    #[test]
    fn every_template_is_valid_with_any_one_kind() {
        for (kind, (name, _)) in KINDS.into_iter().flat_map(|kind| TEMPLATES.map(|template| (kind, template))) {
            let text = fitted(name, &with_kinds(&[kind])).text;
            assert!(kinds_of(&text).iter().all(|own| own == kind), "{text}");
        }
    }

    #[test]
    fn a_missing_kind_is_replaced_by_one_that_honours_roles() {
        let text = fitted("cross-check", &with_kinds(&["codex", "gemini", "aider"])).text;
        assert_eq!(kinds_of(&text), ["codex", "codex", "gemini", "gemini"]);
    }

    #[test]
    fn instructions_go_into_the_prompt_of_a_kind_without_roles() {
        for (name, agent, start, end) in [
            ("pair", "lead", "You plan and review", "Send the worker a short plan."),
            ("cross-check", "third", "You analyse this project", "could not verify."),
        ] {
            let brief = team(&fitted(name, &with_kinds(&["aider"])).text).agents[agent].brief.clone().unwrap();
            assert!(brief.starts_with(start) && brief.ends_with(end), "{brief}");
        }
    }

    #[test]
    fn the_test_command_is_allowed_and_checked_from_the_top() {
        let test = TestCommand { command: "pnpm test".into(), source: "package.json", setup: Some("pnpm install") };
        let project = Project { test: Some(test), test_folder: "my \"web\"".into(), ..with_kinds(&["claude"]) };
        let text = fitted("lead", &project).text;
        let manifest: toml::Table = text.parse().unwrap();
        assert_eq!(manifest["merge"]["check"].as_str(), Some(r#"cd './my "web"' && pnpm test"#));
        assert_eq!(manifest["worktree"]["setup"].as_str(), Some(r#"cd './my "web"' && pnpm install"#));
        assert_eq!(team(&text).agents["worker-1"].spec.role.allow, ["pnpm test"]);
        assert!(!text.contains(SAMPLE_TEST), "{text}");
    }

    #[test]
    fn with_no_test_command_the_sample_is_in_no_key() {
        for (name, _) in TEMPLATES {
            let manifest: toml::Table =
                fitted(name, &Project { test: None, ..with_kinds(&["claude"]) }).text.parse().unwrap();
            assert!(!manifest.to_string().contains(SAMPLE_TEST), "{manifest}");
        }
    }

    #[test]
    fn a_backlog_is_scripted_with_no_program_or_no_tests_and_keeps_its_roles() {
        for project in [with_kinds(&[]), Project { test: None, ..with_kinds(&["claude"]) }] {
            let text = fitted("backlog", &project).text;
            assert_eq!(kinds_of(&text), [SCRIPTED; 3]);
            assert_eq!(team(&text).agents["critic"].spec.role.deny, ["git push"]);
        }
    }

    #[test]
    fn with_no_repository_only_a_backlog_keeps_its_worktrees() {
        let project = Project { worktree_obstacle: Some(String::new()), ..with_kinds(&["claude"]) };
        for (name, _) in TEMPLATES {
            let team = team(&fitted(name, &project).text);
            assert_eq!(team.agents.values().any(|agent| agent.spec.worktree.is_some()), name == "backlog", "{name}");
        }
    }
}
