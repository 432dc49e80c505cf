//! Counts the tokens in a conversation's transcripts, from where the last count stopped.

use std::fs::File;
use std::path::Path;

use super::{ProgramFiles, lines};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::model::usage::meter::{Followed, Spend, Tally};
use crate::model::usage::{Tokens, Usage};

/// Answers that are closer together than this many milliseconds go into one `Spend`.
const SPEND_SPAN: u128 = 1000;
/// Beyond this many spends, answers are added to the last one, so that a long transcript takes constant memory.
const MAX_SPENDS: usize = 256;

impl ProgramFiles {
    /// Returns what the transcripts have gained.
    pub fn count(self, home: &Path, conversation: &mut Followed, now: Time) -> Vec<Spend> {
        let Followed { files, floor, has_cost, .. } = conversation;
        let (mut spends, mut at) = (Vec::new(), 0);
        while let Some(tally) = files.get_mut(at) {
            self.count_file(tally, now, |time, model, tokens| {
                if time > *floor {
                    add(&mut spends, time, &usage(tokens, (!*has_cost).then(|| model.unwrap_or("unnamed"))));
                }
            });
            let mut found = if at == 0 { self.adapter().subagent_transcripts(&tally.file) } else { Vec::new() };
            // A subagent whose transcript does not exist yet is looked for again in the next count.
            tally.subagents.retain(|id| {
                let file = self.adapter().transcript_of(home, id);
                let is_missing = file.is_none();
                found.extend(file);
                is_missing
            });
            found.retain(|file| files.iter().all(|known| *known.file != *file));
            files.extend(found.into_iter().map(|file| Tally::new(StoredPath(file))));
            at += 1;
        }
        spends
    }

    /// An incomplete last line is left for the next count. A file that has become shorter is read from its start, and
    /// `Tally::add` passes over the answers that it has counted before.
    fn count_file(self, tally: &mut Tally, now: Time, mut visit: impl FnMut(Time, Option<&str>, Tokens)) {
        let Ok(length) = tally.file.metadata().map(|metadata| metadata.len()) else { return };
        if length == tally.read {
            return;
        }
        let Ok(file) = File::open(&*tally.file) else { return };
        if length < tally.read {
            tally.read = 0;
        }
        lines::forwards(&file, tally.read, |line| {
            if !line.has_newline {
                return Some(());
            }
            if let Some(answer) = self.adapter().answer(line, tally) {
                let (at, tokens) = (answer.at, tally.add(answer, now));
                if tokens.all() > 0 {
                    visit(at, tally.model.as_deref(), tokens);
                }
            }
            tally.read = line.end();
            None
        });
    }
}

/// `model` is `None` if the program reports the cost itself, so that these tokens need no price.
fn usage(tokens: Tokens, model: Option<&str>) -> Usage {
    match model {
        Some(model) => Usage { by_model: [(model.to_owned(), tokens)].into(), ..Usage::default() },
        None => Usage { reported: tokens, ..Usage::default() },
    }
}

fn add(spends: &mut Vec<Spend>, at: Time, usage: &Usage) {
    let is_full = spends.len() >= MAX_SPENDS;
    match spends.last_mut() {
        Some(last) if is_full || (last.at <= at && at.since(last.at).as_millis() < SPEND_SPAN) => {
            last.at = last.at.max(at);
            last.usage += usage;
        }
        _ => spends.push(Spend { at, usage: usage.clone() }),
    }
}

/// A model's name from a record, as it may be shown.
pub fn model_name(name: &str) -> String {
    crate::base::text::one_line(name, 100)
}
