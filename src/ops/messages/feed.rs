//! `feed`: the team's messages in the order in which they were stored, also after it has gone down.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::base::error::Result;
use crate::engine::revive_supervisor;
use crate::machine::Alarms;
use crate::model::delivery::Stage;
use crate::model::message::{Message, MessageId};
use crate::model::team_info::TeamInfo;
use crate::ops::select::Target;
use crate::ops::{Quiet, status};
use crate::store::{Ledger, TeamDir, TeamInfoFile};

const PAGE: u32 = 500;
const SUPERVISOR_CHECK: Duration = Duration::from_secs(1);

pub enum Item<'a> {
    New(&'a Message),
    /// The delivery of a message that was shown earlier has come to an end.
    Settled(&'a Message),
}

pub struct Feed {
    dir: TeamDir,
    ledger: Ledger,
    /// The last message that was read.
    pub since: MessageId,
    pending: Pending,
}

/// Messages that were shown before their delivery ended.
#[derive(Default)]
pub struct Pending {
    /// Each with its stage at that time.
    shown: BTreeMap<MessageId, Option<Stage>>,
    /// The ledger's revision when they were last looked up. There may be thousands, so that waits for a change.
    revision: Option<i64>,
}

impl Pending {
    pub fn follow(&mut self, message: &Message) {
        if is_open(message) {
            self.shown.insert(message.id, message.delivery());
        }
    }
}

fn is_open(message: &Message) -> bool {
    message.delivery().is_some_and(Stage::is_open)
}

impl Feed {
    pub fn open(target: &Target, since: MessageId) -> Result<Feed> {
        let dir = target.dir()?;
        if !TeamInfo::read(&dir)?.is_some_and(|info| target.is(&info) && !info.is_on_host())
            && target.find(&mut Quiet)?.info.is_none()
        {
            return Err(target.not_running());
        }
        Ok(Feed { ledger: Ledger::read_messages(&dir)?, dir, since, pending: Pending::default() })
    }

    /// Leaves only the last `count` messages to be read.
    pub fn keep_last(&mut self, count: u32) -> Result<()> {
        self.since = self.since.max(self.start_before(MessageId::MAX, count)?);
        Ok(())
    }

    /// An open connection would go on reading a file that has been removed or set aside.
    pub fn is_current(&self) -> bool {
        self.ledger.is_current()
    }

    /// Tells once of damage that has kept messages from being read.
    pub fn take_warning(&self) -> Option<String> {
        self.ledger.take_warning()
    }

    pub fn last(&self) -> Result<MessageId> {
        self.ledger.last_message()
    }

    /// Changes whenever a message is stored or a delivery moves on. Only values of one `Feed` can be compared.
    pub fn revision(&self) -> Result<i64> {
        self.ledger.revision()
    }

    /// The id to read after, for the `count` messages before `before`. Pruning leaves gaps among old ids.
    pub fn start_before(&self, before: MessageId, count: u32) -> Result<MessageId> {
        self.ledger.message_before(before, count)
    }

    pub fn page_after(&self, since: MessageId) -> Result<Vec<Message>> {
        self.ledger.messages(since, PAGE)
    }

    /// Empty at the end.
    pub fn page(&mut self) -> Result<Vec<Message>> {
        let page = self.page_after(self.since)?;
        self.since = page.last().map_or(self.since, |last| last.id);
        Ok(page)
    }

    /// Removes from `pending`, and returns, the messages whose delivery has ended.
    pub fn settled(&self, pending: &mut Pending) -> Result<Vec<Message>> {
        let mut settled = Vec::new();
        let revision = Some(self.revision()?);
        if std::mem::replace(&mut pending.revision, revision) == revision {
            return Ok(settled);
        }
        for (id, shown) in std::mem::take(&mut pending.shown) {
            if self.ledger.stages(id)?.iter().all(|(_, stage)| Some(*stage) == shown) {
                pending.shown.insert(id, shown);
            } else if let Some(message) = self.ledger.message(id)? {
                pending.follow(&message);
                settled.extend((!is_open(&message)).then_some(message));
            }
        }
        Ok(settled)
    }

    /// Shows what is new since the last call. It ends early, with false, when `show` returns that.
    pub fn read(&mut self, show: &mut dyn FnMut(Item<'_>) -> bool) -> Result<bool> {
        let mut pending = std::mem::take(&mut self.pending);
        let settled = self.settled(&mut pending)?;
        self.pending = pending;
        if !settled.iter().all(|message| show(Item::Settled(message))) {
            return Ok(false);
        }
        loop {
            let page = self.page()?;
            if page.is_empty() {
                return Ok(true);
            }
            for message in &page {
                self.pending.follow(message);
                if !show(Item::New(message)) {
                    return Ok(false);
                }
            }
        }
    }

    /// Goes on until the team is down.
    pub fn follow(&mut self, target: &Target, show: &mut dyn FnMut(Item<'_>) -> bool) -> Result<()> {
        let mut checked = Instant::now();
        loop {
            let files = self.dir.stored_files().map(|file| (file.clone(), self.dir.disk.stamp(&file)));
            let is_up = TeamInfo::read(&self.dir)?.is_some_and(|info| info.is_up());
            if !self.read(show)? || !is_up {
                return Ok(());
            }
            if checked.elapsed() > SUPERVISOR_CHECK {
                if !self.is_current() {
                    (self.ledger, self.pending.revision) = (Ledger::read_messages(&self.dir)?, None);
                }
                self.revive(target);
                checked = Instant::now();
            }
            target.machine.wait(&Alarms { after: SUPERVISOR_CHECK, files: &files, ..Alarms::default() });
        }
    }

    /// Messages that wait need a supervisor, which may have been killed.
    pub fn revive(&self, target: &Target) {
        if !self.pending.shown.is_empty()
            && !target.machine.has_supervisor(&self.dir)
            && let Ok(Some((ctx, pass))) = status::look(target, status::Detail::States, &mut Quiet)
        {
            revive_supervisor(&ctx, &pass);
        }
    }
}
