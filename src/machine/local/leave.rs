//! What a host does when a team has no more use for it.

use std::time::Duration;

use crate::base::error::{Context, Error, Result};
use crate::machine::calls::LeaveHost;
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::message::USER;
use crate::model::team::Team;
use crate::sys::process::family;

impl HostCall for LeaveHost {
    const NAME: &'static str = "leave";
    const ACTS_WITHIN: Option<Duration> = Some(Duration::from_secs(60));
    type Reply = ();

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<()> {
        let listing = ctx.list_panes()?;
        if listing.has_panes_of(&ctx.info.id) {
            return Err(Error::failed("the team still has panes there"));
        }
        if !family::end_marked(format!("{}/", ctx.info.id), listing.server)?.is_empty() {
            return Err(Error::failed("some of the team's processes outlived KILL").hint("run the command again"));
        }
        let taken = [self.taken, ctx.ledger.host_note(USER)?].into_iter().filter(|note| note.taken.0 == ctx.info.began);
        if ctx.ledger.last_message()? > taken.map(|note| note.taken.1).max().unwrap_or(0) {
            return Err(
                Error::failed("some of its agents' messages have not been fetched").hint("run the command again")
            );
        }
        super::launch_folders::remove_all(&ctx.dir)?;
        let folder = ctx.dir.root().unwrap_or(ctx.dir.path());
        std::fs::remove_dir_all(folder).context(|| format!("remove {}", folder.display()))
    }
}
