//! `[[tasks]]`, and the checks of all declared tasks together.

use std::collections::HashMap;

use super::Resolver;
use super::cycles::cycles;
use super::text::Scope;
use crate::base::names::{TASK_ID_RULE, TaskId};
use crate::base::text::{nearest, one_line};
use crate::manifest::diagnostic::{Problem, lookalike_help};
use crate::manifest::raw::{self, Ids};
use crate::manifest::tree::{Node, Span, Value};
use crate::model::team::queue::{MAX_TASKS, TOO_MANY_TASKS, Task};

/// A task, and where its id and each of its `after` are written.
pub struct DeclaredTask {
    pub task: Task,
    at: Span,
    after_at: Vec<Span>,
}

/// The texts of a task, wherever they were written.
pub struct TaskTexts<'t> {
    pub id: &'t str,
    pub title: &'t str,
    pub prompt: &'t str,
}

impl Resolver<'_> {
    /// With `has_command`, an `after` may name a task that only the command lists.
    pub fn tasks(&mut self, from: &[String], has_command: bool) -> Vec<Task> {
        let (tables, files) = (self.raw.tasks.as_deref().unwrap_or_default(), self.task_files(from));
        if tables.len() + files.len() > MAX_TASKS {
            let place =
                if files.is_empty() { self.tree.get("tasks") } else { self.tree.get_or_self("queue").get("from") };
            let problem = Problem::new(place.unwrap_or(self.tree).key_at, TOO_MANY_TASKS);
            self.report(problem.hint("remove the tasks that have landed"));
            return Vec::new();
        }
        let mut declared = Vec::new();
        if let Some(Value::List(nodes)) = self.tree.get("tasks").map(|node| &node.value) {
            declared.extend(tables.iter().zip(nodes).filter_map(|(keys, node)| self.table_task(keys, node)));
        }
        declared.extend(files.iter().filter_map(|file| self.file_task(file)));
        self.check_order(&declared, has_command);
        declared.into_iter().map(|declared| declared.task).collect()
    }

    fn table_task(&mut self, keys: &raw::Task, node: &Node) -> Option<DeclaredTask> {
        let Some(id) = &keys.id else {
            if !self.diagnostics.has_error_in(node) {
                self.report(Problem::new(node.at, "this task has no `id`").hint("give it one that never changes"));
            }
            return None;
        };
        let mut expand = |key: &str, text: Option<&String>| {
            text.map(|text| self.expand(text, node.get_or_self(key).at, Scope::default())).unwrap_or_default()
        };
        let title = expand("title", keys.title.as_ref().map(|title| &title.0));
        let prompt = expand("prompt", keys.prompt.as_ref());
        let mut declared = self.task(TaskTexts { id: &id.0, title: &title, prompt: &prompt }, keys, node)?;
        declared.task.check = self.optional_command(&keys.check, node.get_or_self("check").at);
        Some(declared)
    }

    fn task_id(&mut self, text: &str, at: Span) -> Option<TaskId> {
        let id = TaskId::parse(text);
        if id.is_none() {
            let problem = Problem::new(at, format!("`{}` is no valid task id", one_line(text, 80)));
            self.report(problem.help(lookalike_help(text).unwrap_or(TASK_ID_RULE.to_owned())));
        }
        id
    }

    /// All of a task but its check. One with no text is reported and still returned, so that others can name it.
    pub fn task(
        &mut self,
        TaskTexts { id, title, prompt }: TaskTexts<'_>,
        keys: &raw::Task,
        node: &Node,
    ) -> Option<DeclaredTask> {
        let at = node.get_or_self("id").at;
        let id = self.task_id(id, at)?;
        let mut task = Task::new(id.clone(), title, prompt).or_else(|| {
            if !self.diagnostics.has_error_in(node) {
                self.report(Problem::new(at, format!("task `{id}` is empty")).hint("write what is to be done"));
            }
            Task::new(id.clone(), &id, "")
        })?;
        (task.priority, task.expect_changes) = (keys.priority.unwrap_or(0), keys.expect_changes.unwrap_or(true));
        let after = match &keys.after {
            Some(Ids::One(id)) => std::slice::from_ref(id),
            Some(Ids::Many(ids)) => ids,
            None => &[],
        };
        let mut after_at = Vec::new();
        for text in after.iter().map(|id| &id.0).filter(|text| !text.is_empty()) {
            let at = node.get_or_self("after").item_or_self(text).at;
            if let Some(id) = self.task_id(text, at) {
                task.after.push(id);
                after_at.push(at);
            }
        }
        Some(DeclaredTask { task, at, after_at })
    }

    /// Reports repeated ids, unknown ones, and cycles.
    fn check_order(&mut self, declared: &[DeclaredTask], has_command: bool) {
        let (mut index_of, mut by_case) = (HashMap::new(), HashMap::new());
        for (index, DeclaredTask { task: Task { id, .. }, at, .. }) in declared.iter().enumerate() {
            index_of.entry(&**id).or_insert(index);
            // Their branches would be one on a disk that ignores case.
            let first = &declared[*by_case.entry(id.to_lowercase()).or_insert(index)];
            if first.at != *at && !self.diagnostics.is_full() {
                let cause = match &first.task.id {
                    other if other == id => format!("two tasks have the id `{id}`"),
                    other => format!("the ids `{other}` and `{id}` differ only in case"),
                };
                self.report(
                    Problem::new(*at, cause).help(format!("the other is at {}", self.diagnostics.place(first.at))),
                );
            }
        }
        // A search for a near id takes long among thousands.
        let mut searches = 0..20;
        for (id, at) in declared.iter().flat_map(|own| own.task.after.iter().zip(&own.after_at)) {
            if !index_of.contains_key(&**id) && !self.diagnostics.is_full() {
                let near = searches.next().and_then(|_| nearest(id, declared.iter().map(|own| &*own.task.id)));
                let help = match near {
                    _ if has_command => "this task waits until `command` has listed that one, and it has landed".into(),
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "if that task has landed and been removed, remove it from `after` too".into(),
                };
                let problem = Problem::new(*at, format!("unknown task `{id}`")).help(help);
                self.report(problem.warning_if(has_command));
            }
        }
        let after = |own: &DeclaredTask| own.task.after.iter().filter_map(|id| index_of.get(&**id).copied()).collect();
        for cycle in cycles(&declared.iter().map(after).collect::<Vec<_>>()) {
            let ids: Vec<&str> = cycle.iter().map(|&index| &*declared[index].task.id).collect();
            let first = &declared[cycle[0]];
            let step = first.task.after.iter().position(|id| **id == *ids[1]).unwrap_or(0);
            let problem = Problem::new(first.after_at[step], format!("`after` forms a cycle: {}", ids.join(" -> ")));
            self.report(problem.hint("none of these could ever start; remove one `after`"));
        }
    }
}
