//! What is stored of a team's inbox.

use serde::{Deserialize, Serialize};

use super::{Body, Item, ItemId, ItemType};
use crate::base::time::Time;
use crate::model::message::MessageId;

/// How many closed items are remembered, apart from messages.
const MOST_REMEMBERED: usize = 1000;

/// What has been done about a team's items. Each id has the message that its item is, or 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InboxRecord {
    pub team_id: String,
    /// Every message up to this id is dealt with. The time tells it from a message with the same id in a rebuilt
    /// ledger.
    pub floor: (MessageId, Time),
    closed: Vec<(ItemId, MessageId)>,
    /// The messages and notices that `[notify]` and webhooks have been told of.
    announced: Vec<(ItemId, MessageId)>,
}

impl Item {
    fn entry(&self) -> (ItemId, MessageId) {
        let message = if let (ItemType::Message, Body::Message(id, _)) = (self.kind, &self.body) { *id } else { 0 };
        (self.id.clone(), message)
    }
}

impl InboxRecord {
    pub fn new(team_id: &str) -> InboxRecord {
        InboxRecord { team_id: team_id.to_owned(), ..InboxRecord::default() }
    }

    pub fn closed(&self) -> impl Iterator<Item = &ItemId> {
        self.closed.iter().map(|(id, _)| id)
    }

    pub fn announced(&self) -> impl Iterator<Item = &ItemId> {
        self.announced.iter().map(|(id, _)| id)
    }

    pub fn close(&mut self, item: &Item) {
        remember(&mut self.closed, item);
    }

    pub fn announce(&mut self, item: &Item) {
        remember(&mut self.announced, item);
    }

    pub fn raise_floor(&mut self, message: MessageId, time: Time) {
        self.floor = (message, time);
        for list in [&mut self.closed, &mut self.announced] {
            list.retain(|(_, own)| *own == 0 || *own > message);
        }
    }
}

fn remember(list: &mut Vec<(ItemId, MessageId)>, item: &Item) {
    list.push(item.entry());
    if list.iter().filter(|(_, message)| *message == 0).count() > MOST_REMEMBERED
        && let Some(oldest) = list.iter().position(|(_, message)| *message == 0)
    {
        list.remove(oldest);
    }
}
