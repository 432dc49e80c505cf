//! Where manifests are, and how their paths are shown.

use std::path::{Component, Path, PathBuf};

use crate::base::error::{Context, Error, Result};
use crate::base::names::TeamName;

const NAMES: [&str; 3] = ["team.toml", "team.yaml", "team.yml"];
pub const INIT_HINT: &str = "`ensemble init` writes one to start from";

/// The manifest that the user named (a file, or a folder that holds one), else the one here or above.
pub fn manifest(given: Option<&Path>) -> Result<PathBuf> {
    let found = match given {
        Some(folder) if folder.is_dir() => in_folder(folder)?,
        Some(file) => return absolute(file),
        None => nearby()?,
    };
    let place = given.map_or("here or in a folder above".to_owned(), |folder| format!("in {}", folder.display()));
    found.ok_or_else(|| Error::usage(format!("there is no team.toml, team.yaml or team.yml {place}")).hint(INIT_HINT))
}

/// The manifest in the current folder, or in the nearest folder above that has one.
pub fn nearby() -> Result<Option<PathBuf>> {
    let Ok(here) = std::env::current_dir() else { return Ok(None) };
    here.ancestors().find_map(|folder| in_folder(folder).transpose()).transpose()
}

pub fn in_folder(folder: &Path) -> Result<Option<PathBuf>> {
    let mut found = NAMES.into_iter().filter(|name| folder.join(name).is_file());
    match (found.next(), found.next()) {
        (Some(first), Some(second)) => {
            Err(Error::usage(format!("{} holds both {first} and {second}", folder.display()))
                .hint("name the one that you mean, or remove the other"))
        }
        (first, _) => first.map(|name| absolute(&folder.join(name))).transpose(),
    }
}

/// The file itself need not exist, and stays as named if it is a link: paths start from where the link is.
pub fn absolute(file: &Path) -> Result<PathBuf> {
    let file = std::path::absolute(file).context(|| format!("find {}", file.display()))?;
    Ok(match (file.parent().and_then(|folder| folder.canonicalize().ok()), file.file_name()) {
        (Some(folder), Some(name)) => folder.join(name),
        _ => file,
    })
}

/// The files that may be merged over a manifest. The first that exists is.
pub fn local_files(manifest: &Path) -> [PathBuf; 3] {
    ["local.toml", "local.yaml", "local.yml"].map(|ending| manifest.with_extension(ending))
}

/// FOLDER for `team.*`, else FOLDER-STEM.
pub fn default_name(manifest: &Path) -> TeamName {
    let folder = manifest.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    match manifest.file_stem().unwrap_or_default().to_string_lossy() {
        stem if stem == "team" => TeamName::made_valid(&folder),
        stem => TeamName::made_valid(&format!("{folder}-{stem}")),
    }
}

/// The path with each `.` and each `NAME/..` taken out. Links are not looked at.
pub fn normalize(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(name))) if *name != "~" => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.into_iter().collect()
}

/// Relative to the current folder, if it is in it.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}
