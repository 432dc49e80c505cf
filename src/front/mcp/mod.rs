//! `ensemble mcp`: a thin front on `ops` for agents, over standard input and output.

mod protocol;

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::error::{Context, Error, Result};
use crate::engine::converge::WaitPolicy;
use crate::front::output;
use crate::front::queries::{self, Warnings};
use crate::model::message::Manner;
use crate::model::query::Subject;
use crate::ops::messages::send;
use crate::ops::select::{Purpose, Target};
use crate::ops::tasks;
use crate::report;
use protocol::{Tool, ToolResult};

/// How long `send` waits for evidence. The sender's own turn stands still meanwhile.
const SEND_WAIT: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Send {
    /// An agent, a counted group, `all` or `user`.
    to: String,
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Since {
    /// Only messages after the one with this id. Default: the last 50.
    since: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Done {
    /// Your result, or why you failed.
    text: Option<String>,
    /// True if you could not do the task.
    fail: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AddTask {
    /// All that its worker needs to know, since it sees nothing of your conversation. The first line is its title.
    text: String,
    /// Letters, digits, `_` and `-`. Default: made from the title.
    id: Option<String>,
    /// The ids of tasks that must land first.
    after: Option<Vec<String>>,
}

struct Server {
    team: Option<PathBuf>,
}

/// Ends with its standard input. The team is looked for at each call, so it need not be up yet.
pub fn serve(team: Option<PathBuf>) -> Result<()> {
    protocol::serve(&Server { team }, std::io::stdin().lock(), std::io::stdout())
        .context(|| "read from the MCP client".into())
        .map_err(|error| error.hint("`ensemble mcp` is for an MCP client to run"))
}

fn tool<T: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    let mut schema = schemars::schema_for!(T).as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| !["$schema", "title"].contains(&key.as_str()));
    schema.entry("properties").or_insert(serde_json::json!({}));
    Tool { name, description, input_schema: schema }
}

fn tools() -> Vec<Tool> {
    vec![
        tool::<Send>(
            "send",
            "Message a teammate or the user. It is stored and delivered once, so never send it again. An answer comes as a new prompt after your turn ends.",
        ),
        tool::<Since>("feed", "Read the team's messages, oldest first, as a JSON object on each line."),
        tool::<Nothing>("status", "See each agent of the team: its state, and whether it is done."),
        tool::<Done>("done", "Report that your task is finished, with your result. Nothing else marks it as finished."),
        tool::<AddTask>(
            "add_task",
            "Add a task to the team's queue. A worker takes it, and it lands once it has passed.",
        ),
        tool::<Nothing>("tasks", "See each task of the team's queue: its state, and why it waits or has failed."),
    ]
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_json::from_value(arguments).map_err(|error| Error::usage(format!("invalid arguments: {error}")))
}

/// Returns the blocks of the answer.
fn call(team: Option<&Path>, name: &str, arguments: Value) -> Result<Vec<String>> {
    let (target, mut warnings) = (Target::choose(team, Purpose::Own)?, Warnings::default());
    output::include_team(&target);
    let text = match name {
        "send" => {
            let Send { to, text } = parse(arguments)?;
            let options = send::Options {
                to: &to,
                text: &text,
                key: None,
                is_from_user: false,
                manner: Manner::Plain,
                wait_policy: WaitPolicy::Timeout(SEND_WAIT),
            };
            report::feed::sent_text(&send::send(&target, &options, &mut warnings)?)
        }
        // Claude hands its tools on to its teammates.
        "done" if super::opened_pane::is_inside() => {
            return Err(Error::usage("only the agent that opened this pane can say that its task is done")
                .hint("give your result to that agent"));
        }
        "done" => {
            let Done { text, fail } = parse(arguments)?;
            let message = send::done(&target, &text.unwrap_or_default(), fail.unwrap_or(false), &mut warnings)?;
            format!("Recorded: {}.", report::feed::heading(&message).1)
        }
        "add_task" => {
            let AddTask { text, id, after } = parse(arguments)?;
            let task = tasks::new_task(&target.dir()?, &text, id.as_deref(), &after.unwrap_or_default())?;
            return queries::answer(&target, Subject::AddTask(task));
        }
        "tasks" => return queries::answer(&target, Subject::Tasks),
        "feed" => return queries::answer(&target, Subject::Feed(parse::<Since>(arguments)?.since)),
        _ => return queries::answer(&target, Subject::Status),
    };
    Ok(warnings.after(text))
}

impl protocol::Tools for Server {
    fn list(&self) -> Vec<Tool> {
        crate::ops::messages::note_tools_listed();
        tools()
    }

    fn call(&self, name: &str, arguments: Value) -> Option<ToolResult> {
        tools().iter().find(|tool| tool.name == name)?;
        let (texts, is_error) = match call(self.team.as_deref(), name, arguments) {
            Ok(texts) => (texts, false),
            Err(error) => ([vec![error.message], error.hints].concat(), true),
        };
        Some(ToolResult { texts: texts.into_iter().map(output::text).collect(), is_error })
    }
}
