//! `skills`: each is a folder with a SKILL.md. Its files are read whole, and are no templates.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Resolver;
use super::files::is_named_like_env_file;
use super::layers::Layers;
use super::text::Scope;
use crate::base::digest::digest;
use crate::base::names::{NAME_RULE, is_name};
use crate::base::text::one_line;
use crate::manifest::diagnostic::Problem;
use crate::manifest::front_matter::{FrontMatter, front_matter};
use crate::manifest::source::{ReadError, decode, read_bytes, read_text};
use crate::manifest::tree::{Node, Span, Value};
use crate::manifest::{MAX_PROMPT, find};
use crate::model::team::role::{Content, SKILL_FILE, Skill};

const MAX_FILES: usize = 1000;
const MAX_BYTES: usize = 8 << 20;

impl<'a> Resolver<'a> {
    pub fn skills(&mut self, layers: &Layers<'a>, scope: Scope<'_>) -> BTreeMap<String, Skill> {
        let mut skills = BTreeMap::new();
        let Some((folders, node)) = layers.get("skills", |keys| &keys.skills) else { return skills };
        for (index, folder) in folders.items().iter().enumerate() {
            let at = node.item_at_or_self(index).at;
            let path = self.path(folder, at, scope, &None);
            let path = self.locate(&path);
            let folder = if path.ends_with(SKILL_FILE) { path.parent().unwrap_or(&path) } else { &path };
            if !self.skill_folders.contains_key(folder) {
                let skill = self.read_skill(folder, at).map_err(|problem| self.report(problem)).ok();
                self.skill_folders.insert(folder.to_owned(), skill);
            }
            let Some((name, skill)) = self.skill_folders[folder].clone() else { continue };
            self.count_text(64 * skill.files.len(), at);
            if skills.insert(name.clone(), skill.clone()).is_some_and(|other| other != skill) {
                let problem = Problem::new(at, format!("two skills are named `{name}`"));
                self.report(problem.hint("change `name` in the SKILL.md of one"));
            }
        }
        skills
    }

    fn read_skill(&mut self, folder: &Path, at: Span) -> Result<(String, Skill), Problem> {
        let (files, main) = (self.inputs.files, folder.join(SKILL_FILE));
        let unreadable = |path: &Path, error: ReadError| match error {
            ReadError::TooLarge => too_large(&files.display_name(folder), at),
            error => Problem::new(at, format!("cannot read {}: {error}", files.display_name(path))),
        };
        let text = read_text(files, &main, MAX_PROMPT).map_err(|error| match error {
            ReadError::Missing => {
                Problem::new(at, format!("the skill {} has no {SKILL_FILE}", files.display_name(folder)))
                    .hint("name the folder of one skill; a path starts from the folder of the file that has it")
            }
            error => unreadable(&main, error),
        })?;
        let file = self.diagnostics.add_source(&main, files.display_name(&main), text.clone());
        let stem = find::normalize(folder).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (name, description, text) = with_name_and_description(&text, file, stem)?;
        self.count_text(text.len(), at);
        let grants = grants(&text);
        let mut skill =
            Skill { description, grants, files: [(SKILL_FILE.into(), self.store_content(Content::Text(text)))].into() };

        let listed =
            glob::Pattern::new("**/*").map_err(std::io::Error::other).and_then(|all| files.matching(folder, &all));
        let mut paths = listed.map_err(|error| unreadable(folder, ReadError::Other(error.to_string())))?;
        paths.retain(|path| *path != main && !is_leftover(path.strip_prefix(folder).unwrap_or(path)));
        paths.retain(|path| !is_named_like_env_file(path));
        // A teammate's clone lacks these, and they may hold secrets. A skill that is ignored as a whole keeps its
        // files.
        let asked: Vec<&Path> = paths.iter().chain([&main]).map(PathBuf::as_path).collect();
        let ignored = if paths.is_empty() { Vec::new() } else { self.inputs.computer.ignored(folder, &asked) };
        let ignored: BTreeSet<PathBuf> = ignored.into_iter().collect();
        paths.retain(|path| ignored.contains(&main) || !ignored.contains(path));
        if paths.len() >= MAX_FILES {
            return Err(too_large(&files.display_name(folder), at));
        }
        paths.sort();
        self.watched.insert(folder.to_owned());
        let mut bytes_left = MAX_BYTES;
        for path in paths {
            let bytes = read_bytes(files, &path, bytes_left).map_err(|error| unreadable(&path, error))?;
            bytes_left -= bytes.len();
            self.count_text(bytes.len(), at);
            // A checkout with other line ends has the same skill, and its scripts still run.
            let content = decode(bytes.clone()).map_or_else(|_| Content::of(bytes), Content::Text);
            self.watched.extend(path.parent().map(PathBuf::from));
            self.other_sources.insert(path.clone(), digest([content.bytes()]));
            let inside = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();
            skill.files.insert(inside, self.store_content(content));
        }
        Ok((name, skill))
    }
}

