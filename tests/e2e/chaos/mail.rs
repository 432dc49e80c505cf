//! Each message arrives once and in order, or is called uncertain for a reason.

use std::collections::BTreeSet;

use serde_json::Value;

use super::rig::Rig;

const PREFIX: &str = "note-";

#[derive(Default)]
pub struct Mail {
    sent: Vec<String>,
    /// The messages of earlier storms.
    judged: BTreeSet<i64>,
}

fn notes(rig: &Rig, team: &str) -> Vec<Value> {
    rig.feed(team).into_iter().filter(|message| message["text"].as_str().unwrap().starts_with(PREFIX)).collect()
}

impl Mail {
    /// Sends a message, and again under the same id, as a script does that cannot tell whether the first was stored.
    /// `more` follows its first line.
    pub fn send(&mut self, rig: &mut Rig, team: &str, to: &str, more: &str) {
        let id = format!("{PREFIX}{}", self.sent.len());
        let send = format!("send {to} '{id}{more}' --team {team} --id {id}");
        rig.cut_short(&send);
        let sent = rig.world.run(&format!("{send} --no-wait"));
        assert!([0, 3].contains(&sent.code), "{sent:?}");
        self.sent.push(id + more);
    }

    pub fn has_arrived(&self, rig: &Rig, team: &str) -> bool {
        notes(rig, team).iter().all(|message| message["delivery"] != "queued" && message["delivery"] != "submitted")
    }

    pub fn check(&mut self, rig: &mut Rig, team: &'static str, recipients: &[&str]) {
        rig.wait_until(&format!("no message of {team} is on its way"), |rig| self.has_arrived(rig, team));
        let feed = notes(rig, team);
        assert_eq!(
            feed.iter().map(|message| message["text"].as_str().unwrap()).collect::<Vec<_>>(),
            self.sent,
            "{team}"
        );
        for name in recipients {
            let mut taken = rig.prompts(team, name);
            taken.retain(|text| text.starts_with(PREFIX));
            taken.reverse();
            for message in feed.iter().filter(|message| message["to"] == *name) {
                let has_arrived = taken.pop_if(|text| message["text"] == text.trim_end()).is_some();
                let is_new = self.judged.insert(message["id"].as_i64().unwrap());
                match message["delivery"].as_str().unwrap() {
                    "confirmed" => assert!(has_arrived, "{team}: {message} is lost"),
                    "uncertain" => assert!(!is_new || rig.was_hit(team, name), "{team}: {message} has no excuse"),
                    _ => panic!("{team}: {message}"),
                }
            }
            assert_eq!(taken, [""; 0], "{team}.{name} has these twice or out of order");
        }
    }
}
