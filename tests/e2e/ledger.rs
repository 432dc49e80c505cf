//! A running team whose ledger is damaged, or of an earlier format.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use rusqlite::Connection;

use crate::supervision::{await_no_supervisor, supervisor};
use crate::support::{World, is_alive, signal, wait_until};

const PAGE: usize = 4096;
const READERS: [&str; 8] =
    ["apply --dry-run", "down --dry-run", "status", "report", "feed", "logs a", "webhooks", "gc"];

fn team(more: &str) -> World {
    let world = World::new();
    world.manifest(&format!("{}[agents.a]\nkind = 'bot'\nprompt = 'brief'\n{more}", crate::support::NO_LABELS));
    world.ok("apply");
    world
}

fn ledger(world: &World) -> PathBuf {
    world.state().join("teams/app/ledger.db")
}

/// Overwrites the root page of a table or an index. `sqlite_schema` is on the page that has the file's header.
fn damage(world: &World, table: &str) {
    // A supervisor must not cache the page between the checkpoint and the damage.
    let lock = fs::File::open(ledger(world).with_file_name("lock")).unwrap();
    lock.lock().unwrap();
    let db = Connection::open(ledger(world)).unwrap();
    let sql = "SELECT coalesce(max(rootpage), 1) FROM sqlite_schema WHERE name = ?";
    let page: u32 = db.query_row(sql, [table], |row| row.get(0)).unwrap();
    // Emptying the log also makes other processes drop the pages that they have cached.
    wait_until("every page is in the file", || {
        db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)) == Ok(0)
    });
    drop(db);
    let file = fs::File::options().write(true).open(ledger(world)).unwrap();
    file.write_all_at(&[0xa5; PAGE], u64::from(page - 1) * PAGE as u64).unwrap();
}

fn notices(world: &World) -> usize {
    world.feed().iter().filter(|message| message["text"].as_str().unwrap().contains("is damaged")).count()
}

#[test]
fn apply_send_and_down_go_on_whichever_table_is_damaged() {
    for table in ["messages", "agents", "deliveries", "live_deliveries", "generations", "waiting", "sqlite_schema"] {
        for first in ["apply", "send a hello", "down"] {
            let world = team("");
            let panes = world.panes();
            await_no_supervisor(&world);
            damage(&world, table);
            let mut said = world.ok(first).err;
            if first != "down" {
                said += &world.ok("apply").says("No changes").err;
                said += &world.ok("send a again").err;
                assert_eq!(world.panes(), panes, "{table}, {first}");
                let sent: &[&str] = if first == "apply" { &["brief", "again"] } else { &["brief", "hello", "again"] };
                assert_eq!(world.prompts("a"), sent, "{table}, {first}");
                said += &world.ok("down").err;
            }
            assert!(!is_alive(panes[0].pid), "{table}, {first}");
            assert_eq!((said.matches("is damaged").count(), notices(&world)), (1, 1), "{table}, {first}: {said}");
            assert!(ledger(&world).with_extension("db.damaged").exists());
        }
    }
}

#[test]
fn a_supervisor_that_has_the_ledger_open_repairs_it_and_goes_on() {
    for table in ["messages", "agents", "deliveries", "generations", "inbox", "sqlite_schema"] {
        let world = team("[agents.b]\nkind = 'bot'\nprompt = 'brief'\nrestart = 'always'");
        world.ok("send a WORK");
        world.ok("send a queued");
        let (a, b, pid) = (world.pane("a"), world.pane("b"), supervisor(&world).unwrap());
        damage(&world, table);
        signal(b.pid, Signal::SIGKILL);
        wait_until(&format!("b runs again, without {table}"), || world.logged("b", "start").len() == 2);
        world.release("a");
        world.ok("send a later --no-wait");
        wait_until("the message is delivered", || world.prompts("a").last().unwrap() == "later");
        let is_kept = !["messages", "sqlite_schema"].contains(&table);
        let sent: &[&str] = if is_kept { &["brief", "WORK", "queued", "later"] } else { &["brief", "WORK", "later"] };
        assert_eq!(world.prompts("a"), sent, "{table}");
        world.ok("apply").says("No changes");
        assert_eq!(
            (world.pane("a"), world.prompts("b"), supervisor(&world)),
            (a, vec!["brief".into()], Some(pid)),
            "{table}"
        );
        assert_eq!(notices(&world), 1, "{table}");
    }
}

#[test]
fn a_team_keeps_its_phase_and_no_prompt_is_repeated() {
    for tables in [&["course"][..], &["agents"], &["agents", "messages"]] {
        let world = team(
            "[agents.b]\nkind = 'bot'\n[[phases]]\nname = 'one'\nagents = ['a']\nprompt = 'first'\n\
             [[phases]]\nname = 'two'\nagents = ['b']\nprompt = 'second'",
        );
        world.ok("phase next");
        let panes = world.panes();
        tables.iter().for_each(|table| damage(&world, table));
        world.ok("send b hello");
        world.ok("apply");
        assert_eq!(world.ok("phase --json").json()["phase"], "two", "{tables:?}");
        assert_eq!((world.panes(), world.prompts("b")), (panes, vec!["second".into(), "hello".into()]), "{tables:?}");
        assert_eq!(notices(&world), 1, "{tables:?}");
    }
}

/// Runs every reader, and returns what each printed.
fn read_unchanged(world: &World) -> Vec<String> {
    let content = || ["db", "db-wal"].map(|ending| fs::read(ledger(world).with_extension(ending)).unwrap_or_default());
    let before = content();
    let read = |line: &&str| {
        let ran = world.ok(line);
        assert!(content() == before, "`{line}` changed the ledger");
        ran.out + &ran.err
    };
    READERS.iter().map(read).collect()
}

#[test]
fn readers_read_an_earlier_format_and_leave_it_so() {
    let world = team("");
    world.ok("send a hello");
    await_no_supervisor(&world);
    let to_first_format =
        "DROP TABLE outbox; DROP TABLE pauses; DROP TABLE summary; DROP TABLE redactions; DROP TABLE hosts;
        PRAGMA user_version = 1";
    Connection::open(ledger(&world)).unwrap().execute_batch(to_first_format).unwrap();
    let said = read_unchanged(&world);
    assert!(said[0].contains("No changes") && said[3].contains("hello") && said[4].contains("hello"), "{said:?}");
    assert!(!said.concat().contains("warning"), "{said:?}");
    world.ok("send a again");
    assert_eq!((world.prompts("a").len(), notices(&world)), (3, 0));
}

#[test]
fn readers_tell_of_damage_and_leave_the_repair_to_a_writer() {
    let world = team("");
    await_no_supervisor(&world);
    damage(&world, "messages");
    damage(&world, "deliveries");
    let said = read_unchanged(&world);
    assert!(said[0].contains("No changes") && said[..5].iter().all(|said| said.contains("is damaged")), "{said:?}");
    world.run("doctor").exits(1).says("is damaged");
    world.ok("apply").says("ledger.db.damaged");
    world.ok("doctor");
}

#[test]
fn readers_store_nothing_of_what_they_observe() {
    let world = team("");
    await_no_supervisor(&world);
    world.tmux("send-keys -t %0 WORK Enter");
    wait_until("it is in a turn", || world.screen("%0").contains("thinking"));
    assert!(read_unchanged(&world)[2].contains("working"));
}
