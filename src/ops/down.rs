//! `down`: converge on a team with no agents, then make sure that nothing of it is left.

use std::sync::Arc;

use super::select::{Opened, Target};
use super::{Watcher, summary};
use crate::base::error::{Error, Exit, Result};
use crate::base::text::list;
use crate::converge::{Outcome, Pass, Patience, Run};
use crate::observe::Seen;
use crate::plan::{Kill, Request};
use crate::process::family;
use crate::site::Site;
use crate::state::outbox::Parcel;
use crate::state::record::Wanted;
use crate::state::{Card, TeamDir};
use crate::supervisor;
use crate::sweep::Helper;
use crate::team::Team;
use crate::trees::{self, Tidied};
use crate::webhooks::courier;

pub struct Options {
    pub force: bool,
    pub dry_run: bool,
    pub patience: Patience,
}

pub struct Closed {
    pub site: Site,
    /// What the first pass found to close.
    pub kills: Vec<Kill>,
    pub swept: Vec<Helper>,
    pub trees: Vec<Tidied>,
    /// Events that have not reached their webhooks.
    pub unsent: Vec<Parcel>,
    /// `None` for a dry run.
    pub outcome: Option<Outcome>,
}

/// `None` if the team was not up.
pub fn down(target: &Target, options: &Options, watcher: &mut dyn Watcher) -> Result<Option<Closed>> {
    let dir = TeamDir::of(&target.name)?;
    if !dir.path().exists() && target.find(watcher)?.card.is_none() {
        return Ok(None);
    }
    let lock = if options.dry_run { None } else { Some(dir.lock()?) };
    let Some(Opened { mut site, team, listing }) = target.open(lock.as_ref(), watcher)? else { return Ok(None) };
    let nobody = Arc::new(Team {
        kinds: team.kinds.clone(),
        sweep: team.sweep.clone(),
        ..Team::empty(team.name.clone(), team.manifest.clone())
    });
    let request =
        Request { flags: Wanted { force: options.force, ..Wanted::default() }, closing: true, ..Request::default() };
    let mut pass = Pass::take(&mut site, nobody, listing, &request)?;
    let is_open = |kill: &&Kill| {
        !pass.snapshot.agents.get(&kill.agent).is_some_and(|seen| seen.history.record.dormant && seen.pane.is_none())
    };
    let (kills, swept) = (pass.plan.kills().filter(is_open).cloned().collect(), pass.plan.swept().cloned().collect());
    let Some(lock) = lock else {
        return Ok(Some(Closed {
            trees: trees::tidy(&site.dir, false),
            site,
            kills,
            swept,
            unsent: Vec::new(),
            outcome: None,
        }));
    };

    supervisor::stop(&site.dir, &lock);
    site.ledger.is_optional = true;
    site.card.closing = true;
    let _ = site.card.write(&site.dir);
    pass.snapshot.agents.values_mut().for_each(Seen::count_tokens);
    let summary = summary::summarise(&site, &team, &pass.snapshot)?;
    site.ledger.store_summary(&summary)?;
    let mut run = Run::new(&mut site, request, options.patience, None);
    let outcome = run.converge(lock, pass, watcher)?;
    let mut trees = Vec::new();
    if outcome.exit() == Exit::Done {
        summary::announce_finish(&site, &team, &summary)?;
        courier::last_attempt(&site).err().into_iter().for_each(|error| watcher.warn(&error.message));
        trees = finish(&mut site, outcome.last.snapshot.server)?;
    } else {
        // What was held back goes on as a team.
        let lock = site.dir.lock()?;
        site.card.closing = false;
        if Card::read(&site.dir)?.is_some_and(|card| card.up && card.closing)
            && site.card.write(&site.dir).is_ok()
            && team.is_supervised()
        {
            supervisor::ensure(&site, &lock)?;
        }
    }
    Ok(Some(Closed { unsent: site.ledger.unsent()?, site, kills, swept, trees, outcome: Some(outcome) }))
}

fn finish(site: &mut Site, server: Option<i32>) -> Result<Vec<Tidied>> {
    let lock = site.dir.lock()?;
    let listing = site.tmux.list()?;
    let is_another_life = Card::read(&site.dir)?
        .is_some_and(|card| card.up && card.id != site.card.id && crate::site::has_panes(&listing, &card.id));
    if is_another_life || crate::site::has_panes(&listing, &site.card.id) {
        return Err(Error::failed(format!("team {} was applied again while it went down", site.card.name)));
    }
    // This finds what no record tells of, such as the strays of a launch from before a lost ledger.
    supervisor::stop(&site.dir, &lock);
    let mut rest = [super::gc::whole_team(&site.card.id)];
    family::list_members(&mut rest, server)?;
    family::end(&mut rest, server)?;
    summary::remove_secrets(&site.dir, &site.card, &site.ledger)?;
    if !rest[0].members.is_empty() {
        let pids = list(rest[0].members.iter().map(|member| member.pid));
        return Err(
            Error::failed(format!("the team's processes {pids} outlived KILL")).hint("run `ensemble down` again")
        );
    }
    site.card = Card { up: false, closing: false, server: None, overrides: Default::default(), ..site.card.clone() };
    site.card.write(&site.dir)?;
    Ok(trees::tidy(&site.dir, true))
}
