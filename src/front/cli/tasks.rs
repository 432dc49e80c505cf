//! The front for `tasks`.

use super::args::TaskCommand;
use super::console::{Console, print, print_error, print_json};
use super::messages::text_of;
use crate::base::error::{Exit, Result};
use crate::ops::select::Target;
use crate::ops::tasks::{self, Request};
use crate::report;

pub fn tasks(target: &Target, command: Option<&TaskCommand>, console: &Console) -> Result<Exit> {
    let tasks = match command {
        None => tasks::list(target)?,
        Some(TaskCommand::Add { text, id, after }) => {
            let task = tasks::new_task(&target.dir()?, &text_of(text)?, id.as_deref(), after)?;
            tasks::steer(target, &Request::Add(&task))?
        }
        Some(TaskCommand::Retry { id }) => tasks::steer(target, &Request::Retry(id))?,
        Some(TaskCommand::Cancel { id }) => tasks::steer(target, &Request::Cancel(id))?,
    };
    match command {
        _ if console.json => print_json(&report::tasks::wire(&tasks)),
        None => print(report::tasks::text(&tasks)),
        Some(_) => print(report::tasks::steered(&tasks)),
    }
    Ok(tasks.target.inspect_err(print_error).map_or(Exit::Unproven, |_| Exit::Done))
}
