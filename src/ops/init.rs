//! `init`: a manifest to start from.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::agents::program::is_installed;
use crate::base::error::{Context, Error, Result};
use crate::manifest::{self, find};
use crate::model::kind::Kind;
use crate::model::team::spec::Permissions;

/// The files in `examples/`, by name.
pub const TEMPLATES: [(&str, &str); 8] = [
    ("solo", include_str!("../../examples/solo.toml")),
    ("pair", include_str!("../../examples/pair.toml")),
    ("review", include_str!("../../examples/review.toml")),
    ("research", include_str!("../../examples/research.toml")),
    ("debug", include_str!("../../examples/debug.toml")),
    ("implement", include_str!("../../examples/implement.toml")),
    ("cross-check", include_str!("../../examples/cross-check.toml")),
    ("backlog", include_str!("../../examples/backlog.toml")),
];
const SCHEMA_FILE: &str = "team.schema.json";
/// Best known first.
const KINDS: [&str; 11] =
    ["claude", "codex", "gemini", "opencode", "aider", "cline", "hermes", "copilot", "qwen", "pi", "agy"];

pub struct Written {
    pub manifest: PathBuf,
    /// The schema file. `None` if it already existed.
    pub schema: Option<PathBuf>,
    pub kinds_found: Vec<&'static str>,
    /// It names an agent program, and none is installed.
    pub lacks_program: bool,
}

pub fn init(file: Option<&Path>, template: &str) -> Result<Written> {
    let (_, text) = TEMPLATES
        .iter()
        .find(|(name, _)| *name == template)
        .ok_or_else(|| Error::usage(format!("there is no template `{template}`")))?;
    let folder = file.map_or(Some(Path::new(".")), |file| file.is_dir().then_some(file));
    let manifest = folder.map(|folder| folder.join("team.toml")).or(file.map(Path::to_owned)).unwrap_or_default();
    let manifest = find::absolute(&manifest)?;
    let taken = |file: &Path| {
        Error::usage(format!("{} exists already, and init never overwrites", find::shown(file)))
            .hint("give another name, as in `ensemble init review.toml`")
    };
    if let Some(existing) = folder.map(find::in_folder).transpose()?.flatten() {
        return Err(taken(&existing));
    } else if manifest.extension().is_none_or(|ending| ending != "toml") {
        return Err(Error::usage("init writes TOML, so the name must end in .toml"));
    }
    let kinds_found: Vec<&str> = KINDS.into_iter().filter(|name| is_installed(name)).collect();
    if !write_new(&manifest, &adapt(text, &kinds_found))? {
        return Err(taken(&manifest));
    }
    let schema = manifest.with_file_name(SCHEMA_FILE);
    let schema = write_new(&schema, &format!("{:#}\n", manifest::schema()))?.then_some(schema);
    let names_program = KINDS.iter().any(|name| text.contains(&format!("\nkind = \"{name}\"")));
    Ok(Written { manifest, schema, lacks_program: names_program && kinds_found.is_empty(), kinds_found })
}

/// False if the file exists.
fn write_new(path: &Path, text: &str) -> Result<bool> {
    match OpenOptions::new().write(true).create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        file => {
            let mut file = file.context(|| format!("create {}", path.display()))?;
            let written = file.write_all(text.as_bytes()).inspect_err(|_| _ = std::fs::remove_file(path));
            written.map(|()| true).context(|| format!("write {}", path.display()))
        }
    }
}

/// The template with each kind that is not installed replaced by one that is, in turn.
fn adapt(template: &str, found: &[&str]) -> String {
    let (mut substitutes, mut kind) = (found.iter().cycle(), None);
    let mut line = |line: &str| {
        if line.starts_with("#:schema") {
            format!("#:schema ./{SCHEMA_FILE}")
        } else if let Some((name, rest)) = line.strip_prefix("kind = \"").and_then(|rest| rest.split_once('"')) {
            let next = substitutes
                .next()
                .filter(|_| KINDS.contains(&name) && !found.contains(&name))
                .map_or(name, |next| next);
            kind = Kind::resolve(next, None);
            format!("kind = \"{next}\"{rest}")
        } else if line.starts_with("permissions = ")
            && kind.as_ref().is_some_and(|kind| kind.permission_args(Permissions::Edits).is_none())
        {
            format!("# {line}")
        } else {
            line.to_owned()
        }
    };
    template.lines().map(|text| line(text) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_template_is_valid_with_any_one_kind() {
        for (kind, (_, template)) in KINDS.into_iter().flat_map(|kind| TEMPLATES.map(|template| (kind, template))) {
            let team = crate::testing::team(&adapt(template, &[kind]));
            assert!(
                team.agents.values().all(|agent| agent
                    .spec
                    .kind
                    .as_ref()
                    .is_none_or(|own| own == kind || own == "scripted"))
            );
        }
    }
}
