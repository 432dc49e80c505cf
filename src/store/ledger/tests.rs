//! Ledgers of earlier formats, and damaged ones.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rusqlite::Connection;

use super::schema::{FORMAT, format, migrate};
use super::*;
use crate::model::delivery::{Delivery, Progress, Stage, brief_hash};
use crate::model::launch::Conversation;
use crate::model::message::{Manner, MessageKind, NewMessage};
use crate::model::record::{Closure, Record};
use crate::store::TeamDir;
use crate::store::environment::Environments;

const PAGE: u64 = 4096;
const TEAM: &str = "agents.a = { kind = 'claude', prompt = 'hello' }\nagents.b = { kind = 'claude', prompt = 'hello' }";

fn name(text: &str) -> AgentName {
    AgentName::parse(text).unwrap()
}

fn add(ledger: &Ledger, text: &str) -> Result<i64> {
    let recipients = [name("a")];
    let message = NewMessage {
        from: USER,
        to: "a",
        recipients: &recipients,
        sort: MessageKind::Message,
        text,
        key: None,
        sent_at: None,
        manner: Manner::Plain,
    };
    ledger.add_message(&message).map(|added| added.id)
}

fn texts(ledger: &Ledger) -> Vec<String> {
    ledger.messages(0, u32::MAX).unwrap().into_iter().map(|message| message.text.into()).collect()
}

struct Folder {
    dir: TeamDir,
    _root: tempfile::TempDir,
}

impl Folder {
    fn empty() -> Folder {
        let root = tempfile::tempdir().unwrap();
        let dir = TeamDir::at(root.path());
        // Without a list of secrets, every text would be withheld.
        Environments::own().write(&dir).unwrap();
        Folder { dir, _root: root }
    }

    /// `a` runs and `b` is stopped. Both have their briefs, and 300 messages wait for `a`.
    fn filled() -> Folder {
        let folder = Folder::empty();
        let mut ledger = folder.open();
        ledger.store_generation(Arc::new(crate::testing::team("agents.earlier.command = 'x'"))).unwrap();
        ledger.store_generation(Arc::new(crate::testing::team(TEAM))).unwrap();
        for agent in ["a", "b"] {
            let progress = Progress { brief: brief_hash("hello"), ..Progress::default() };
            let brief =
                Delivery::restore(Token::of_parts(&[agent.as_bytes()]), "hello".into(), Stage::Confirmed, progress);
            let mut record = Record::default();
            record.conversation = Some(Conversation { begun: true, ..Conversation::default() });
            if agent == "b" {
                record.begin_closing(Closure::Stop);
            }
            ledger.save([(&name(agent), &History { record, deliveries: vec![brief] })]).unwrap();
        }
        ledger.together(|| (1..=300).try_for_each(|number| add(&ledger, &format!("{number:0100}")).map(drop))).unwrap();
        drop(ledger);
        folder
    }

    fn open(&self) -> Ledger {
        Ledger::open(&self.dir, &self.dir.lock().unwrap()).unwrap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(self.file("ledger.db")).unwrap()
    }

    /// The pages that hold a table's rows, in order.
    fn pages_of(&self, table: &str) -> Vec<u64> {
        let db = Connection::open(self.file("ledger.db")).unwrap();
        let mut query =
            db.prepare("SELECT pageno FROM dbstat WHERE name = ? AND pagetype = 'leaf' ORDER BY path").unwrap();
        query.query_map([table], |row| row.get::<_, u32>(0)).unwrap().map(|page| page.unwrap().into()).collect()
    }

    fn overwrite(&self, page: u64) {
        let file = fs::File::options().write(true).open(self.file("ledger.db")).unwrap();
        file.write_all_at(&[0xa5; PAGE as usize], (page - 1) * PAGE).unwrap();
    }

    fn is_sound(&self) -> bool {
        salvage::is_sound(&Connection::open(self.file("ledger.db")).unwrap()).unwrap()
    }
}

/// Runs a query on every table and index.
fn read_everything(ledger: &mut Ledger) {
    assert!(ledger.generation().unwrap().unwrap().team.agents.contains_key("a"));
    for (name, history) in ledger.histories().unwrap() {
        // Otherwise its brief would be sent again. One with no record is read from its mark.
        assert!(history.brief().is_some(), "{name}");
    }
    ledger.mailboxes().and(ledger.next_batch(&name("a"), 0)).unwrap();
    texts(ledger);
    ledger.phase_progress().unwrap();
    ledger.unsent().and(ledger.next_event_at()).unwrap();
    ledger.summary().and(ledger.redact_delivered()).and(ledger.host_note("far")).unwrap();
}

