//! What a host does when a team has no more use for it.

use std::time::Duration;

use crate::base::error::{Context, Error, Result};
use crate::machine::calls::LeaveHost;
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::message::USER;
use crate::model::team::Team;
use crate::store::TeamDir;
use crate::sys::process::family;
use crate::worktree::find;
use crate::worktree::remove::Cleanup;
use crate::worktree::target::Repository;

impl HostCall for LeaveHost {
    const NAME: &'static str = "leave";
    const ACTS_WITHIN: Option<Duration> = Some(Duration::from_secs(60));
    /// The team's folder, if that stays since it has work that exists nowhere else.
    type Reply = Option<String>;

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<Option<String>> {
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
        Cleanup { dir: &ctx.dir, into: None, ignored_marker: None, removes: true }.run(find::all(&ctx.dir, &[])?);
        if Repository::has_work_in(&ctx.dir)? {
            return keep_only_work(&ctx.dir).map(|()| Some(ctx.dir.path().display().to_string()));
        }
        let folder = ctx.dir.root().unwrap_or(ctx.dir.path());
        std::fs::remove_dir_all(folder).context(|| format!("remove {}", folder.display())).map(|()| None)
    }
}

fn keep_only_work(dir: &TeamDir) -> Result<()> {
    let kept = [dir.saved(), dir.worktrees(), dir.own_repository()];
    let remove = || {
        let mut others = dir.path().read_dir()?.flatten().map(|entry| entry.path()).filter(|path| !kept.contains(path));
        others.try_for_each(|path| dir.disk.remove(&path))
    };
    remove().context(|| format!("clear {}", dir.path().display()))
}
