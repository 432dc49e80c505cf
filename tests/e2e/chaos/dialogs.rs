//! Agents on both machines ask for permission. An answer reaches the dialog that it was given for, once, and no other.

use std::collections::{BTreeMap, BTreeSet};

use super::Team;
use super::mail::Mail;
use super::rig::{Rig, scripted};
use crate::support::Ran;

const NAME: &str = "dialogs";
const ASKERS: [&str; 2] = ["here", "there"];
/// What a person types in the pane, and no answer does.
const PERSON: &str = "p";

#[derive(Clone, Debug)]
struct Dialog {
    item: String,
    agent: String,
    /// No two dialogs have the same.
    command: String,
}

#[derive(Default)]
pub struct Dialogs {
    mail: Mail,
    asked: usize,
    /// The keys that may reach each command's dialog.
    given: BTreeMap<String, BTreeSet<&'static str>>,
    /// The last dialog of each agent that is known to have closed.
    closed: BTreeMap<String, Dialog>,
}

fn open(rig: &Rig) -> Vec<Dialog> {
    let items = rig.list(NAME, "inbox", "items");
    let dialogs = items.iter().filter(|item| item["type"] == "permission").filter_map(|item| {
        let command = item["text"].as_str().unwrap().lines().find_map(|line| line.strip_prefix("$ "))?;
        let [item, agent] = ["id", "agent"].map(|key| item[key].as_str().unwrap().to_owned());
        Some(Dialog { item, agent, command: command.to_owned() })
    });
    dialogs.collect()
}

fn has_key(rig: &Rig, dialog: &Dialog, key: &str) -> bool {
    rig.logged(NAME, &dialog.agent, "answer").contains(&format!("{}: {key}", dialog.command))
}

fn answer(dialog: &Dialog, key: &str) -> String {
    format!("answer {} {} --team {NAME}", dialog.item, if key == "y" { "--allow" } else { "--deny" })
}

impl Dialogs {
    fn give(&mut self, dialog: &Dialog, key: &'static str) -> String {
        self.given.entry(dialog.command.clone()).or_default().insert(key);
        answer(dialog, key)
    }

    /// An exit of 0 says that the key has arrived.
    fn judge(&mut self, rig: &Rig, dialog: &Dialog, key: &str, code: Option<i32>) {
        if code == Some(0) {
            assert!(has_key(rig, dialog, key), "{dialog:?} did not get {key}");
            self.closed.insert(dialog.agent.clone(), dialog.clone());
        }
    }

    fn answer_twice_at_once(&mut self, rig: &mut Rig, dialog: &Dialog) {
        for (key, child) in ["y", "n"].map(|key| (key, rig.world.spawn(&self.give(dialog, key)))) {
            let ran = Ran::from(child.wait_with_output().unwrap());
            assert!([0, 3].contains(&ran.code), "{ran:?}");
            self.judge(rig, dialog, key, Some(ran.code));
        }
        rig.count("two answers race", &dialog.command);
    }

    fn answer_in_pane(&mut self, rig: &mut Rig, dialog: &Dialog) {
        let agents = rig.list(NAME, "status", "agents");
        let agent = agents.iter().find(|agent| agent["name"] == *dialog.agent);
        let Some(pane) = agent.and_then(|agent| agent["pane"].as_str()) else { return };
        self.given.entry(dialog.command.clone()).or_default().insert(PERSON);
        rig.machines()[usize::from(dialog.agent == "there")].tmux(&format!("send-keys -t {pane} {PERSON}"));
        rig.wait_until("the person's key has arrived", |rig| has_key(rig, dialog, PERSON));
        self.answer_late(rig, dialog);
    }

    fn answer_late(&mut self, rig: &mut Rig, dialog: &Dialog) {
        rig.world.run(&answer(dialog, "y")).exits(3);
        rig.count("an answer comes after its dialog", &dialog.command);
    }
}

impl Team for Dialogs {
    fn name(&self) -> &'static str {
        NAME
    }

    fn manifest(&self, rig: &Rig) -> String {
        let agents = "[agents.here]\n[agents.there]\nhost = 'far'\n";
        format!("{}{agents}{}{}", scripted("bot", "always"), rig.host.table, rig.webhooks.table())
    }

    fn work(&mut self, rig: &mut Rig) {
        let dialogs = open(rig);
        let Some(dialog) = rig.random.choice(dialogs) else {
            let (to, first) = (ASKERS[rig.random.usize(..2)], self.asked);
            self.asked += 3;
            let needs: String = (first..self.asked).map(|number| format!("\nNEED run-{number}")).collect();
            return self.mail.send(rig, NAME, to, &needs);
        };
        match (rig.random.u8(..6), self.closed.get(&dialog.agent).cloned()) {
            (0, Some(earlier)) => self.answer_late(rig, &earlier),
            (1, _) => self.answer_twice_at_once(rig, &dialog),
            // An earlier answer may be on its way, and a person's key can get ahead of one.
            (2, _) if !self.given.contains_key(&dialog.command) => self.answer_in_pane(rig, &dialog),
            _ => {
                let key = if rig.random.bool() { "y" } else { "n" };
                let code = rig.cut_short(&self.give(&dialog, key));
                self.judge(rig, &dialog, key, code);
            }
        }
    }

    fn check(&mut self, rig: &mut Rig) {
        rig.wait_until("every dialog is answered", |rig| {
            let has_arrived = self.mail.has_arrived(rig, NAME);
            for dialog in open(rig) {
                let code = rig.world.run(&self.give(&dialog, "y")).code;
                self.judge(rig, &dialog, "y", Some(code));
            }
            let is_at_rest = |agent: &serde_json::Value| agent["state"] == "idle" || agent["state"] == "waiting";
            has_arrived && rig.list(NAME, "status", "agents").iter().all(is_at_rest)
        });
        self.mail.check(rig, NAME, &ASKERS);
        let mut answered = BTreeSet::new();
        for line in ASKERS.iter().flat_map(|agent| rig.logged(NAME, agent, "answer")) {
            let (command, key) = line.split_once(": ").unwrap();
            assert!(self.given.get(command).is_some_and(|keys| keys.contains(key)), "nobody gave {key:?} to {command}");
            assert!(answered.insert(command.to_owned()), "{command} was asked twice");
        }
    }

    fn excuses(&self, detail: &str) -> bool {
        detail.contains("dialog")
    }
}
