use proptest::prelude::*;
use serde_json::json;

use super::variables::{is_credential, is_inherited_secret};
use super::*;

const KEY: &str = "sk-made-up-0123456789abcdef";

fn secrets(values: &[&str]) -> Secrets {
    Secrets::new(values.iter().map(|value| value.to_string()))
}

#[test]
fn a_secret_is_found_however_a_terminal_shows_it() {
    let secrets = secrets(&[KEY, "correct horse battery", "pässwörd"]);
    for (shown, redacted) in [
        ("key sk-made-up-01234\n56789abcdef.", "key [secret]."),
        ("│ sk-made-up-0  │\r\n│ 123456789ab │\n│ cdef │", "│ [secret] │"),
        ("  ⎿  s\n     k-made-up-0123456789abcdef", "  ⎿  [secret]"),
        ("correct horse\n  battery", "[secret]"),
        ("sk-\x1b[01;31mmade\x1b[m\x1b[K-up-01234\x0756789abcdef", "[secret]"),
        ("it is sk-made-up-0123…", "it is [secret]…"),
        ("ä päs\nswörd ö", "ä [secret] ö"),
    ] {
        assert_eq!(secrets.redact(shown), redacted);
    }
}

#[test]
fn what_only_resembles_a_secret_stays() {
    let text = "post gres, post\nman, post…";
    assert_eq!(secrets(&["postgres"]).redact(text), text);
}

#[test]
fn secrets_that_overlap_leave_no_part() {
    assert_eq!(secrets(&["abcdefgh", "efghijkl", "bcdefg"]).redact("<abcdefghijkl>"), "<[secret]>");
}

#[test]
fn a_screen_loses_the_end_of_a_secret_whose_start_has_scrolled_away() {
    assert_eq!(secrets(&[KEY]).redact_screen("  3456789\n  abcdef was it"), "  [secret] was it");
}

#[test]
fn redacting_twice_changes_nothing() {
    let secrets = secrets(&["secret"]);
    assert_eq!(secrets.redact(&secrets.redact("a secret")), "a [secret]");
    assert!(secrets.redact(WITHHELD).is_withheld());
}

#[test]
fn a_list_that_cannot_be_read_withholds_all_but_names() {
    let document = json!({"team": "app", "agents": [{"name": "a", "result": "text", "fault": ""}]});
    let withheld = json!({"team": "app", "agents": [{"name": "a", "result": WITHHELD, "fault": ""}]});
    assert_eq!(*secrets(&[KEY]).and(Secrets::unknown()).redact_json(&document), withheld.to_string());
}

#[test]
fn json_is_redacted_before_it_is_escaped() {
    let document = json!({"state": "run\"ning", "new_field": ["run\"ning"]});
    let redacted = json!({"state": "run\"ning", "new_field": ["[secret]"]});
    assert_eq!(*secrets(&["run\"ning"]).redact_json(&document), redacted.to_string());
}

#[test]
fn links_to_conversations_go_and_other_links_stay() {
    let secrets = secrets(&["hunter22"]).and_links();
    let text = "[a](https://claude.ai/code/session_01AB), chatgpt.com/c/1-2. hunter22 HTTPS://G.CO/gemini/share/x?y=1";
    assert_eq!(secrets.redact(text), "[a]([private link]), [private link]. [secret] [private link]");
    let public = "https://claude.ai/download https://chatgpt.com/codex https://example.com/share/1";
    assert_eq!(secrets.redact(public), public);
}

#[test]
fn no_prefix_or_ending_makes_a_key_public() {
    for key in ["GITHUB_PAT", "GITHUB_APP_PEM", "CI_DEPLOY", "RUNNER_CFG", "LC_HIDDEN", "XDG_HIDDEN", "PROD_ENV"] {
        assert!(is_inherited_secret(key, "ghp_madeUp0123456789abcdefgh"), "{key}");
    }
    for (key, value) in [
        ("GITHUB_REPOSITORY", "someone/parser"),
        ("LC_ALL", "en_GB.UTF-8"),
        ("NODE_ENV", "production"),
        ("BRANCH", "fix-the-parser-for-issue-1234"),
        ("PYTHONPATH", "/usr/lib/python3"),
    ] {
        assert!(!is_inherited_secret(key, value), "{key}");
    }
}

#[test]
fn a_word_or_a_path_is_no_credential() {
    assert!(is_credential("API_KEY", KEY));
    assert!(!is_credential("DB_PASSWORD", "postgres"));
    assert!(!is_credential("SSH_AUTH_SOCK", "/tmp/ssh-1234/agent.1"));
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn a_secret_is_found_at_any_width(before in "[ a-zé]{0,40}", width in 1..40_usize, margin in "( |│|>){0,3}") {
        let line: Vec<char> = format!("{before}{KEY}!").chars().collect();
        let rows: Vec<String> = line.chunks(width).map(|row| margin.chars().chain(row.iter().copied()).collect()).collect();
        let redacted = secrets(&[KEY]).redact_screen(&rows.join("\n"));
        prop_assert!(redacted.contains(SECRET) && !redacted.contains(|c: char| c.is_ascii_digit()), "{}", redacted);
    }
}