#[test]
fn a_reader_reads_any_earlier_format_and_only_a_writer_migrates_it() {
    for earlier in 1..FORMAT {
        let folder = Folder::empty();
        let old = Connection::open(folder.file("ledger.db")).unwrap();
        migrate(&old, earlier).unwrap();
        let mut team = serde_json::json!(crate::testing::team(TEAM));
        team.as_object_mut().unwrap().retain(|key, _| !["webhooks", "hosts"].contains(&key.as_str()));
        old.execute("INSERT INTO generations VALUES (1, 0, ?)", [team.to_string()]).unwrap();
        old.execute("INSERT INTO messages VALUES (1, 0, 'a', 'user', 'done', NULL, 'kept')", []).unwrap();
        let before = folder.bytes();

        let mut reader = Ledger::read(&folder.dir).unwrap();
        read_everything(&mut reader);
        add(&reader, "dropped").unwrap();
        assert_eq!(Ledger::find_damage(&folder.dir).unwrap(), None);
        assert_eq!((texts(&reader), reader.damage()), (vec!["kept".into()], None));
        assert!(folder.bytes() == before);

        add(&Ledger::for_messages(&folder.dir).unwrap(), "new").unwrap();
        assert_eq!((format(&old).unwrap(), texts(&reader)), (FORMAT, vec!["kept".into(), "new".into()]));
    }
}

#[test]
fn a_reader_does_not_fold_the_log_into_the_file() {
    let folder = Folder::filled();
    add(&Ledger::for_messages(&folder.dir).unwrap(), "in the log").unwrap();
    let before = folder.bytes();
    assert_eq!(texts(&Ledger::read(&folder.dir).unwrap()).len(), 301);
    assert!(folder.bytes() == before);
}

#[test]
fn with_any_one_page_overwritten_a_reader_changes_nothing_and_a_writer_goes_on() {
    let sound = Folder::filled();
    let (bytes, team) = (sound.bytes(), fs::read(sound.file("ledger.db.team")).unwrap());
    for page in 1..=bytes.len() as u64 / PAGE {
        let folder = Folder::empty();
        fs::write(folder.file("ledger.db"), &bytes).and(fs::write(folder.file("ledger.db.team"), &team)).unwrap();
        folder.overwrite(page);
        let damaged = folder.bytes();

        let mut reader = Ledger::read(&folder.dir).unwrap();
        if page > 1 {
            read_everything(&mut reader);
        }
        assert!(Ledger::find_damage(&folder.dir).unwrap().is_some() && folder.bytes() == damaged, "page {page}");

        let mut writer = Ledger::reopen(&folder.dir).unwrap();
        assert!(add(&writer, "new").unwrap() > 300, "page {page}");
        read_everything(&mut writer);
        assert!(texts(&writer).contains(&"new".to_owned()), "page {page}");
        // Some indexes are used by none of those queries.
        if writer.damage().is_some() {
            assert!(folder.is_sound() && folder.file("ledger.db.damaged").exists(), "page {page}");
            assert!(texts(&writer).iter().any(|text| text.contains("is damaged")), "page {page}");
        }
    }
}

#[test]
fn only_the_messages_on_damaged_pages_are_lost() {
    let folder = Folder::filled();
    let pages = folder.pages_of("messages");
    let count = |page: u64| {
        let db = Connection::open(folder.file("ledger.db")).unwrap();
        db.query_row("SELECT ncell FROM dbstat WHERE pageno = ?", [page as u32], |row| row.get::<_, u32>(0)).unwrap()
    };
    let damaged = [pages[1], pages[4], pages[pages.len() - 1]];
    let kept = 300 - damaged.map(count).iter().sum::<u32>();
    damaged.into_iter().for_each(|page| folder.overwrite(page));

    let ledger = folder.open();
    assert_eq!(texts(&ledger).len(), kept as usize + 1);
    assert_eq!(ledger.mailboxes().unwrap()["a"].waiting, kept);
    assert!(ledger.message(300).unwrap().is_none());
    assert!(ledger.take_warning().unwrap().contains("may lack some messages") && ledger.take_warning().is_none());
    let aside = fs::read(folder.file("ledger.db.damaged")).unwrap();
    assert!(aside[((pages[1] - 1) * PAGE) as usize..][..PAGE as usize].iter().all(|&byte| byte == 0xa5));
}

