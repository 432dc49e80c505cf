//! The files that an agent's keys name: a prompt's or the instructions', and those under `files`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::layers::Layers;
use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::base::digest::digest;
use crate::base::text::without_controls;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, FileList};
use crate::manifest::source::{ReadError, decode, read_bytes, read_text};
use crate::manifest::tree::{Node, Span};
use crate::manifest::{MAX_PROMPT, find};
use crate::model::secrets::{Secrets, variables};
use crate::model::team::role::{Content, ContentId};

const MAX_FILE: usize = 16 << 20;

/// One item of `env_file` or `files`.
pub struct ListedFile {
    /// From the manifest's folder.
    pub path: String,
    pub is_required: bool,
    pub at: Span,
}

pub fn is_named_like_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(".env") || name.ends_with(".env")
}

impl<'a> Resolver<'a> {
    /// The text under `key` or in the file under `KEY_file`, with its placeholders filled. `None` if it is empty.
    pub fn text_or_file(
        &mut self,
        layers: &Layers<'a>,
        key: &str,
        text_field: fn(&raw::Agent) -> &Option<String>,
        file_field: fn(&raw::Agent) -> &Option<String>,
        scope: Scope<'_>,
    ) -> Option<(String, &'a Node)> {
        let file_key = format!("{key}_file");
        let layers = layers.first_with([key, &file_key])?;
        let (text, node) = match (layers.get(key, text_field), layers.get(&file_key, file_field)) {
            (None, None) => return None,
            (Some(_), Some((_, node))) => {
                let problem = Problem::new(node.key_at, format!("both `{key}` and `{file_key}` are given"));
                self.report(problem.hint("keep one of the two"));
                return None;
            }
            (Some((text, node)), None) => {
                self.check_curly_quotes(text, node.at);
                (self.expand(text, node.at, scope), node)
            }
            (None, Some((path, node))) => {
                let file = self.text_file(key, path, node.at, scope)?;
                let text = self.diagnostics.text(file).to_owned();
                (self.expand(&text, Span::new(file, 0..text.len()), scope), node)
            }
        };
        // An editor's last newline, or a CRLF checkout, must not count as an edit.
        Some((without_controls(&text).trim_end().to_owned(), node)).filter(|(text, _)| !text.is_empty())
    }

    /// Reads the file once, and returns its number in `diagnostics`.
    fn text_file(&mut self, noun: &str, path: &str, at: Span, scope: Scope<'_>) -> Option<u32> {
        let path = self.path(path, at, scope, &None);
        let path = self.locate(&path);
        if let Some(&known) = self.text_files.get(&path) {
            return known;
        }
        let name = self.inputs.files.display_name(&path);
        let problem = match read_text(self.inputs.files, &path, MAX_PROMPT) {
            Ok(text) if !text.trim().is_empty() => {
                let file = self.diagnostics.add_source(&path, name, text);
                self.text_files.insert(path, Some(file));
                return Some(file);
            }
            Ok(_) => Problem::new(at, format!("cannot read the {noun} file {name}: it is empty")),
            Err(ReadError::TooLarge) => Problem::new(at, format!("{name} is over the limit of 1 MiB for a prompt")),
            Err(ReadError::Missing) => {
                Problem::new(at, format!("the {noun} file {name} does not exist")).hint(self.where_paths_start(at))
            }
            Err(error) => Problem::new(at, format!("cannot read the {noun} file {name}: {error}")),
        };
        self.report(problem);
        self.text_files.insert(path, None);
        None
    }

    pub fn listed_files(&mut self, given: Option<(&FileList, &Node)>, scope: Scope<'_>) -> Vec<ListedFile> {
        let Some((files, node)) = given else { return Vec::new() };
        let mut listed = Vec::new();
        for (index, (path, is_required)) in files.items().enumerate() {
            let at = node.item_at_or_self(index).get_or_self("path").at;
            listed.extend(path.map(|path| ListedFile { path: self.path(path, at, scope, &None), is_required, at }));
        }
        listed
    }

    pub fn check_file_lists(&mut self, keys: &raw::Agent, table: &Node) {
        for (key, files) in [("env_file", &keys.env_file), ("files", &keys.files)] {
            for (index, (path, _)) in files.iter().flat_map(FileList::items).enumerate() {
                let node = table.get_or_self(key).item_at_or_self(index);
                if path.is_none() && !self.diagnostics.has_error_in(node) {
                    self.report(Problem::new(node.at, "this file has no `path`"));
                }
            }
        }
    }

