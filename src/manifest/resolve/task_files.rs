//! `[queue] from`: a task for each file. A file's text is no template, since it may quote any code.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::Resolver;
use super::tasks::{DeclaredTask, TaskTexts};
use super::values::given_command;
use crate::base::names::{TASK_ID_RULE, TaskId};
use crate::manifest::diagnostic::Problem;
use crate::manifest::front_matter::{FrontMatter, front_matter};
use crate::manifest::source::{ReadError, read_text};
use crate::manifest::tree::{Node, Span, Value};
use crate::manifest::{MAX_PROMPT, check};

impl Resolver<'_> {
    fn globs_at(&self) -> Span {
        self.tree.get_or_self("queue").get_or_self("from").at
    }

    /// The files of each glob in turn, sorted by name.
    pub fn task_files(&mut self, globs: &[String]) -> Vec<PathBuf> {
        let mut all = IndexSet::new();
        for text in globs {
            // Where the folders that have no wildcard end.
            let fixed = text[..text.find(['*', '?', '[']).unwrap_or(text.len())].rfind('/').map_or(0, |at| at + 1);
            let folder: PathBuf = self.locate(&text[..fixed]).components().collect();
            let found = glob::Pattern::new(&text[fixed..])
                .map_err(|error| format!("`{text}` is no valid glob: {}", error.msg))
                .and_then(|pattern| {
                    let found = self.inputs.files.matching(&folder, &pattern);
                    found.map_err(|error| format!("cannot list `{text}`: {error}"))
                });
            match found {
                Ok(files) if files.is_empty() => {
                    let problem = Problem::new(self.globs_at(), format!("`{text}` matches no file"));
                    let hint = "write a glob from the manifest's folder, such as \"tasks/*.md\"";
                    self.report(problem.hint(hint).into_warning());
                    self.apply_warnings.insert(format!("`from` under [queue]: `{text}` matches no file; {hint}"));
                }
                Ok(mut files) => {
                    files.sort_by_cached_key(|file| (natural_order(&file.with_extension("")), file.clone()));
                    self.watched.extend(files.iter().filter_map(|file| file.parent()).map(Path::to_owned));
                    all.extend(files);
                }
                Err(cause) => self.report(Problem::new(self.globs_at(), cause)),
            }
            self.watched.insert(folder);
        }
        all.into_iter().collect()
    }

    pub fn file_task(&mut self, path: &Path) -> Option<DeclaredTask> {
        let name = self.inputs.files.display_name(path);
        let text = match read_text(self.inputs.files, path, MAX_PROMPT) {
            _ if self.text_left == 0 => return None,
            Ok(text) if self.count_text(text.len(), self.globs_at()) => text,
            Ok(_) => return None,
            Err(error) => {
                let cause = if error == ReadError::TooLarge {
                    "it is over the limit of 1 MiB".into()
                } else {
                    error.to_string()
                };
                self.report(Problem::new(self.globs_at(), format!("cannot read the task {name}: {cause}")));
                return None;
            }
        };
        let file = self.diagnostics.add_source(path, name, text.clone());
        let FrontMatter { keys: node, body, problems } = front_matter(&text, file);
        let is_broken = !problems.is_empty();
        for problem in problems {
            self.report(problem);
        }
        let start = Span::new(file, 0..0);
        let node = node.unwrap_or(Node { value: Value::Table(Box::default()), at: start, key_at: start });
        let (keys, body) = (check::decode_task(&node, &mut self.diagnostics), &text[body..]);
        let prompt = keys.prompt.as_deref().unwrap_or(body);
        if keys.prompt.is_some() && !body.trim().is_empty() {
            let problem = Problem::new(node.get_or_self("prompt").key_at, "this task has both `prompt` and a body");
            self.report(problem.hint("the body is its prompt; keep one of the two"));
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        if keys.id.is_none() && TaskId::parse(&stem).is_none() {
            let problem = Problem::new(start, format!("the file's name, `{stem}`, is no valid task id"));
            self.report(problem.help(format!("rename it, or give `id` in its front matter: {TASK_ID_RULE}")));
            return None;
        }
        let id = keys.id.as_ref().map_or(&*stem, |id| &id.0);
        let title = keys.title.as_ref().map_or(if is_broken { id } else { "" }, |title| &title.0);
        let mut declared = self.task(TaskTexts { id, title, prompt }, &keys, &node)?;
        declared.task.check = given_command(&keys.check).cloned();
        Some(declared)
    }
}

/// A key by which `2-b` comes before `10-a`.
fn natural_order(file: &Path) -> Vec<(usize, Vec<u8>)> {
    let runs = file.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| {
        let run: Vec<u8> = run.iter().copied().skip_while(|byte| *byte == b'0').collect();
        (run.iter().filter(|byte| byte.is_ascii_digit()).count(), run)
    };
    runs.map(key).collect()
}
