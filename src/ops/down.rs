//! `down`: converge on a team with no agents, then make sure that nothing of it is left.

use std::sync::Arc;

use super::select::{Opened, Target};
use super::{Watcher, summary, worktrees};
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{HostName, TeamId};
use crate::base::text::list;
use crate::converge::{Outcome, Pass, Patience, Run};
use crate::observe::Gaze;
use crate::plan::verdict::Finding;
use crate::plan::{Kill, Request};
use crate::process::family;
use crate::site::Site;
use crate::state::outbox::Parcel;
use crate::state::record::Wanted;
use crate::state::{Card, Outpost, TeamDir};
use crate::supervisor;
use crate::sweep::Helper;
use crate::team::Team;
use crate::trees::remove::Tidied;
use crate::webhooks::courier;

pub struct Options {
    pub force: bool,
    pub dry_run: bool,
    /// Hosts to forget without clearing them.
    pub abandon: Vec<HostName>,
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
    /// Why each host that was missed could not be reached.
    pub faults: Vec<Error>,
    /// `None` for a dry run.
    pub outcome: Option<Outcome>,
}

/// `None` if the team was not up.
pub fn down(target: &Target, options: &Options, watcher: &mut dyn Watcher) -> Result<Option<Closed>> {
    let dir = TeamDir::of(&target.name)?;
    if !dir.path().exists() && target.find(watcher)?.card.is_none() {
        return Ok(None);
    }
    let card = Card::read(&dir)?.filter(|card| card.up);
    let is_awaited = |(name, outpost): &(&HostName, &Outpost)| outpost.is_used && !options.abandon.contains(name);
    crate::hosts::connect(
        card.iter().flat_map(|card| &card.hosts).filter(is_awaited).map(|(name, outpost)| (name, &outpost.host)),
    );
    let lock = if options.dry_run { None } else { Some(dir.lock()?) };
    let Some(Opened { mut site, team, listing }) = target.open(lock.as_ref(), watcher)? else { return Ok(None) };
    let nobody = Arc::new(Team {
        kinds: team.kinds.clone(),
        sweep: team.sweep.clone(),
        socket: team.socket.clone(),
        webhooks: team.webhooks.clone(),
        ..Team::empty(team.name.clone(), team.manifest.clone())
    });
    site.card.abandon(&options.abandon)?;
    super::hosts::warn_of_abandoned(&options.abandon, watcher);
    site.card.add_hosts(&nobody);
    let gaze = Gaze { is_detailed: true, is_dry: options.dry_run, only: None };
    let mut request = Request {
        flags: Wanted { force: options.force, ..Wanted::default() },
        closing: true,
        gaze,
        ..Request::default()
    };
    let pass = Pass::take(&mut site, nobody, Some(listing), &request)?;
    request.gaze.is_detailed = false;
    let is_open = |kill: &&Kill| {
        !pass.snapshot.agents.get(&kill.agent).is_some_and(|seen| seen.history.record.dormant && seen.pane.is_none())
    };
    let (kills, swept) = (pass.plan.kills().filter(is_open).cloned().collect(), pass.plan.swept().cloned().collect());
    let Some(lock) = lock else {
        return Ok(Some(Closed {
            trees: worktrees::tidy(&site.dir, Some(&team), Some(&site.card.id), false)?,
            site,
            kills,
            swept,
            unsent: Vec::new(),
            faults: pass.snapshot.faults(),
            outcome: None,
        }));
    };

    supervisor::stop(&site.dir, &lock);
    site.ledger.is_optional = true;
    site.card.closing = true;
    let _ = site.card.write(&site.dir);
    let summary = summary::summarise(&site, &team, &pass.snapshot)?;
    site.ledger.store_summary(&summary)?;
    let mut run = Run::new(&mut site, request, options.patience, None);
    let mut outcome = run.converge(lock, pass, watcher)?;
    if !site.card.hosts.is_empty() {
        let _lock = site.dir.lock()?;
        if Card::read(&site.dir)?.is_some_and(|card| card.closing) {
            outcome.faults.extend(super::hosts::leave_unused(&mut site, &outcome.last.team, &outcome.last.snapshot)?);
        }
        super::hosts::add_way_out(&mut outcome);
    }
    let mut trees = Vec::new();
    if outcome.exit() == Exit::Done {
        summary::announce_finish(&site, &team, &summary)?;
        courier::last_attempt(&site).err().into_iter().for_each(|error| watcher.warn(&error.message));
        trees = finish(&mut site, &team, outcome.last.snapshot.here.server)?;
    } else if outcome.last.verdicts.iter().any(|verdict| verdict.finding != Finding::Unreachable) {
        // What was held back goes on as a team. If only a host was missed, the team stays on its way down.
        let lock = site.dir.lock()?;
        site.card.closing = false;
        if Card::read(&site.dir)?.is_some_and(|card| card.up && card.closing)
            && site.card.write(&site.dir).is_ok()
            && team.is_supervised()
        {
            supervisor::ensure(&site, &lock)?;
        }
    }
    Ok(Some(Closed {
        faults: outcome.faults.clone(),
        unsent: site.ledger.unsent()?,
        site,
        kills,
        swept,
        trees,
        outcome: Some(outcome),
    }))
}

fn finish(site: &mut Site, team: &Team, server: Option<i32>) -> Result<Vec<Tidied>> {
    let lock = site.dir.lock()?;
    let listing = site.tmux.list()?;
    let is_another_life = Card::read(&site.dir)?
        .is_some_and(|card| card.up && card.id != site.card.id && crate::site::has_panes(&listing, &card.id));
    if is_another_life || crate::site::has_panes(&listing, &site.card.id) {
        return Err(
            Error::failed(format!("team {} was applied again while it went down", site.card.name)).of(Class::Conflict)
        );
    }
    // This finds what no record tells of, such as the strays of a launch from before a lost ledger.
    supervisor::stop(&site.dir, &lock);
    let ended = end_strays(&site.card.id, server);
    summary::remove_secrets(&site.dir, &site.card, &site.ledger).and(ended)?;
    site.card = Card { up: false, closing: false, server: None, overrides: Default::default(), ..site.card.clone() };
    site.card.write(&site.dir)?;
    worktrees::tidy(&site.dir, Some(team), Some(&site.card.id), true)
}

pub fn end_strays(team: &TeamId, server: Option<i32>) -> Result<()> {
    let pids = list(family::end_marked(format!("{team}/"), server)?.iter().map(|member| member.pid));
    let error =
        || Error::failed(format!("the team's processes {pids} outlived KILL")).hint("run `ensemble down` again");
    if pids.is_empty() { Ok(()) } else { Err(error()) }
}
