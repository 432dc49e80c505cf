//! What the ledger keeps of messages, and for how long.

use std::collections::BTreeMap;

use super::Ledger;
use super::pruning::{EVENTS_KEPT, LIMIT, Limit, prune};
use crate::base::names::{AgentName, Token};
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Evidence, MarkEvidence, Stage};
use crate::model::message::{Added, Manner, MessageId, MessageKind, NewMessage, USER};
use crate::model::outbox::PendingEvent;
use crate::model::record::History;
use crate::model::team::webhook::{Topic, Webhook};
use crate::store::TeamDir;
use crate::store::environment::Environments;

const KEY: &str = "made-up-key-0123";

struct Fixture {
    folder: tempfile::TempDir,
    dir: TeamDir,
    ledger: Ledger,
}

fn name(name: &str) -> AgentName {
    AgentName::parse(name).unwrap()
}

impl Fixture {
    fn new() -> Fixture {
        let folder = tempfile::tempdir().unwrap();
        let dir = TeamDir::at(folder.path());
        let fixture = Fixture { ledger: Ledger::open(&dir, &dir.lock().unwrap()).unwrap(), dir, folder };
        fixture.store_list();
        fixture
    }

    fn store_list(&self) {
        let variables = [("API_KEY".into(), KEY.into())].into();
        let environments = Environments::default().updated(&variables, &BTreeMap::new(), &Default::default(), |_| true);
        environments.write(&self.dir).unwrap();
    }

    fn damage_list(&self) {
        std::fs::write(self.folder.path().join("environment.json"), "").unwrap();
    }

    fn go_down(&self) {
        self.ledger.redact_for_good(0).unwrap();
        self.dir.remove_secrets().unwrap();
    }

    fn add(&self, to: &[&str], sort: MessageKind, text: &str, key: Option<&str>) -> Added {
        let recipients: Vec<AgentName> = to.iter().map(|to| name(to)).collect();
        let (to, key) = (to.first().copied().unwrap_or(USER), key.map(str::to_owned));
        self.ledger
            .add_message(&NewMessage {
                from: "lead",
                to,
                recipients: &recipients,
                sort,
                text,
                key,
                sent_at: None,
                manner: Manner::Plain,
            })
            .unwrap()
    }

    fn send(&self, to: &[&str], text: &str) -> MessageId {
        self.add(to, MessageKind::Message, text, None).id
    }

    fn save(&self, agent: &str, delivery: &Delivery) {
        let history = History { deliveries: vec![delivery.clone()], ..History::default() };
        self.ledger.save([(&name(agent), &history)]).unwrap();
        self.ledger.redact_delivered().unwrap();
    }

    /// Takes the agent's messages as far as Enter.
    fn submit(&self, agent: &str) -> Delivery {
        let mut delivery = self.ledger.next_batch(&name(agent), 0).unwrap().unwrap();
        delivery.follow_mark(MarkEvidence::Pasted { enters: 1 });
        self.save(agent, &delivery);
        delivery
    }

    fn deliver(&self, agent: &str) -> Delivery {
        let mut delivery = self.submit(agent);
        delivery.weigh(Evidence::Answered, Time(1));
        self.save(agent, &delivery);
        delivery
    }

    fn deliver_and_retire(&self, agent: &str) {
        let mut delivery = self.deliver(agent);
        delivery.progress.retired = true;
        self.save(agent, &delivery);
    }

    fn live(&self, agent: &str) -> Vec<Delivery> {
        self.ledger.histories().unwrap().remove(agent).unwrap().deliveries
    }

    fn shown(&self, id: MessageId) -> String {
        self.ledger.message(id).unwrap().unwrap().text.into()
    }

    fn is_withheld(&self, id: MessageId) -> bool {
        self.ledger.message(id).unwrap().unwrap().text.is_withheld()
    }

    fn is_on_disk(&self, text: &str) -> bool {
        let read = |file| std::fs::read(self.folder.path().join(file)).unwrap_or_default();
        ["ledger.db", "ledger.db-wal"].iter().any(|file| String::from_utf8_lossy(&read(file)).contains(text))
    }

