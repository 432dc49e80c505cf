//! The diffs of agents' instructions, skills and files. Each is made once, however many copies have it.

use std::collections::HashMap;

use crate::base::diff::diff;
use crate::base::text::{one_line, with_visible_controls};
use crate::model::team::change::{Change, Edit};
use crate::model::team::role::ContentId;
use crate::ops::apply::Proposal;

/// A change's key, and its content before and after.
type Edited = (String, [Option<ContentId>; 2]);

pub struct ContentDiffs<'a> {
    proposal: &'a Proposal,
    known: HashMap<Vec<Edited>, (String, Vec<String>)>,
}

impl<'a> ContentDiffs<'a> {
    pub fn new(proposal: &'a Proposal) -> Self {
        ContentDiffs { proposal, known: HashMap::new() }
    }

    /// The first agent that has these changes, and their diff. Of an agent that `is_new`, only the instructions are shown.
    pub fn of(&mut self, agent: &str, changes: &[Change], is_new: bool) -> &(String, Vec<String>) {
        let edited = |change: &Change| match &change.edit {
            Edit::Hidden { texts, .. } if *texts != [None, None] && (!is_new || change.key == "instructions") => {
                Some((change.key.clone(), texts.clone()))
            }
            _ => None,
        };
        let Proposal { team, stored, earlier_contents, .. } = self.proposal;
        let text = |id: &Option<ContentId>| match id {
            Some(id) => {
                let of_teams = stored.iter().chain([team]).map(|team| &team.contents);
                of_teams.chain([earlier_contents]).find_map(|contents| contents.get(id))?.text()
            }
            None => Some(""),
        };
        let lines = |(key, [from, to]): &Edited| {
            let header = ["---", "+++"].map(|sign| format!("{sign} {}", one_line(key, 200)));
            Some(
                header
                    .into_iter()
                    .chain(diff(text(from)?, text(to)?).into_iter().map(|line| with_visible_controls(&line))),
            )
        };
        let known = self.known.entry(changes.iter().filter_map(edited).collect());
        known.or_insert_with_key(|edits| (agent.to_owned(), edits.iter().filter_map(lines).flatten().collect()))
    }
}
