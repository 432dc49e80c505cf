//! On a host: an agent's queries to the machine that runs the team. A host cannot call, so a query waits in a file until
//! the next observation finds it, and its answer comes back as another.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Exit, Result};
use crate::base::names::Token;
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::query::{Query, Subject};
use crate::model::team::Team;
use crate::store::{TeamDir, replace_private};

const WAIT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(10);
const QUERY: &str = "query";
const ANSWER: &str = "answer";

fn file(dir: &TeamDir, id: &Token, extension: &str) -> PathBuf {
    dir.transit().join(&**id).with_extension(extension)
}

pub fn ask(dir: &TeamDir, subject: Subject) -> Result<Vec<String>> {
    let (query, deadline) = (Query { id: Token::random(dir.disk)?, subject }, Instant::now() + WAIT);
    let files = [QUERY, ANSWER].map(|extension| file(dir, &query.id, extension));
    replace_private(&files[0], &serde_json::to_vec(&query).unwrap_or_default())?;
    while !files[1].exists() && Instant::now() < deadline {
        std::thread::sleep(POLL);
    }
    let answer = fs::read(&files[1]).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    files.iter().for_each(|file| drop(fs::remove_file(file)));
    answer.unwrap_or_else(|| {
        Err(Error::failed("the machine that runs the team does not answer")
            .hint("try again later; `send` and `done` work meanwhile")
            .with_exit(Exit::Unproven))
    })
}

/// Those that have no answer yet.
pub fn waiting(dir: &TeamDir) -> Vec<Query> {
    let files = dir.transit().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files = files.filter(|file| file.extension().is_some_and(|extension| extension == QUERY));
    files.filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok()).collect()
}

#[derive(Serialize, Deserialize)]
pub struct AnswerQuery {
    pub id: Token,
    /// The blocks of the tool's result.
    pub answer: Result<Vec<String>>,
}

impl HostCall for AnswerQuery {
    const NAME: &'static str = "tell";
    type Reply = ();

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<()> {
        // Its asker may have given up.
        if fs::remove_file(file(&ctx.dir, &self.id, QUERY)).is_err() {
            return Ok(());
        }
        replace_private(&file(&ctx.dir, &self.id, ANSWER), &serde_json::to_vec(&self.answer).unwrap_or_default())
    }
}
