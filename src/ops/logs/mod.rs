//! `logs`: an agent's conversation, or a process's output, also after it has ended.

mod read;

use super::Watcher;
use super::select::{self, Target};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, split_copy};
use crate::base::text::list;
use crate::engine::{Engine, Goal, Next, Pace, Round};
use crate::machine::context::TeamContext;
use crate::machine::hosts;
use crate::model::record::History;
use crate::model::secrets::Secrets;
use crate::model::snapshot::{ObservedAgent, Presence};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::plan::requeue::Requeue;
use crate::store::Ledger;
use crate::store::environment::{Environments, searchable};
use read::Cursor;

pub use read::{Item, ReadLog, Source};

/// With `last`, it begins that many items before the end. `show` returns false to stop following.
pub fn logs(
    target: &Target,
    who: &str,
    follow: bool,
    last: Option<usize>,
    watcher: &mut dyn Watcher,
    show: &mut dyn FnMut(Item) -> bool,
) -> Result<()> {
    let mut reader = Reader { who, follow, last, cursor: Cursor::default(), show };
    if super::status::watch(target, Some(who), watcher, |_, _| Ok(&mut reader))? == Some(Followed::ToItsEnd) {
        return Ok(());
    }
    let (dir, info) = target.info()?;
    let mut ledger = Ledger::read(&dir)?;
    let (team, mut histories) = (ledger.generation()?.ok_or_else(|| target.not_running())?.team, ledger.histories()?);
    let name = one_of(who, histories.keys().cloned().collect(), &target.name)?;
    let observed = ObservedAgent::new(name.clone(), histories.remove(&name).unwrap_or_default());
    reader.read(&mut TeamContext::of_info(target.machine, dir, info, ledger), &team, observed, false).map(drop)
}

/// The end of a log.
pub struct Tail {
    pub items: Vec<Item>,
    pub has_earlier: bool,
}

/// The last `count` items.
pub fn tail(target: &Target, who: &str, count: usize, watcher: &mut dyn Watcher) -> Result<Tail> {
    let mut items = Vec::new();
    let show = &mut |item| {
        items.push(item);
        true
    };
    logs(target, who, false, Some(count + 1), watcher, show)?;
    let earlier = items.len().saturating_sub(count);
    Ok(Tail { items: items.split_off(earlier), has_earlier: earlier > 0 })
}

struct Reader<'a> {
    who: &'a str,
    follow: bool,
    last: Option<usize>,
    cursor: Cursor,
    show: &'a mut dyn FnMut(Item) -> bool,
}

#[derive(PartialEq)]
enum Followed {
    ToItsEnd,
    /// The rest is in the ledger.
    UntilDown,
}

impl Goal for &mut Reader<'_> {
    type Output = Followed;
    const PACE: Pace = Pace::WATCH;

    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<Followed>> {
        let Some(pass) = round?.pass() else { return Ok(Next::Finish(Followed::UntilDown)) };
        let names = pass.team.agents.keys().chain(pass.snapshot.agents.keys()).cloned().collect();
        let name = one_of(self.who, names, &pass.team.name)?;
        pass.snapshot.fault_of(&name).map_or(Ok(()), Err)?;
        let observed =
            pass.snapshot.agents.get(&name).cloned().unwrap_or_else(|| ObservedAgent::new(name, History::default()));
        let goes_on = self.follow && (observed.is_running() || pass.plan.will_launch(&observed.name));
        let wants_more = self.read(engine.ctx, &pass.team, observed, goes_on)?;
        Ok(if goes_on && wants_more { Next::Wait(Requeue::Screens, None) } else { Next::Finish(Followed::ToItsEnd) })
    }
}

impl Reader<'_> {
    /// Shows what is new. Returns whether more is wanted.
    fn read(&mut self, ctx: &mut TeamContext, team: &Team, observed: ObservedAgent, goes_on: bool) -> Result<bool> {
        let last_output = std::fs::read_to_string(ctx.dir.last_output(&observed.name)).unwrap_or_default();
        let is_all_here =
            observed.pane.is_none() && observed.transcript().is_none() && observed.presence != Presence::Unknown;
        let host = observed.launch().map_or(observed.host.clone(), |launch| launch.host.clone());
        let mut call = ReadLog {
            observed,
            cursor: std::mem::take(&mut self.cursor),
            goes_on,
            last: self.last.take(),
            last_output,
        };
        let secrets =
            if Environments::were_removed(&ctx.dir) { secrets_after_down(&ctx.info) } else { ctx.dir.secrets() };
        let wants_more;
        (wants_more, self.cursor) = if host.is_none() || is_all_here {
            (call.read(&ctx.tmux, &secrets, self.show)?, call.cursor)
        } else {
            // After `down` the team has no hosts, and the transcript is still there.
            ctx.info.add_hosts(team, &ctx.machine.host_name());
            let (items, cursor) = hosts::ask(ctx, team, &host, call)?;
            (items.into_iter().all(|item| (self.show)(Item { text: secrets.redact(&item.text), ..item })), cursor)
        };
        Ok(wants_more)
    }
}

/// A transcript outlasts the team's list. What stands in for that is what an `apply` from this shell would store.
fn secrets_after_down(info: &TeamInfo) -> Secrets {
    let declared =
        super::worktrees::resolve(&info.manifest, &info.overrides, &info.ports).map(|resolved| resolved.secret_values);
    Environments::own().secrets().and(searchable(declared.unwrap_or_default()))
}

pub(super) fn one_of(who: &str, mut names: Vec<AgentName>, team: &str) -> Result<AgentName> {
    names.sort();
    names.dedup();
    let copies: Vec<&AgentName> =
        names.iter().filter(|name| split_copy(name).is_some_and(|(own, _)| own == who)).collect();
    match (names.iter().find(|name| &***name == who), &copies[..]) {
        (Some(name), _) | (None, &[name]) => Ok(name.clone()),
        (None, []) => Err(select::no_such_agent(team, who, names.iter().map(|name| &**name))),
        (None, copies) => {
            Err(Error::usage(format!("`{who}` is several agents")).hint(format!("name one: {}", list(copies))))
        }
    }
}
