//! Parses a manifest's files, and puts those that it includes and the user's own settings beneath it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::diagnostic::{Diagnostics, Problem};
use super::find::normalize;
use super::source::{self, Files, ReadError};
use super::tree::{Node, Value};
use super::{MAX_MANIFEST, toml_tree, yaml_tree};
use crate::base::error::{Error, Result};
use crate::base::text::{list, one_line, suggestion};
use crate::model::team::spec::locate;

const MAX_INCLUDED: usize = 100;
const INCLUDED_KEYS: [&str; 5] = ["roles", "kinds", "mcp", "vars", "include"];
const PERSONAL_KEYS: [&str; 2] = ["notify", "prices"];

/// The folder of each included file and of the user's settings, by the file's number in `Diagnostics`. A relative
/// one starts from the manifest's folder.
pub type Folders = HashMap<u32, PathBuf>;

pub struct Loader<'a> {
    files: &'a dyn Files,
    manifest: &'a Path,
    pub diagnostics: Diagnostics,
    pub folders: Folders,
    /// The manifest, and each file on the way from it to the one being included.
    chain: Vec<PathBuf>,
    included: HashSet<PathBuf>,
    /// Bytes that included files may still have.
    bytes_left: usize,
}

impl<'a> Loader<'a> {
    pub fn new(files: &'a dyn Files, manifest: &'a Path) -> Self {
        Loader {
            files,
            manifest,
            diagnostics: Diagnostics::default(),
            folders: Folders::new(),
            chain: vec![normalize(manifest)],
            included: HashSet::new(),
            bytes_left: MAX_MANIFEST,
        }
    }

    /// `None` if there is no such file.
    pub fn parse(&mut self, path: &Path) -> Result<Option<Node>> {
        let name = || self.files.display_name(path);
        match source::read_text(self.files, path, MAX_MANIFEST) {
            Ok(text) => self.parse_text(path, text).map(|(tree, _)| Some(tree)),
            Err(ReadError::Missing) => Ok(None),
            Err(ReadError::TooLarge) => {
                Err(Error::usage(format!("{} is over the limit of 4 MiB for a manifest", name()))
                    .hint("move long prompts into files, and name them with `prompt_file`"))
            }
            Err(error) => Err(Error::usage(format!("cannot read {}: {error}", name()))),
        }
    }

    /// The tree, and the file's number. After a syntax error the rest of a file cannot be trusted, so that ends the
    /// run.
    fn parse_text(&mut self, path: &Path, text: String) -> Result<(Node, u32)> {
        let file = self.diagnostics.add_source(path, self.files.display_name(path), text);
        let text = self.diagnostics.text(file);
        let is_yaml = path.extension().is_some_and(|e| e.eq_ignore_ascii_case("yaml") || e.eq_ignore_ascii_case("yml"));
        let (tree, problems) = if is_yaml { yaml_tree::parse(text, file) } else { toml_tree::parse(text, file) };
        for problem in problems {
            self.diagnostics.push(problem);
        }
        tree.map(|tree| (tree, file)).ok_or_else(|| self.diagnostics.to_error())
    }

    /// The manifest's tree over those of its included files, each over the ones before, and over the user's settings.
    pub fn merge_beneath(&mut self, tree: Node, personal: Option<&Path>) -> Result<Node> {
        let mut merged = Node { value: Value::Table(Box::default()), ..tree };
        // A home folder that cannot be entered has no settings.
        if let Some(path) = personal.filter(|path| path.exists())
            && let Some(settings) = self.parse(path)?
        {
            self.folders.insert(settings.at.file, path.parent().unwrap_or(path).to_owned());
            merged.merge(self.keep_only(settings, &PERSONAL_KEYS, "your own settings"));
        }
        self.add_included(&tree, Path::new(""), &mut merged)?;
        merged.merge(tree);
        Ok(merged)
    }

