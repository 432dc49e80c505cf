//! Each event arrives, under one id, though its receiver fails and its senders are killed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::rig::Rig;
use crate::support::http::Receiver;

pub struct Webhooks {
    receiver: Receiver,
    refusals: Arc<AtomicU8>,
    /// The events that it has taken, by their ids.
    taken: Arc<Mutex<BTreeMap<String, Value>>>,
    /// For each event that must arrive, some of its fields.
    pub expected: Vec<Value>,
}

impl Webhooks {
    pub fn start() -> Webhooks {
        let (refusals, taken) = (Arc::<AtomicU8>::default(), Arc::<Mutex<BTreeMap<_, _>>>::default());
        let receiver = Receiver::start({
            let (refusals, taken) = (refusals.clone(), taken.clone());
            move |posts| {
                if refusals.load(Ordering::SeqCst) > 0 {
                    refusals.store(refusals.load(Ordering::SeqCst).saturating_sub(1), Ordering::SeqCst);
                    return Some("503 Unavailable");
                }
                let event = &posts.last().unwrap().body;
                taken.lock().unwrap().insert(event["id"].to_string(), event.clone());
                Some("204 No Content")
            }
        });
        Webhooks { receiver, refusals, taken, expected: Vec::new() }
    }

    pub fn table(&self) -> String {
        format!("[[webhooks]]\nurl = '{}'\n", self.receiver.url)
    }

    pub fn refuse_next(&self, posts: u8) {
        self.refusals.store(posts, Ordering::SeqCst);
    }

    fn count(&self, fields: &Value) -> usize {
        let has_them = |event: &&Value| fields.as_object().unwrap().iter().all(|(key, value)| event[key] == *value);
        self.taken.lock().unwrap().values().filter(has_them).count()
    }
}

fn teams_with_webhooks(rig: &Rig) -> Vec<&'static str> {
    rig.teams.iter().copied().filter(|team| rig.world.read(&format!("{team}.toml")).contains("[[webhooks]]")).collect()
}

pub fn check(rig: &mut Rig) {
    for team in teams_with_webhooks(rig) {
        rig.wait_until(&format!("{team} has no unsent event"), |rig| rig.list(team, "status", "unsent").is_empty());
        rig.webhooks.expected.push(serde_json::json!({"team": team, "event": "started"}));
    }
    for fields in std::mem::take(&mut rig.webhooks.expected) {
        assert_eq!(rig.webhooks.count(&fields), 1, "{fields}");
    }
    let posts = rig.webhooks.receiver.posts();
    let taken = rig.webhooks.taken.lock().unwrap().clone();
    for post in posts {
        let id = post.body["id"].to_string();
        assert!(taken.get(&id).is_none_or(|event| *event == post.body), "two events have one id: {post:?}");
    }
}

pub fn check_down(rig: &Rig) {
    for team in teams_with_webhooks(rig) {
        assert_eq!(rig.webhooks.count(&serde_json::json!({"team": team, "event": "finished"})), 1, "{team}");
    }
    for post in rig.webhooks.receiver.posts() {
        let was_taken = rig.webhooks.taken.lock().unwrap().contains_key(&post.body["id"].to_string());
        assert!(was_taken, "this was refused, and never sent again: {post:?}");
    }
}
