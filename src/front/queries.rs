//! The MCP tools that are about the whole team. For an agent on a host, the supervisor works out the answer.

use super::output;
use crate::base::error::{Error, Result};
use crate::engine::Pass;
use crate::engine::converge::Listener;
use crate::machine::context::TeamContext;
use crate::machine::hosts;
use crate::machine::local::queries::{self, AnswerQuery};
use crate::model::query::Subject;
use crate::model::team_info::TeamInfo;
use crate::ops::messages::feed::Feed;
use crate::ops::select::Target;
use crate::ops::{Watcher, status, tasks};
use crate::plan::verdict::Verdict;
use crate::report;
use crate::store::TeamInfoFile;

const FEED_TAIL: u32 = 50;

/// Warnings go into a tool's answer.
#[derive(Default)]
pub struct Warnings(Vec<String>);

impl Warnings {
    /// The blocks of a tool's answer.
    pub fn after(self, text: String) -> Vec<String> {
        std::iter::once(text).chain(self.0).collect()
    }
}

impl Watcher for Warnings {}

impl Listener for Warnings {
    fn progress(&mut self, _: &[Verdict]) {}
    fn warn(&mut self, warning: &str) {
        self.0.push(format!("warning: {warning}"));
    }
}

pub fn answer(target: &Target, subject: Subject) -> Result<Vec<String>> {
    let (dir, mut warnings) = (target.dir()?, Warnings::default());
    let text = match subject {
        _ if TeamInfo::read(&dir)?.is_some_and(|info| info.is_on_host()) => return queries::ask(&dir, subject),
        Subject::Feed(since) => feed(target, since, &mut warnings)?,
        Subject::Tasks => output::json(&report::tasks::wire(&tasks::list(target)?)).into(),
        Subject::AddTask(task) => {
            // A host is trusted with a task's text and its place in the order, and with no command.
            let after: Vec<String> = task.after.iter().map(ToString::to_string).collect();
            let task = tasks::new_task(&dir, &task.prompt, Some(&task.id), &after)?;
            report::tasks::steered(&tasks::steer(target, &tasks::Request::Add(&task))?)
        }
        Subject::Status => {
            output::json(&report::status::wire(&status::status(target, status::Detail::Activity, &mut warnings)?))
                .into()
        }
    };
    Ok(warnings.after(text))
}

fn feed(target: &Target, since: Option<u32>, warnings: &mut Warnings) -> Result<String> {
    let mut feed = Feed::open(target, since.unwrap_or(0).into())?;
    since.map_or_else(|| feed.keep_last(FEED_TAIL), |_| Ok(()))?;
    let line = |message: &_| String::from(output::json(&report::feed::wire(message)));
    let lines: Vec<String> = feed.page()?.iter().map(line).collect();
    let last = feed.since;
    if !feed.page()?.is_empty() {
        warnings.warn(&format!("there are more; call again with since = {last}"));
    }
    Ok(if lines.is_empty() { "No messages.".to_owned() } else { lines.join("\n") })
}

/// Answers the queries that a pass has found on hosts.
pub fn answer_hosts(ctx: &mut TeamContext, pass: &Pass) {
    for (host, state) in &pass.snapshot.hosts {
        for query in state.iter().flat_map(|state| &state.queries) {
            output::include_folder(&ctx.dir);
            let clean = |text: String| String::from(output::text(text));
            let answer = match answer(&Target::of_info(&ctx.info), query.subject.clone()) {
                Ok(blocks) => Ok(blocks.into_iter().map(clean).collect()),
                Err(error) => Err(Error::failed(clean(error.message))),
            };
            // The next pass finds the query again.
            let _ = hosts::ask(ctx, &pass.team, &Some(host.clone()), AnswerQuery { id: query.id.clone(), answer });
        }
    }
}
