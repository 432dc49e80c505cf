//! The front for `tasks`.

use super::args::TaskCommand;
use super::console::{Console, print, print_error, print_json};
use super::each::for_each_name;
use super::messages::text_of;
use crate::base::error::{Exit, Result};
use crate::ops::select::Target;
use crate::ops::tasks::{self, Request, Tasks};
use crate::report;

pub fn tasks(target: &Target, command: Option<&TaskCommand>, console: &Console) -> Result<Exit> {
    let steer = |request: Request<'_>| {
        let tasks = tasks::steer(target, &request)?;
        if !console.json {
            print(report::tasks::steered(&tasks));
        }
        Ok(tasks)
    };
    let join = |all: &mut Tasks, more: Tasks| all.tasks.extend(more.tasks);
    let (tasks, exit) = match command {
        None => (tasks::list(target)?, Exit::Done),
        Some(TaskCommand::Add { text, more, id, after }) => {
            let task = tasks::new_task(&target.dir()?, &text_of(&more.after([text]))?, id.as_deref(), after)?;
            (steer(Request::Add(&task))?, Exit::Done)
        }
        Some(TaskCommand::Retry(args)) => for_each_name(&args.ids, |id| steer(Request::Retry(id)), join)?,
        Some(TaskCommand::Cancel(args)) => for_each_name(&args.ids, |id| steer(Request::Cancel(id)), join)?,
    };
    if console.json {
        print_json(&report::tasks::wire(&tasks));
    } else if command.is_none() {
        print(report::tasks::text(&tasks));
    }
    Ok(tasks.target.inspect_err(print_error).map_or(exit.max(Exit::Unproven), |_| exit))
}
