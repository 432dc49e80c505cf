//! The limits and errors that only a screen tells of, since the turn has not ended.

use std::time::Duration;

use super::{Kind, Program};
use crate::base::time::{Time, parse_duration};
use crate::model::dialog::Purpose;
use crate::model::dialog::screen::DialogScreen;
use crate::model::pane::Screen;
use crate::model::refusal::{Limit, Refusal, RefusalCause};

const DAY_MINUTES: i64 = 24 * 60;
/// The zones that have a name in Gemini's words, in hours from UTC. Any other is written like GMT+5:30.
const ZONES: [(&str, i64); 15] = [
    ("UTC", 0),
    ("GMT", 0),
    ("AST", -4),
    ("ADT", -3),
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
    ("AKST", -9),
    ("AKDT", -8),
    ("HST", -10),
];

impl Kind {
    /// The limit or overload that Gemini's dialog reports. Its transcript has no record of it while the dialog is open.
    pub fn shown_quota_dialog(&self, screen: &Screen, now: Time) -> Option<Refusal> {
        let dialog = DialogScreen::read(self.program.filter(|program| *program == Program::Gemini)?, &screen.text);
        let has_stop = dialog.form.rows.iter().any(|row| row.label.starts_with("Stop"));
        let words = dialog.body.split_whitespace().collect::<Vec<_>>().join(" ");
        let message = words.split(" /").next().filter(|_| has_stop && dialog.purpose == Purpose::Menu)?;
        let cause = if message.starts_with("Usage limit reached for ") {
            let resets_at = message.split_once("Access resets at ").and_then(|(_, time)| next_time(time, now));
            RefusalCause::Limit(Limit { resets_at, is_for_model: true })
        } else {
            message.contains("experiencing high demand").then_some(RefusalCause::Passing)?
        };
        Some(Refusal::on_screen(message.to_owned(), cause))
    }

    /// The limit that Claude is waiting out within its turn, as it does with an API key or a gateway's token.
    pub fn shown_limit_retry(&self, screen: &Screen, now: Time) -> Option<Refusal> {
        let above = self.input_box(screen).filter(|_| self.program == Some(Program::Claude))?.above;
        // Its answers and past prompts have other marks than its spinner, or are indented.
        let line = above.lines().rfind(|line| !line.is_empty() && !line.starts_with([' ', '─']))?;
        let (_, message) = line.split_once(' ').filter(|_| !line.starts_with(['●', '⏺', '❯']))?;
        let (what, rest) = message.split_once(" · retrying in ").filter(|(what, _)| what.ends_with("limit reached"))?;
        let delay = parse_duration(rest.split(['(', '·']).next()?).ok();
        // It shows a long wait only roughly, and will try again itself.
        let resets_at = delay.map(|delay| now + delay + Duration::from_secs(1));
        let is_passing = what.to_lowercase().starts_with("rate limit");
        let cause = RefusalCause::Limit(Limit { resets_at, is_for_model: false });
        (!is_passing).then(|| Refusal::on_screen(what.to_owned(), cause))
    }

    /// Whether Claude says under its input box that it will go on after its limit.
    pub fn shows_own_resume(&self, screen: &Screen) -> bool {
        self.input_box(screen).is_some_and(|found| {
            ["Continuing auto", "Continuing shortly"].iter().any(|words| found.rest.contains(words))
        })
    }
}

/// The end of the next minute that reads like "3:45 PM PST.".
fn next_time(text: &str, now: Time) -> Option<Time> {
    let minutes = |text: &str| {
        let (hours, minutes) = text.split_once(':').unwrap_or((text, "0"));
        Some(i64::from(hours.parse::<u8>().ok()?) * 60 + i64::from(minutes.parse::<u8>().ok()?))
    };
    let mut words = text.split_whitespace();
    let (clock, half, zone) = (words.next()?, words.next()?, words.next()?.trim_end_matches('.'));
    let offset = match (zone.strip_prefix("GMT+"), zone.strip_prefix("GMT-")) {
        (Some(east), _) => minutes(east)?,
        (_, Some(west)) => -minutes(west)?,
        _ => ZONES.iter().find(|(name, _)| *name == zone)?.1 * 60,
    };
    let of_day = minutes(clock)? % 720 + if half == "PM" { 720 } else { 0 } - offset;
    let this_minute = now.0 / 60_000;
    Some(Time((this_minute + (of_day - this_minute).rem_euclid(DAY_MINUTES) + 1) * 60_000))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gemini(first_lines: &str) -> Option<RefusalCause> {
        let lines =
            first_lines.lines().chain(["/stats model for usage details", "", "● 1. Keep trying", "  2. Stop", ""]);
        let body: String = lines.map(|line| format!("│ {line:<58} │\n")).collect();
        let text = format!(" > go\n╭{0}╮\n{body}╰{0}╯", "─".repeat(60));
        let now = Time::parse("2027-01-04T09:00:30Z").unwrap();
        let kind = Kind::resolve("gemini", None).unwrap();
        kind.shown_quota_dialog(&Screen { text, ..Screen::default() }, now).map(|refusal| refusal.cause)
    }

    #[test]
    fn claude_s_retry_within_a_turn_is_a_limit_only_on_its_spinner_s_line() {
        let claude = |line: &str| {
            let text = format!("❯ go\n\n{line}\n\n────\n❯\n────\n  esc to interrupt");
            let screen = Screen { text, cursor_row: Some(5), cursor_column: 2, ..Screen::default() };
            Kind::resolve("claude", None).unwrap().shown_limit_retry(&screen, Time(0))
        };
        let limit = |resets_at| {
            let cause = RefusalCause::Limit(Limit { resets_at, is_for_model: false });
            Some(Refusal::on_screen("Usage limit reached".into(), cause))
        };
        for (line, expected) in [
            ("✻ Usage limit reached · retrying in 2h 5m (12:51am) · attempt 1/10", limit(Some(Time(7_501_000)))),
            ("✻ Usage limit reached · retrying in 17s · attempt 1/10", limit(Some(Time(18_000)))),
            ("✻ Usage limit reached · retrying in a while", limit(None)),
            ("✻ Rate limit reached · retrying in 17s · attempt 1/10", None),
            ("✻ API error · retrying in 17s · attempt 1/10", None),
            ("● Usage limit reached · retrying in 17s", None),
            ("● It says:\n  ✻ Usage limit reached · retrying in 17s", None),
        ] {
            assert_eq!(claude(line), expected, "{line}");
        }
    }

    #[test]
    fn gemini_s_dialog_gives_its_reset_in_any_zone() {
        for (words, reset) in [
            ("11:00\u{202f}AM UTC", Some("2027-01-04T11:01:00Z")),
            ("12:15 AM PST", Some("2027-01-05T08:16:00Z")),
            ("4:30 PM GMT+5:30", Some("2027-01-04T11:01:00Z")),
            ("4:30 PM on Mars", None),
        ] {
            let limit = Limit { resets_at: reset.and_then(Time::parse), is_for_model: true };
            let dialog = format!("Usage limit reached for gemini-3.8-flash.\nAccess resets at {words}.");
            assert_eq!(gemini(&dialog), Some(RefusalCause::Limit(limit)), "{words}");
        }
        assert_eq!(gemini("We are currently experiencing high demand."), Some(RefusalCause::Passing));
        assert_eq!(gemini("echo Usage limit reached for you"), None);
    }
}
