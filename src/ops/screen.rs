//! An agent's live screen.

use super::place::Place;
use super::select::Target;
use super::{Watcher, logs, status};
use crate::base::error::{Error, Result};
use crate::model::secrets::Redacted;

/// What an agent's pane shows now. `None` if it has no pane.
pub fn screen(target: &Target, who: &str, watcher: &mut dyn Watcher) -> Result<Option<Redacted>> {
    let looked = status::look_at(target, Some(who), status::Detail::States, watcher)?;
    let (ctx, pass) = looked.ok_or_else(|| target.not_running())?;
    let names = pass.team.agents.keys().chain(pass.snapshot.agents.keys()).cloned().collect();
    let name = logs::one_of(who, names, &pass.team.name)?;
    pass.snapshot.fault_of(&name).map_or(Ok(()), Err)?;
    let place = pass.snapshot.agents.get(&name).and_then(|observed| Place::of(&ctx.info, &pass.snapshot, observed));
    let unreadable = || {
        Error::failed(format!("the screen of {name} could not be read"))
            .hint("`ensemble status` shows whether it still runs")
    };
    place.map(|place| place.screen(&ctx.dir.secrets()).ok_or_else(unreadable)).transpose()
}
