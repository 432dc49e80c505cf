//! The tool calls in a transcript that still await their result. With no hook, they tell what a dialog asks.

use std::collections::HashSet;
use std::fs::File;

use serde_json::Value;

use super::lines;
use super::{MAX_RECORDS, MAX_SEARCH_BYTES};
use crate::agents::{Adapter, asks};
use crate::model::dialog::request::Request;
use crate::model::transcript::Event;

pub enum Call {
    Made { id: String, tool: String, input: Value },
    Ended(String),
}

/// The calls of the newest turn that have no result, newest first. `calls_in` reads one record.
pub fn open(adapter: &dyn Adapter, file: &File, calls_in: fn(&Value) -> Vec<Call>) -> Vec<Request> {
    let (mut open, mut ended, mut records) = (Vec::new(), HashSet::new(), 0);
    lines::backwards(file, MAX_SEARCH_BYTES, |line| {
        let entry = adapter.entry(line)?;
        records += 1;
        if !entry.is_open() || matches!(entry.event, Event::Prompt(_)) || records > MAX_RECORDS {
            return Some(());
        }
        for call in calls_in(&line.parse()?) {
            match call {
                Call::Ended(id) => _ = ended.insert(id),
                Call::Made { id, .. } if ended.contains(&id) => {}
                Call::Made { id, tool, input } => {
                    let (at, asks) = (entry.time.unwrap_or_default(), asks::of_call(&tool, &input));
                    open.push(Request { id, at, asks, is_awaited: false });
                }
            }
        }
        None
    });
    open
}