#[test]
fn waiting_messages_outlive_the_table_of_their_recipients() {
    let folder = Folder::filled();
    folder.pages_of("inbox").into_iter().for_each(|page| folder.overwrite(page));
    let ledger = folder.open();
    add(&ledger, "new").unwrap();
    assert_eq!((ledger.damage().is_some(), ledger.mailboxes().unwrap()["a"].waiting), (true, 301));
}

#[test]
fn a_lost_brief_is_left_to_the_mark_or_else_uncertain() {
    let folder = Folder::filled();
    folder.overwrite(folder.pages_of("deliveries")[0]);
    let histories = folder.open().histories().unwrap();
    assert!(!histories.contains_key("a") && histories["b"].record.is_stopped());
    assert_eq!(histories["b"].brief().map(Delivery::stage), Some(Stage::Uncertain));
}

#[test]
fn a_row_that_cannot_be_decoded_is_dropped_and_no_earlier_team_takes_the_newest_ones_place() {
    let folder = Folder::filled();
    let db = Connection::open(folder.file("ledger.db")).unwrap();
    db.execute("UPDATE generations SET team = '{' WHERE number = 2", []).unwrap();
    fs::remove_file(folder.file("ledger.db.team")).unwrap();
    let mut ledger = folder.open();
    assert!(ledger.generation().unwrap().is_none());
    assert_eq!((texts(&ledger).len(), ledger.histories().unwrap().len()), (301, 2));
}

#[test]
fn a_file_that_is_cut_short_keeps_its_first_pages() {
    let folder = Folder::filled();
    let file = fs::File::options().write(true).open(folder.file("ledger.db")).unwrap();
    file.set_len(folder.pages_of("messages")[3] * PAGE).unwrap();
    let ledger = folder.open();
    assert!(texts(&ledger).len() > 100 && ledger.histories().unwrap().len() == 2 && folder.is_sound());
}

#[test]
fn writes_that_meet_damage_are_stored_together_and_once() {
    let folder = Folder::filled();
    folder.overwrite(folder.pages_of("hosts")[0]);
    let ledger = folder.open();
    ledger.together(|| add(&ledger, "once").and_then(|_| ledger.store_host_note("far", &HostNote::default()))).unwrap();
    assert_eq!((texts(&ledger).iter().filter(|text| *text == "once").count(), folder.is_sound()), (1, true));
}

#[test]
fn damage_that_only_a_reader_of_messages_meets_is_repaired_by_the_next_command() {
    let folder = Folder::filled();
    folder.overwrite(folder.pages_of("messages")[1]);
    assert!(folder.open().damage().is_none());
    texts(&Ledger::read_messages(&folder.dir).unwrap());
    assert!(folder.open().damage().is_some() && folder.is_sound());
}

#[test]
fn a_mistake_in_a_query_replaces_nothing() {
    let folder = Folder::filled();
    let ledger = folder.open();
    assert!(ledger.with(|db| db.execute_batch("SELECT nothing FROM nowhere")).is_err());
    assert!(ledger.damage().is_none() && !folder.file("ledger.db.damaged").exists());
}

#[test]
fn connections_that_are_open_during_a_repair_lose_no_write_and_repair_once() {
    for page in [Some(1), None, None, None, None] {
        let folder = Folder::filled();
        folder.overwrite(page.unwrap_or(folder.pages_of("messages")[1]));
        let start = std::sync::Barrier::new(4);
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let (folder, start) = (&folder, &start);
                scope.spawn(move || {
                    start.wait();
                    let ledger = Ledger::for_messages(&folder.dir).unwrap();
                    for number in 0..100 {
                        add(&ledger, &format!("new {writer} {number}")).unwrap();
                        if number == 10 && writer < 2 {
                            texts(&ledger);
                        }
                    }
                });
            }
        });
        let texts = texts(&folder.open());
        let count = |part: &str| texts.iter().filter(|text| text.contains(part)).count();
        assert_eq!((count("new ") - count("a new one"), count("is damaged"), folder.is_sound()), (400, 1, true));
    }
}

#[test]
fn what_was_read_ahead_does_not_hide_a_later_write() {
    let folder = Folder::filled();
    let (mut ledger, other) = (folder.open(), folder.open());
    ledger.read_ahead();
    assert_eq!(ledger.histories().unwrap(), other.histories().unwrap());
    ledger.read_ahead();
    other.save([(&name("c"), &History::default())]).unwrap();
    assert_eq!(ledger.histories().unwrap().len(), 3);
    ledger.read_ahead();
    ledger.save([(&name("d"), &History::default())]).unwrap();
    assert_eq!(ledger.histories().unwrap().len(), 4);
}
