//! The fronts for the commands about the manifest itself.

use std::path::Path;

use serde_json::json;

use super::console::{Console, eprint, print, print_json};
use crate::base::error::{Exit, Result};
use crate::base::text::{count, list};
use crate::manifest::find;
use crate::model::team::Overrides;
use crate::ops::{Listener, init, review};
use crate::report::JSON_FORMAT;

pub fn validate(file: Option<&Path>, overrides: &Overrides, console: &mut Console) -> Result<Exit> {
    let path = find::manifest(file)?;
    let result = review::validate(&path, overrides);
    let detail = result.as_ref().map_or_else(|error| error.detail.as_deref(), |resolved| resolved.warnings.as_ref());
    if console.json {
        let unplaced = result
            .as_ref()
            .err()
            .map(|error| json!({"level": "error", "message": error.message, "help": error.hints.first()}));
        let problems = detail.map_or_else(|| unplaced.into_iter().collect(), |detail| detail.json.clone());
        print_json(&json!({"format": JSON_FORMAT, "valid": result.is_ok(), "problems": problems}));
    }
    let resolved = result?;
    if !console.json {
        resolved.warnings.iter().for_each(|warnings| eprint(warnings.text.trim_end().to_owned() + "\n"));
        let team = resolved.team("");
        print(format!(
            "{} is valid: team {}, with {}{}.",
            find::shown(&path),
            team.name,
            count(team.agents.len(), "agent"),
            team.queue.as_ref().map(|queue| format!(" and {}", count(queue.tasks.len(), "task"))).unwrap_or_default()
        ));
    }
    Ok(Exit::Done)
}

pub fn init(file: Option<&Path>, template: &str, console: &mut Console) -> Result<Exit> {
    let written = init::init(file, template)?;
    let name = find::shown(&written.manifest);
    if written.lacks_program {
        console
            .warn(&format!("no agent program was found on PATH; install one that {name} names, or change its kinds"));
    }
    if console.json {
        print_json(
            &json!({"format": JSON_FORMAT, "manifest": name, "template": template, "kinds_found": written.kinds_found}),
        );
        return Ok(Exit::Done);
    }
    let found = if written.kinds_found.is_empty() {
        String::new()
    } else {
        format!(" Found on PATH: {}.", list(&written.kinds_found))
    };
    print(format!("Wrote {name}, from the template {template}.{found}"));
    written
        .schema
        .iter()
        .for_each(|schema| print(format!("Wrote {}, for completion in your editor.", find::shown(schema))));
    let argument = if name == "team.toml" { String::new() } else { format!(" {}", crate::base::shell::quote(&name)) };
    let (edit, command) = if template == "backlog" { ("", "run") } else { ("set `task` in it, ", "apply") };
    print(format!(
        "Next: {edit}see what would happen with `ensemble plan{argument}`, then `ensemble {command}{argument}`."
    ));
    Ok(Exit::Done)
}