    /// The error for a required file that is missing.
    pub fn missing_file(&self, noun: &str, file: &ListedFile, key: &str) -> Problem {
        let name = self.inputs.files.display_name(&self.locate(&file.path));
        let help = format!("create it, or make it optional: {key} = [{{ path = \"…\", required = false }}]");
        Problem::new(file.at, format!("the {noun} {name} does not exist")).help(help)
    }

    /// `files`, each with a hash of what it holds. One that is missing is left out.
    pub fn launch_files(&mut self, layers: &Layers<'a>, scope: Scope<'_>) -> BTreeMap<String, ContentId> {
        let mut files = BTreeMap::new();
        for file in self.listed_files(layers.get("files", |keys| &keys.files), scope) {
            let path = self.locate(&file.path);
            if !self.launch_files.contains_key(&path) {
                let read = self.read_launch_file(&path, file.at);
                self.launch_files.insert(path.clone(), read);
            }
            match self.launch_files[&path].clone() {
                Ok(id) => _ = files.insert(file.path, id),
                Err(ReadError::Missing) if !file.is_required || !self.inputs.scrutiny.needs_files() => {}
                Err(ReadError::Missing) => self.report(self.missing_file("file", &file, "files")),
                Err(error) => {
                    let name = self.inputs.files.display_name(&path);
                    let problem = Problem::new(file.at, format!("cannot read {name}: {error}"));
                    self.report(problem.hint("`files` takes single files of up to 16 MiB"));
                }
            }
        }
        files
    }

    /// The team keeps the file's text for diffs, unless it is binary, long or likely to hold secrets.
    fn read_launch_file(&mut self, path: &Path, at: Span) -> Result<ContentId, ReadError> {
        let is_ignored = || !self.inputs.computer.ignored(path.parent().unwrap_or(path), &[path]).is_empty();
        let is_private = is_named_like_env_file(path) || is_ignored();
        if is_private && self.inputs.scrutiny == Scrutiny::Review {
            return Ok(ContentId::of(b""));
        }
        self.watched.insert(path.to_owned());
        let bytes = read_bytes(self.inputs.files, path, MAX_FILE)?;
        let text = decode(bytes.clone()).ok();
        let bytes = text.as_ref().map_or(&bytes[..], |text| text.trim_end().as_bytes());
        // The stored text will be redacted, so its id must differ from that of a skill's file with the same bytes.
        let id = ContentId::of(bytes).salted("files");
        if !is_private {
            self.other_sources.insert(path.to_owned(), digest([bytes]));
            if let Some(text) = text.filter(|text| text.len() <= MAX_PROMPT && self.count_text(text.len(), at)) {
                self.team.contents.insert(id.clone(), Content::Text(text));
            }
        }
        Ok(id)
    }

    /// Takes the team's secrets out of the texts of `files`, and drops what no agent has.
    pub fn redact_and_prune_contents(&mut self) {
        let used: BTreeSet<&ContentId> = self
            .team
            .agents
            .values()
            .flat_map(|agent| agent.specs())
            .flat_map(|spec| spec.role.content_ids())
            .collect();
        self.team.contents.retain(|id, _| used.contains(id));
        if self.launch_files.is_empty() {
            return;
        }
        let inherited = self.inputs.environment.iter().filter_map(|(key, value)| key.to_str().zip(value.to_str()));
        let inherited =
            inherited.filter(|(key, value)| variables::is_marked_secret(key, value) && !value.starts_with('/'));
        let values = inherited.map(|(_, value)| value).chain(self.secret_values.iter().map(String::as_str));
        let secrets = Secrets::new(values.flat_map(variables::parts));
        let env_files: BTreeSet<PathBuf> = self.env_files.keys().map(|path| find::normalize(path)).collect();
        for (path, id) in self.launch_files.iter().filter_map(|(path, id)| Some((path, id.as_ref().ok()?))) {
            if env_files.contains(&find::normalize(path)) {
                self.team.contents.remove(id);
                self.other_sources.remove(path);
            } else if let Some(Content::Text(text)) = self.team.contents.get_mut(id) {
                *text = secrets.redact(text).to_string();
            }
        }
    }
}