    fn numbers(&self, sql: &str) -> Vec<i64> {
        self.ledger.with(|db| db.prepare(sql)?.query_map([], |row| row.get(0))?.collect()).unwrap()
    }

    fn execute(&self, sql: &str) {
        self.ledger.with(|db| db.execute_batch(sql)).unwrap();
    }

    fn prune(&self, limit: Limit) -> Vec<MessageId> {
        let newest = self.ledger.last_message().unwrap();
        self.ledger.transaction(|db| prune(db, newest, &limit)).unwrap();
        self.numbers("SELECT id FROM messages")
    }
}

#[test]
fn a_delivery_is_read_back_whole_though_only_its_messages_hold_the_text() {
    let team = Fixture::new();
    for (to, text) in [("a", "first\r\n"), ("b", "not for a"), ("a", "second"), ("a", "third")] {
        team.send(&[to], text);
    }
    let delivery = team.submit("a");
    assert_eq!(team.numbers("SELECT length(text) FROM deliveries"), [0]);
    team.ledger.rename(&name("a"), &name("renamed")).unwrap();
    assert_eq!(team.live("renamed"), [delivery]);
}

#[test]
fn a_delivery_whose_messages_are_lost_is_not_pasted() {
    let team = Fixture::new();
    team.send(&["a"], "text");
    team.save("a", &team.ledger.next_batch(&name("a"), 0).unwrap().unwrap());
    team.execute("DELETE FROM messages");
    assert_eq!(team.live("a")[0].stage(), Stage::Failed);
}

#[test]
fn a_message_is_whole_until_its_last_recipient_has_it_and_is_never_shown_so() {
    let team = Fixture::new();
    let id = team.send(&["a", "b"], &format!("use {KEY} {}", "and so on ".repeat(1000)));
    assert!(team.deliver("a").text.contains(KEY) && team.shown(id).starts_with("use [secret]"));
    let mut last = team.submit("b");
    assert!(team.live("b")[0].text.contains(KEY));
    last.weigh(Evidence::Taken, Time(1));
    team.save("b", &last);
    assert!(!team.is_on_disk(KEY) && team.shown(id).starts_with("use [secret]"));
}

#[test]
fn a_result_is_never_stored_with_its_secret() {
    let team = Fixture::new();
    let id = team.add(&[], MessageKind::Done, &format!("it is {KEY}"), None).id;
    assert_eq!(team.ledger.result(id).unwrap(), "it is [secret]");
    assert!(!team.is_on_disk(KEY));
}

#[test]
fn a_message_that_waits_at_down_is_shown_redacted_and_resumed_whole() {
    let team = Fixture::new();
    let id = team.send(&["a"], KEY);
    team.go_down();
    assert_eq!(team.shown(id), "[secret]");
    team.ledger.begin_team(true).unwrap();
    assert!(team.ledger.next_batch(&name("a"), 0).unwrap().unwrap().text.contains(KEY));
    team.ledger.begin_team(false).unwrap();
    assert!(!team.is_on_disk(KEY));
}

#[test]
fn what_was_stored_without_the_list_is_withheld_until_that_is_back() {
    let team = Fixture::new();
    team.damage_list();
    let (plain, secret) = (team.send(&["a"], "plain"), team.send(&["a"], KEY));
    assert!(team.deliver("a").text.contains(KEY) && team.is_withheld(plain));
    team.go_down();
    assert!(team.is_withheld(secret));
    team.store_list();
    team.ledger.redact_delivered().unwrap();
    team.go_down();
    assert_eq!([team.shown(plain), team.shown(secret)], ["plain", "[secret]"]);
    assert!(!team.is_on_disk(KEY));
}

#[test]
fn what_an_earlier_release_stored_whole_is_shown_redacted_and_erased_at_down() {
    let team = Fixture::new();
    let id = team.send(&["a"], "text");
    team.deliver("a");
    team.execute(&format!("UPDATE messages SET text = '{KEY}'; UPDATE deliveries SET text = 'copy of {KEY}'"));
    assert_eq!((team.shown(id), &team.live("a")[0].text), ("[secret]".into(), &format!("copy of {KEY}")));
    team.go_down();
    assert!(!team.is_on_disk(KEY));
}

