//! The fronts for `init` and `skill`.

use std::path::Path;

use serde_json::json;

use super::console::{Console, print, print_json};
use crate::base::error::{Exit, Result};
use crate::base::names::TeamName;
use crate::base::shell::quote;
use crate::base::text::{count, list};
use crate::manifest::find;
use crate::ops::init::{self, Agents, Work, Worktrees, Written};
use crate::ops::{Listener, skill};
use crate::report::JSON_FORMAT;

pub fn from_template(file: Option<&Path>, template: &str, console: &mut Console) -> Result<Exit> {
    let (written, project, fitted) = init::from_template(file, template)?;
    let name = find::shown(&written.manifest);
    let mut warnings = project.warnings.clone();
    if fitted.agents == Agents::Missing {
        warnings
            .push(format!("no agent program was found on PATH; install one that {name} names, or change its kinds"));
    }
    match (fitted.worktrees, &project.worktree_obstacle) {
        (Worktrees::LeftOut, Some(cause)) => warnings.push(format!(
            "{cause}, so the agents share one folder; in a repository with a commit, set `worktree = true` to keep them apart"
        )),
        (Worktrees::Needed, Some(cause)) => {
            warnings.push(format!("{cause}; before the backlog can run, use `git init` if need be, and make a commit"));
        }
        _ => {}
    }
    warnings.iter().for_each(|warning| console.warn(warning));
    if console.json {
        print_json(&json!({
            "format": JSON_FORMAT,
            "manifest": name,
            "template": template,
            "kinds_found": project.kinds,
            "test_command": project.test.as_ref().map(|test| &test.command),
            "warnings": warnings,
        }));
        return Ok(Exit::Done);
    }
    let found = match fitted.agents {
        Agents::Installed => format!(" Found on PATH: {}.", list(&project.kinds)),
        Agents::Scripted if project.kinds.is_empty() => {
            " No agent program is on PATH, so a script stands in for one.".to_owned()
        }
        Agents::Scripted => format!(
            " With no tests to check the work, a script stands in for the agents. Found on PATH: {}.",
            list(&project.kinds)
        ),
        Agents::Missing => String::new(),
    };
    print(format!("Wrote {name}, from the template {template}.{found}"));
    print(match &project.test {
        Some(test) => {
            format!("The test command is `{}`, from {}.", test.command, project.test_folder.join(test.source).display())
        }
        None => "No test command was found. Name yours as `check` under [merge], and only work that passes it lands."
            .to_owned(),
    });
    let edit = if fitted.work == Work::Queue { "" } else { "set `task` in it or pass --task, " };
    print_ending(&written, edit, if fitted.work == Work::Briefs { "apply" } else { "run" });
    Ok(Exit::Done)
}

pub fn from_file(file: Option<&Path>, source: &Path, console: &mut Console) -> Result<Exit> {
    let (written, converted) = init::from_file(file, source)?;
    let name = find::shown(&written.manifest);
    if console.json {
        print_json(&json!({
            "format": JSON_FORMAT,
            "manifest": name,
            "template": null,
            "kinds_found": init::installed_kinds(),
            "from": source.to_string_lossy(),
            "tool": converted.tool.name(),
            "agents": converted.agents,
            "not_carried_over": converted.notes,
        }));
        return Ok(Exit::Done);
    }
    print(format!(
        "Wrote {name}, from the {} file {}: {} in {}.",
        converted.tool.name(),
        source.display(),
        count(converted.agents.len(), "pane"),
        count(converted.windows, "window")
    ));
    let recognised =
        list(converted.agents.iter().filter_map(|agent| Some(format!("{} ({})", agent.name, agent.kind?))));
    if !recognised.is_empty() {
        print(format!("Agent programs: {recognised}."));
    }
    if !converted.notes.is_empty() {
        print("Not carried over, or not as it was:");
        converted.notes.iter().for_each(|note| print(format!("  {note}")));
    }
    print_ending(&written, "", "apply");
    Ok(Exit::Done)
}

fn print_ending(written: &Written, edit: &str, command: &str) {
    if let Some(schema) = &written.schema {
        print(format!("Wrote {}, for completion in your editor.", find::shown(schema)));
    }
    let name = find::shown(&written.manifest);
    let argument = if name == "team.toml" { String::new() } else { format!(" {}", quote(&name)) };
    print(format!(
        "Next: {edit}see what would happen with `ensemble plan{argument}`, then `ensemble {command}{argument}`."
    ));
}

pub fn skill(team: Option<&TeamName>, console: &Console) -> Exit {
    if console.json {
        let (name, description) = (skill::field("name"), skill::field("description"));
        print_json(
            &json!({"format": JSON_FORMAT, "name": name, "description": description, "text": skill::text(team)}),
        );
    } else {
        print(skill::text(team).trim_end());
    }
    Exit::Done
}
