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
/// So do all further ones once there are this many, so that a long transcript takes constant memory.
const MOST_SPENDS: usize = 256;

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
            tally.subagents.retain(|id| self.adapter().transcript_of(home, id).map(|file| found.push(file)).is_none());
            found.retain(|file| files.iter().all(|known| *known.file != *file));
            files.extend(found.into_iter().map(|file| Tally::new(StoredPath(file))));
            at += 1;
        }
        spends
    }

    /// A last line that is incomplete is read again. So is a file that has become shorter, whose old answers are passed over.
    fn count_file(self, tally: &mut Tally, now: Time, mut visit: impl FnMut(Time, Option<&str>, Tokens)) {
        let length = tally.file.metadata().map(|metadata| metadata.len()).ok().filter(|length| *length != tally.read);
        let (Some(length), Some(file)) = (length, length.and_then(|_| File::open(&*tally.file).ok())) else { return };
        if length < tally.read {
            tally.read = 0;
        }
        lines::forwards(&file, tally.read, |line| {
            let Some(next) = line.next_start().filter(|next| *next <= length) else { return Some(()) };
            if let Some(answer) = self.adapter().answer(line, tally) {
                let (at, tokens) = (answer.at, tally.add(answer, now));
                if tokens.all() > 0 {
                    visit(at, tally.model.as_deref(), tokens);
                }
            }
            tally.read = next;
            None
        });
    }
}

/// Without a model, its program reports the cost.
fn usage(tokens: Tokens, model: Option<&str>) -> Usage {
    match model {
        Some(model) => Usage { by_model: [(model.to_owned(), tokens)].into(), ..Usage::default() },
        None => Usage { reported: tokens, ..Usage::default() },
    }
}

fn add(spends: &mut Vec<Spend>, at: Time, usage: &Usage) {
    let is_full = spends.len() >= MOST_SPENDS;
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