    /// A file that cannot be included ends the run, since all that it declares would be reported as unknown.
    fn add_included(&mut self, tree: &Node, folder: &Path, merged: &mut Node) -> Result<()> {
        let items = match tree.get("include") {
            Some(Node { value: Value::List(items), .. }) => items.as_slice(),
            item => item.map(std::slice::from_ref).unwrap_or_default(),
        };
        for item in items {
            let problem = match &item.value {
                Value::Text(name) if name.is_empty() => continue,
                Value::Text(name) | Value::Number { typed: name, .. } => {
                    match self.include(&rebase(folder, name), item, merged)? {
                        Some(problem) => problem,
                        None => continue,
                    }
                }
                Value::Null => continue,
                // The manifest's own is checked against the schema.
                _ if self.chain.len() == 1 => continue,
                _ => Problem::new(item.at, "`include` takes the path of a file, or a list of paths"),
            };
            self.diagnostics.push(problem);
            return Err(self.diagnostics.to_error());
        }
        Ok(())
    }

    /// `name` starts from the manifest's folder. Returns why the file cannot be included, if so.
    fn include(&mut self, name: &Path, item: &Node, merged: &mut Node) -> Result<Option<Problem>> {
        let (top, home) = (self.manifest.parent().unwrap_or(self.manifest), std::env::home_dir().unwrap_or_default());
        let path = locate(&name.to_string_lossy(), top, &home);
        let (id, shown) = (normalize(&path), self.files.display_name(&path));
        let refuse = |cause: String, hint: &str| Ok(Some(Problem::new(item.at, cause).hint(hint)));
        if let Some(first) = self.chain.iter().position(|other| *other == id) {
            let names: Vec<String> =
                self.chain[first..].iter().chain([&id]).map(|file| self.files.display_name(file)).collect();
            return refuse(format!("`include` forms a cycle: {}", names.join(" -> ")), "remove one `include`");
        } else if !self.included.insert(id.clone()) {
            return Ok(None);
        }
        let text = match source::read_text(self.files, &path, self.bytes_left) {
            Ok(text) if self.included.len() <= MAX_INCLUDED => text,
            Ok(_) | Err(ReadError::TooLarge) => {
                let cause = format!("with {shown}, the included files are over the limit of 100 files and 4 MiB");
                return refuse(cause, "move long texts into files, and name them with `instructions_file`");
            }
            Err(ReadError::Missing) => {
                let hint = "a path starts from the folder of the file that has it; a submodule must be checked out";
                return refuse(format!("the included file {shown} does not exist"), hint);
            }
            Err(error) => return refuse(format!("cannot read {shown}: {error}"), "name a TOML or YAML file"),
        };
        self.bytes_left -= text.len();
        let (tree, file) = self.parse_text(&path, text)?;
        let (mut tree, folder) = (self.keep_only(tree, &INCLUDED_KEYS, "an included file"), name.with_file_name(""));
        self.chain.push(id);
        self.add_included(&tree, &folder, merged)?;
        self.chain.pop();
        self.folders.insert(file, folder);
        if let Value::Table(table) = &mut tree.value {
            table.shift_remove("include");
        }
        merged.merge(tree);
        Ok(None)
    }

    /// The tree with only these keys at its top. Any other is reported, unless it is a place for YAML anchors.
    fn keep_only(&mut self, tree: Node, keys: &[&str], place: &str) -> Node {
        let mut table = match tree.value {
            Value::Table(table) => table,
            Value::Null => Box::default(),
            _ => {
                self.diagnostics.push(Problem::new(tree.at, format!("{place} must be a table")));
                Box::default()
            }
        };
        table.retain(|key, node| {
            if !keys.contains(&key.as_str()) && !key.starts_with("x-") {
                let help = suggestion(key, keys.iter().copied()).filter(|help| help.starts_with("did"));
                let help = help.unwrap_or(format!("it takes only {}; put the rest in the manifest", list(keys)));
                let cause = format!("`{}` cannot be in {place}", one_line(key, 60));
                self.diagnostics.push(Problem::new(node.key_at, cause).help(help));
            }
            // `roles:` with nothing under it must not replace another file's.
            keys.contains(&key.as_str()) && !matches!(node.value, Value::Null)
        });
        Node { value: Value::Table(table), ..tree }
    }
}

/// A path from a file in `folder`, as the manifest would give it.
pub fn rebase(folder: &Path, path: &str) -> PathBuf {
    if Path::new(path).starts_with("~") { path.into() } else { folder.join(path) }
}