/// A hash of the keys in the front matter that let a skill do more, so that a review can tell when they change.
fn grants(text: &str) -> Option<String> {
    let lines: Vec<&str> = text.lines().skip(1).take_while(|line| line.trim_end() != "---").collect();
    let keys = lines.join("\n");
    // Front matter that does not parse here may parse in an agent's program, so all of it counts.
    let Ok(parsed) = serde_yaml::from_str::<serde_yaml::Value>(&keys) else { return Some(digest([keys])) };
    let granted = ["allowed-tools", "hooks", "<<"].map(|key| parsed.get(key));
    granted.iter().any(Option::is_some).then(|| digest([serde_yaml::to_string(&granted).unwrap_or(keys)]))
}

fn too_large(folder: &str, at: Span) -> Problem {
    Problem::new(
        at,
        format!("the skill {folder} is over the limit of 1,000 files and 8 MiB, or 1 MiB for its {SKILL_FILE}"),
    )
    .hint("move what it needs only at times out of its folder")
}

/// What editors and tools leave beside a skill's files. Hidden files are not listed at all.
fn is_leftover(path: &Path) -> bool {
    path.iter().any(|part| part == "__pycache__") || path.as_os_str().as_encoded_bytes().ends_with(b"~")
}

/// The skill's name and description, and its text with both in its front matter, as Codex and Gemini need them.
fn with_name_and_description(text: &str, file: u32, folder_name: String) -> Result<(String, String, String), Problem> {
    let FrontMatter { keys, body, problems } = front_matter(text, file);
    let start = Span::new(file, 0..0);
    if let Some(problem) = problems.into_iter().next() {
        return Err(problem);
    } else if text.trim_start().starts_with("+++") {
        return Err(Problem::new(start, "a skill's front matter is YAML").hint("put it between two lines of ---"));
    }
    let given = |key: &str| match keys.as_ref().and_then(|keys| keys.get(key)) {
        None => Ok(None),
        Some(Node { value: Value::Text(text), at, .. }) if !text.trim().is_empty() => {
            Ok(Some((text.trim().to_owned(), *at)))
        }
        Some(node) => {
            Err(Problem::new(node.key_at, format!("a skill's `{key}` must be text")).hint("put it in quotes"))
        }
    };
    let mut added = String::new();
    let mut or_add = |key: &str, value: String| {
        added += &format!("{key}: {}\n", serde_json::Value::from(&*value));
        (value, start)
    };
    let (name, at) = given("name")?.unwrap_or_else(|| or_add("name", folder_name));
    let first_line = text[body..].lines().map(|line| line.trim_start_matches('#').trim()).find(|line| !line.is_empty());
    let (description, _) =
        given("description")?.unwrap_or_else(|| or_add("description", one_line(first_line.unwrap_or_default(), 200)));
    if !is_name(&name) {
        let help = format!("set `name` in its front matter: {NAME_RULE}");
        return Err(Problem::new(at, format!("`{}` is no valid name for a skill", one_line(&name, 80))).help(help));
    } else if description.is_empty() {
        return Err(Problem::new(start, "this skill is empty"));
    }
    let rest = match text.trim().split_once('\n') {
        Some((_, rest)) if body > 0 => rest.to_owned(),
        _ => format!("---\n{}", text.trim()),
    };
    Ok((name, description, format!("---\n{added}{rest}\n")))
}
