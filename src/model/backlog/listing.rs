//! Reads what `[queue] command` prints. It comes from outside, so it gives a task only text and a place in the order.

use std::collections::HashSet;

use serde_json::Value;

use crate::base::names::{TASK_ID_RULE, TaskId};
use crate::base::text::one_line;
use crate::model::message::MAX_MESSAGE;
use crate::model::secrets::Secrets;
use crate::model::team::queue::{MAX_TASKS, TOO_MANY_TASKS, Task};

/// A JSON array of objects, or an object on each line. An error is the cause, and no part of such a list is used.
pub fn parse(text: &str, secrets: &Secrets) -> Result<Vec<Task>, String> {
    let (mut tasks, mut ids) = (Vec::new(), HashSet::new());
    for value in serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter::<Value>() {
        let items = match value.map_err(|error| format!("it is no JSON ({error})"))? {
            Value::Array(items) => items,
            item => vec![item],
        };
        for item in items {
            let task = task(&item, secrets).map_err(|cause| format!("item {} {cause}", tasks.len() + 1))?;
            if !ids.insert(task.id.to_lowercase()) {
                return Err(format!("two items have the id `{}`", task.id));
            } else if tasks.len() == MAX_TASKS {
                return Err(TOO_MANY_TASKS.into());
            }
            tasks.push(task);
        }
    }
    Ok(tasks)
}

fn id(value: &Value) -> Result<TaskId, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let id = TaskId::parse(&text).filter(|_| value.is_string() || value.is_number());
    id.ok_or_else(|| format!("has the id `{}`, but {TASK_ID_RULE}", one_line(&text, 80)))
}

fn task(item: &Value, secrets: &Secrets) -> Result<Task, String> {
    let first_of = |keys: &[&str]| keys.iter().filter_map(|key| item.get(key)).find(|value| !value.is_null());
    let text = |keys: &[&str]| match first_of(keys) {
        None => Ok(String::new()),
        Some(Value::String(text)) if text.len() <= MAX_MESSAGE => Ok(secrets.redact(text).into()),
        Some(Value::String(_)) => Err(format!("has a `{}` over the limit of 1 MiB", keys[0])),
        Some(_) => Err(format!("has a `{}` that is no text", keys[0])),
    };
    let own = id(first_of(&["id", "number"]).ok_or("has neither `id` nor `number`")?)?;
    let task = Task::new(own, &text(&["title"])?, &text(&["prompt", "body"])?).ok_or("has no title, prompt or body")?;
    let after = first_of(&["after"])
        .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let after = after.iter().map(id).collect::<Result<_, _>>()?;
    // A tracker's own `priority`, such as "high", is no order that ensemble knows.
    let priority = item.get("priority").and_then(Value::as_i64).and_then(|number| number.try_into().ok());
    Ok(Task { after, priority: priority.unwrap_or(0), ..task })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let line = |task: &Task| format!("{}|{}|{}|{:?}", task.id, task.title, task.prompt, task.check);
        Ok(parse(text, &Secrets::new([]))?.iter().map(line).collect())
    }

    #[test]
    fn an_array_and_lines_give_the_same_tasks_and_no_check() {
        let items =
            [r#"{"number": 7, "title": "A\nB", "body": null, "check": "rm"}"#, r#"{"id": "x", "prompt": "p\r\nq"}"#];
        let expected = ["7|A B|A\nB|None", "x|p|p\nq|None"];
        assert_eq!(read(&format!("[{}]", items.join(","))).unwrap(), expected);
        assert_eq!(read(&items.join("\r\n")).unwrap(), expected);
        assert_eq!(read(" \n").unwrap(), [""; 0]);
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        for (text, cause) in [
            ("<html>", "no JSON"),
            (r#"[{"id": 1, "title": "a"}"#, "no JSON"),
            (r#"{"message": "Bad credentials"}"#, "item 1 has neither"),
            (r#"[{"id": 1, "title": "a"}, {"id": "../x", "title": "a"}]"#, "item 2 has the id `../x`"),
            (r#"[{"id": true, "title": "a"}]"#, "has the id `true`"),
            (r#"[{"id": "a", "title": "a"}, {"id": "A", "title": "b"}]"#, "two items"),
            (r#"[{"id": 1, "title": ["a"]}]"#, "`title` that is no text"),
            (r#"[{"id": 1}]"#, "no title"),
        ] {
            assert!(read(text).is_err_and(|error| error.contains(cause)), "{text}: {:?}", read(text));
        }
    }
}