#[test]
fn a_key_still_knows_its_message_once_that_is_redacted_or_fetched() {
    let team = Fixture::new();
    let repeat = |text: &str| team.add(&["a"], MessageKind::Message, text, Some("k")).repeat;
    assert_eq!(repeat(KEY), None);
    team.deliver("a");
    assert_eq!([repeat(KEY), repeat("other")], [Some(true), Some(false)]);

    let host = Fixture::new();
    let repeat = |text: &str| host.add(&["a"], MessageKind::Message, text, Some("k")).repeat;
    repeat(KEY);
    host.ledger.forget_fetched(0, 1).unwrap();
    assert_eq!([repeat(KEY), repeat("other")], [Some(true), Some(false)]);
    assert!(!host.is_on_disk(KEY));
}

#[test]
fn pruning_keeps_what_waits_what_is_live_and_the_last_done() {
    let team = Fixture::new();
    team.send(&["a"], "delivered");
    team.deliver_and_retire("a");
    let waiting = team.send(&["b"], "waits");
    let live = team.send(&["c"], "in flight");
    team.submit("c");
    team.add(&[], MessageKind::Done, "outdated", None);
    let done = team.add(&[], MessageKind::Done, "result", None).id;
    let [pruned, kept] = ["one of a batch", "the other"].map(|text| team.send(&["a"], text));
    team.deliver_and_retire("a");

    assert_eq!(team.prune(Limit { messages: 1, ..LIMIT }), [waiting, live, done, kept]);
    assert_eq!(team.numbers("SELECT message FROM inbox"), [waiting, live, kept]);
    assert_eq!(team.numbers("SELECT id FROM deliveries ORDER BY id"), [2, 3]);
    assert_eq!(team.ledger.stages(kept).unwrap(), [(name("a"), Stage::Confirmed)]);
    assert_eq!(team.ledger.message(pruned).unwrap(), None);
}

#[test]
fn large_messages_are_pruned_by_their_size() {
    let team = Fixture::new();
    (0..5).for_each(|_| _ = team.send(&[], &"x".repeat(100_000)));
    assert_eq!(team.prune(Limit { bytes: 250_000, ..LIMIT }), [4, 5]);
    assert_eq!(team.prune(Limit { bytes: 1, ..LIMIT }), [5]);
}

#[test]
fn storing_messages_prunes_them() {
    let team = Fixture::new();
    team.send(&[], "oldest");
    team.execute(&format!(
        "INSERT INTO messages VALUES ({} + 99, 0, 'a', 'user', 'message', NULL, '')",
        LIMIT.messages
    ));
    let newest = team.send(&[], "newest");
    assert_eq!(team.numbers("SELECT id FROM messages"), [newest - 1, newest]);
}

#[test]
fn a_brief_is_kept_until_it_is_retired() {
    let team = Fixture::new();
    let mut brief = Delivery::of_brief(Token::random(team.dir.disk).unwrap(), "your task", false);
    team.save("a", &brief);
    assert_eq!(team.live("a")[0].text, "your task");
    brief.progress.retired = true;
    team.save("a", &brief);
    assert_eq!(team.numbers("SELECT count(*) FROM deliveries"), [0]);
}

#[test]
fn storing_an_event_prunes_the_oldest_that_were_sent() {
    let team = Fixture::new();
    team.execute(&format!(
        "INSERT INTO outbox (rowid, id, url, parcel)
         VALUES (1, 'failed', '', '{{}}'), (2, 'old', '', NULL), (3, 'sent', '', NULL), ({EVENTS_KEPT} + 1, 'last', '', NULL)"
    ));
    let hook = Webhook::default();
    let (id, topic, body) = ("new".to_owned(), Topic::Started, Default::default());
    let event = PendingEvent { id, topic, time: Time(1), hook, body, attempts: 0, due: None, cause: None };
    team.ledger.add_event(&event).unwrap();
    assert_eq!(team.numbers("SELECT rowid FROM outbox ORDER BY rowid"), [1, 3, EVENTS_KEPT + 1, EVENTS_KEPT + 2]);
}
