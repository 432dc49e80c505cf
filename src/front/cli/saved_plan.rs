//! A plan in a file: the JSON plan, and what is needed to make it again and see that it is the same.
//!
//! It holds no variable's value, nor a hash of one.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Context, Error, Result};
use crate::base::os_text::StoredPath;
use crate::base::text::list;
use crate::model::launch::LaunchFlags;
use crate::model::team::Overrides;
use crate::model::team::layout::Size;
use crate::ops::apply::{ApprovedPlan, Options, Proposal};
use crate::report::{self, JSON_FORMAT};

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedPlan {
    team: String,
    actions: Vec<Value>,
    windows: Vec<Value>,
    #[serde(default)]
    worktrees: Vec<Value>,
    saved: Request,
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    manifest: StoredPath,
    overrides: Overrides,
    flags: LaunchFlags,
    size: Size,
    /// A hash of the manifest, and of each file that it names and that holds no secrets.
    sources: BTreeMap<String, String>,
}

fn sources(proposal: &Proposal) -> BTreeMap<String, String> {
    let name = |path: &Path| path.strip_prefix(proposal.team.folder()).unwrap_or(path).display().to_string();
    proposal.sources.iter().map(|(path, hash)| (name(path), hash.clone())).collect()
}

pub fn save(proposal: &Proposal, options: &Options, file: &Path) -> Result<()> {
    let is_plan = || SavedPlan::read(file).is_ok();
    if file.metadata().is_ok_and(|old| old.is_file() && old.len() > 0) && !is_plan() {
        return Err(Error::usage(format!("{} exists, and is no saved plan", file.display()))
            .hint("choose another name for --out, or remove the file"));
    }
    let (manifest, overrides) = (proposal.team.manifest.clone(), proposal.overrides.clone());
    let mut document = serde_json::json!(report::plan::wire(proposal));
    document["saved"] = serde_json::json!(Request {
        manifest,
        overrides,
        flags: options.flags,
        size: proposal.size,
        sources: sources(proposal)
    });
    std::fs::write(file, format!("{document:#}\n")).context(|| format!("write {}", file.display()))
}

impl SavedPlan {
    pub fn read(file: &Path) -> Result<SavedPlan> {
        let refuse = |cause: String| {
            Error::usage(format!("{} {cause}", file.display())).hint("`ensemble plan --out FILE` saves one")
        };
        let bytes = std::fs::read(file).map_err(|error| refuse(format!("cannot be read: {error}")))?;
        let document: Value = serde_json::from_slice(&bytes).map_err(|_| refuse("is no saved plan".into()))?;
        match document["format"].as_u64() {
            Some(format) if format > JSON_FORMAT.into() => {
                Err(refuse(format!("has format {format}, from a newer ensemble than this one")))
            }
            _ => serde_json::from_value(document).map_err(|_| refuse("is no saved plan".into())),
        }
    }

    /// The options that the plan was made with. `manifest` names another checkout of the same file.
    pub fn options(self, manifest: Option<std::path::PathBuf>) -> Options {
        let Request { overrides, flags, size, .. } = self.saved.clone();
        let manifest = manifest.unwrap_or_else(|| self.saved.manifest.to_path_buf());
        Options {
            manifest,
            overrides,
            reset: true,
            flags,
            terminal: Some(size),
            approved: Some(Arc::new(self)),
            ..Options::default()
        }
    }
}

impl ApprovedPlan for SavedPlan {
    fn check(&self, proposal: &Proposal) -> Result<()> {
        let stale = |cause: String| {
            Err(Error::usage(format!("the saved plan is stale: {cause}"))
                .hint("nothing was changed; plan again, and review the new plan"))
        };
        let (then, now) = (&self.saved.sources, sources(proposal));
        let changed: BTreeSet<&String> =
            then.keys().chain(now.keys()).filter(|name| then.get(*name) != now.get(*name)).collect();
        if !changed.is_empty() {
            return stale(format!("the manifest has changed since ({})", list(changed)));
        } else if self.team != *proposal.team.name {
            return stale(format!("it is for team {}, and this is {}", self.team, proposal.team.name));
        }
        // The files to copy are not compared, since another checkout has its own.
        for branch in proposal.worktree_steps.iter().filter_map(|steps| steps.removed_branch.as_deref()) {
            if !self.worktrees.iter().any(|worktree| worktree["removes_branch"] == branch) {
                return stale(format!("the plan would now differ: it would also remove the branch {branch}"));
            }
        }
        let document = serde_json::json!(report::plan::wire(proposal));
        let items = |key: &str| document[key].as_array().cloned().unwrap_or_default();
        let actions = items("actions");
        let first_only_in = |one: &[Value], other: &[Value]| {
            let other: HashSet<&Value> = other.iter().collect();
            one.iter().find(|action| !other.contains(action)).map(describe)
        };
        // A task that a worker has taken since is no change of what was reviewed.
        let awaited: Vec<Value> = self.actions.iter().filter(|action| action["action"] != "assign").cloned().collect();
        match (first_only_in(&actions, &self.actions), first_only_in(&awaited, &actions)) {
            (Some(new), _) => {
                stale(format!("the running team has changed, and the plan would now differ: it would also {new}"))
            }
            (_, Some(old)) => {
                stale(format!("the running team has changed, and the plan would now differ: it would no longer {old}"))
            }
            _ if items("windows") != self.windows => stale("the plan would now differ in its windows".into()),
            _ => Ok(()),
        }
    }
}

fn describe(action: &Value) -> String {
    let text = |key: &str| action[key].as_str().unwrap_or_default();
    let subject = ["task", "agent", "window", "key"].map(text).into_iter().find(|name| !name.is_empty());
    format!("{} {} ({})", text("action"), subject.unwrap_or_default(), text("reason"))
}
