//! Runs `[queue] command`.

use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Context, Error, Result};
use crate::base::text::{last_lines, one_line};
use crate::model::backlog::listing;
use crate::model::secrets::Secrets;
use crate::model::team::Team;
use crate::model::team::queue::Task;
use crate::model::team::spec::Command;
use crate::store::environment::Variables;
use crate::worktree::check::{Failure, Runner};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 32 << 20;

/// An error's message follows the words "the queue's command".
pub fn list(team: &Team, command: &Command, mut variables: Variables, secrets: &Secrets) -> Result<Vec<Task>> {
    variables.insert("ENSEMBLE_TEAM".into(), team.name.to_string().into());
    let file = Arc::new(tempfile::tempfile().context(|| "make a temporary file".into())?);
    let is_too_long = {
        let file = file.clone();
        move || file.metadata().is_ok_and(|own| own.len() > MAX_BYTES)
    };
    let runner = Runner { variables, secrets, timeout: TIMEOUT, is_cancelled: Box::new(is_too_long.clone()) };
    let ran = runner.run_into(command, team.folder(), b"", Some(&file));
    let bad_output =
        |cause: &str| Error::failed(secrets.redact(&format!("`{command}` printed no list of tasks: {cause}")));
    if is_too_long() {
        return Err(bad_output("its output is over the limit of 32 MiB"));
    } else if let Some(Failure { cause, output }) = ran? {
        let said = one_line(last_lines(output.trim(), 3), 600);
        return Err(Error::failed(if said.is_empty() { cause } else { format!("{cause}: {said}") }));
    }
    let mut bytes = Vec::new();
    (&*file)
        .rewind()
        .and_then(|()| (&*file).take(MAX_BYTES).read_to_end(&mut bytes))
        .context(|| "read its output".into())?;
    listing::parse(&String::from_utf8_lossy(&bytes), secrets).map_err(|cause| bad_output(&cause))
}
