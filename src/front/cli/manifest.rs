//! The fronts for the commands about the manifest itself.

use serde_json::json;

use super::console::{Console, eprint, print, print_json};
use super::{apply, args};
use crate::base::error::{Exit, Result};
use crate::base::text::count;
use crate::manifest::find;
use crate::ops::review;
use crate::report::JSON_FORMAT;

pub fn validate(manifest: &args::Manifest, overrides: &args::Overrides, console: &mut Console) -> Result<Exit> {
    let (file, overrides) = apply::from_flags(manifest, overrides)?;
    let path = find::manifest(file.as_deref())?;
    let result = review::validate(&path, &overrides);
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
