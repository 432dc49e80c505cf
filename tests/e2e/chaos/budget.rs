//! An agent whose budget is spent in most storms, and raised after each. Every token is counted once.

use super::Team;
use super::mail::Mail;
use super::rig::{Rig, apply, scripted};
use crate::support::{counted_kind, files_under};

const NAME: &str = "budget";
/// What the scripted agent uses in a turn.
const TURN: u64 = 100;
const PLENTY: u64 = 1_000_000_000;

pub struct Budget {
    tokens: u64,
    mail: Mail,
}

impl Default for Budget {
    fn default() -> Budget {
        Budget { tokens: PLENTY, mail: Mail::default() }
    }
}

/// By its transcripts.
fn used(rig: &Rig) -> u64 {
    let transcripts = files_under(&rig.world.home.join(".claude/projects"));
    let answers = transcripts.iter().map(|file| std::fs::read_to_string(file).unwrap().matches("end_turn").count());
    TURN * answers.sum::<usize>() as u64
}

impl Budget {
    fn set(&mut self, rig: &Rig, tokens: u64) {
        self.tokens = tokens;
        rig.write_manifest(self);
        rig.world.ok(&apply(NAME, ""));
    }
}

impl Team for Budget {
    fn name(&self) -> &'static str {
        NAME
    }

    fn manifest(&self, rig: &Rig) -> String {
        let (defaults, kind, webhook) = (scripted("claude", "always"), counted_kind(), rig.webhooks.table());
        format!("{defaults}[agents.spender]\n[budget]\ntokens = {}\n{kind}hooks = false\n{webhook}", self.tokens)
    }

    fn work(&mut self, rig: &mut Rig) {
        self.mail.send(rig, NAME, "spender", "");
    }

    fn check(&mut self, rig: &mut Rig) {
        rig.wait_until("the messages have arrived, or the budget is spent", |rig| {
            used(rig) >= self.tokens || self.mail.has_arrived(rig, NAME)
        });
        if used(rig) >= self.tokens {
            rig.wait_until("the inbox says that it is spent", |rig| {
                rig.list(NAME, "inbox", "items").iter().any(|item| item["type"] == "limited")
            });
            assert!(used(rig) < self.tokens + 2 * TURN, "{} tokens are used of {}", used(rig), self.tokens);
            self.set(rig, PLENTY);
        }
        self.mail.check(rig, NAME, &["spender"]);
        rig.wait_until("the count is what was used", |rig| {
            rig.ask(NAME, "status")["usage"]["tokens"].as_u64().unwrap_or(0) == used(rig)
        });
        let turns = rig.random.u64(1..4);
        self.set(rig, used(rig) + turns * TURN);
    }

    fn excuses(&self, detail: &str) -> bool {
        detail.contains("budget")
    }
}
