//! What an agent on a host asks of the machine that runs its team, which alone knows the whole team.

use serde::{Deserialize, Serialize};

use super::team::queue::Task;
use crate::base::names::Token;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub id: Token,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Status,
    Tasks,
    /// Its asker has chosen its id, so asking twice adds it once.
    AddTask(Task),
    /// The messages after this id, else the last few.
    Feed(Option<u32>),
}
