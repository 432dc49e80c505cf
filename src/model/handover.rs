//! What a role is told of the work that it takes over.

use super::transcript::{Entry, Event};
use crate::base::text::{one_line, without_controls};

/// How many characters of each prompt or answer are passed on, and how many bytes of all together.
const LONGEST_ENTRY: usize = 4000;
const LONGEST_EXCERPT: usize = 16_000;
const HEADER: &str = "[ensemble: ";
/// It follows a first prompt, and is no part of that.
const INTRODUCTION: &str = "[ensemble: your team";

pub struct Handover<'a> {
    /// The kind that did the work so far, and why it does not go on.
    pub kind: &'a str,
    pub why: &'a str,
    pub brief: Option<&'a str>,
    /// The end of its conversation, oldest first.
    pub entries: &'a [Entry],
    /// It had finished, so its brief is only background. Otherwise that is sent anew.
    pub is_done: bool,
}

impl Handover<'_> {
    pub fn text(&self) -> String {
        let Handover { kind, why, .. } = self;
        let state = if self.is_done {
            "It has finished its brief; do not do that again."
        } else {
            "Its files are in your folder as it left them. See first what is done, with `git status`, `git diff` and \
             `git log`, and do not repeat that."
        };
        let mut parts = vec![format!("Handover: you take over from an agent ({kind}) that {why}. {state}")];
        parts.extend(
            self.brief.filter(|_| self.is_done).map(|brief| format!("Its brief was:\n{}", without_controls(brief))),
        );
        let (mut excerpt, mut length) = (Vec::new(), 0);
        for line in self.entries.iter().rev().filter_map(|entry| self.line(&entry.event)) {
            length += line.len();
            if length > LONGEST_EXCERPT {
                break;
            }
            excerpt.push(line);
        }
        excerpt.dedup();
        excerpt.reverse();
        parts.extend((!excerpt.is_empty()).then(|| format!("The end of its conversation:\n{}", excerpt.join("\n"))));
        parts.join("\n\n")
    }

    fn line(&self, event: &Event) -> Option<String> {
        let (what, text) = match event {
            Event::Prompt(text) => {
                let own = text.split(INTRODUCTION).next()?.lines().filter(|line| !line.contains(HEADER));
                let own = own.collect::<Vec<_>>().join("\n");
                ("was told", Some(own).filter(|own| self.brief.is_none_or(|brief| brief.trim() != own.trim()))?)
            }
            Event::Said(text) | Event::Ended(text) => ("said", text.clone()),
            Event::ToolCall { name, said } if said.is_empty() => ("called", name.clone()),
            Event::ToolCall { name, said } => ("said", format!("{said} (and called {name})")),
            Event::Progress | Event::Interrupted | Event::Error(..) => return None,
        };
        (!text.trim().is_empty()).then(|| format!("- It {what}: {}", one_line(&text, LONGEST_ENTRY)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_brief_whole_and_the_newest_of_the_conversation_without_ids() {
        let mut events = vec![Event::Said("x".repeat(LONGEST_ENTRY))];
        events.extend((0..9).map(|number| Event::Said(format!("{number}{}", "y".repeat(3000)))));
        events.extend([
            Event::Prompt(
                "[ensemble: brief from user, id 0123]\nFix it\nnow\n[ensemble: your team, id 0123]\nYou are".into(),
            ),
            Event::Prompt("[ensemble: message 4 from user, id 4567]\nAdd a test".into()),
            Event::ToolCall { name: "Edit".into(), said: String::new() },
        ]);
        let entries: Vec<Entry> = events.into_iter().map(|event| Entry { time: None, event }).collect();
        let handover = Handover {
            kind: "claude",
            why: "is limited",
            brief: Some("Fix it\nnow"),
            entries: &entries,
            is_done: true,
        };
        let text = handover.text();
        assert!(
            text.contains("Its brief was:\nFix it\nnow\n")
                && text.ends_with("y\n- It was told: Add a test\n- It called: Edit")
        );
        assert!(!text.contains("[ensemble") && !text.contains("xx") && text.len() < LONGEST_EXCERPT + 1000);
    }
}
