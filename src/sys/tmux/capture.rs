//! Reads many panes' screens in one call.

use std::collections::{BTreeMap, HashMap};

use super::Tmux;
use super::listing::Query;
use super::script::{Script, tmux};
use crate::base::digest::random_hex;
use crate::base::error::Result;
use crate::base::names::PaneId;
use crate::model::pane::{Depth, Listing, Screen};

impl Tmux {
    /// A pane that has closed meanwhile is left out.
    pub fn capture(&self, server: Option<i32>, panes: &[(PaneId, Depth)]) -> Result<HashMap<PaneId, Screen>> {
        let mut script = Script::for_server(server);
        let separator = add_captures(&mut script, &panes.iter().copied().collect())?;
        let reply = self.query(&script)?;
        if let Some(message) = reply.complaint.filter(|message| !has_gone(message)) {
            return Err(super::failed(&message));
        }
        let mut screens = parse_all(reply.output.split(&separator).skip(1));
        for (_, screen) in screens.iter_mut().filter(|(pane, _)| panes.contains(&(**pane, Depth::Rows))) {
            screen.history_lines = screen.scrolled.min(2000) as usize;
        }
        Ok(screens)
    }

    /// `list`, with these panes' screens from the same call. That saves a second call.
    /// The pane ids are a guess, so a screen is used only once the listing has shown who owns its pane.
    pub fn list_with_screens(&self, panes: &[(PaneId, Depth)]) -> Result<Listing> {
        if panes.is_empty() {
            return self.list();
        }
        self.await_orphans();
        let (query, mut script) = (Query::new()?, Script::for_server(None));
        query.add_to(&mut script);
        let depths: BTreeMap<PaneId, Depth> = panes.iter().copied().collect();
        let separator = add_captures(&mut script, &depths)?;
        let reply = self.query(&script)?;
        let mut parts = reply.output.split(&separator);
        match (query.parse(parts.next().unwrap_or_default()), &reply.complaint) {
            (Ok(listing), message) if message.as_ref().is_none_or(|message| message.starts_with("can't find pane")) => {
                let screens =
                    parse_all(parts).into_iter().filter_map(|(id, screen)| Some(((id, *depths.get(&id)?), screen)));
                Ok(Listing { screens: screens.collect(), ..listing })
            }
            _ => self.list(),
        }
    }
}

/// A pane has closed since it was listed, perhaps as the last of its server.
fn has_gone(complaint: &str) -> bool {
    ["can't find pane", "no current target", "server exited", "lost server"]
        .iter()
        .any(|words| complaint.starts_with(words))
        || super::is_no_server(complaint)
}

/// Returns the separator that precedes each pane's part of the output.
fn add_captures(script: &mut Script, panes: &BTreeMap<PaneId, Depth>) -> Result<String> {
    let separator = format!("|{}|", random_hex::<8>()?);

    for (pane, depth) in panes {
        let row = if matches!(depth, Depth::InputBox | Depth::Rows) { "#{cursor_y}" } else { "" };
        let facts =
            format!("{separator}#{{pane_id}} #{{cursor_x}},{row},#{{history_size}} #{{pane_tty}} #{{pane_title}}");
        let capture = |flags: &[&str]| {
            tmux!("display-message", "-p", "-t", pane, &facts)
                .then(tmux!("capture-pane", "-p", "-t", pane).with(flags.iter().copied()))
        };
        script.line(match depth {
            Depth::Screen => capture(&["-J"]),
            Depth::InputBox => capture(&["-e"]),
            Depth::Rows => capture(&["-S", "-2000"]),
            Depth::All => capture(&["-J", "-S", "-"]),
            // With wrapped lines joined, only a second capture tells where the screen begins.
            Depth::History => capture(&["-J", "-S", "-2000"]).then(capture(&["-J"])),
        });
    }
    Ok(separator)
}

/// A pane's second block is the visible part of its first.
fn parse_all<'a>(blocks: impl Iterator<Item = &'a str>) -> HashMap<PaneId, Screen> {
    let mut screens: HashMap<PaneId, Screen> = HashMap::new();
    for (pane, screen) in blocks.filter_map(parse) {
        match screens.get_mut(&pane) {
            Some(whole) => whole.history_lines = whole.text.lines().count().saturating_sub(screen.text.lines().count()),
            None => _ = screens.insert(pane, screen),
        }
    }
    screens
}

pub(super) fn parse(block: &str) -> Option<(PaneId, Screen)> {
    let (facts, screen) = block.split_once('\n')?;
    let mut facts = facts.splitn(4, ' ');
    let (pane, mut numbers) = (PaneId::parse(facts.next()?)?, facts.next()?.split(','));
    let (cursor_column, cursor_row) =
        (numbers.next()?.parse().ok()?, numbers.next()?.parse::<u16>().ok().map(usize::from));
    let scrolled = numbers.next()?.parse().ok()?;
    let tty = facts.next()?.to_owned();
    let mut style = Style::default();
    let lines: Vec<String> = screen.lines().map(|line| style.plain(line)).collect();
    let text = lines.join("\n").trim_end_matches('\n').to_owned();
    let title = facts.next().unwrap_or_default().trim().to_owned();
    Some((pane, Screen { text, history_lines: 0, scrolled, title, cursor_column, cursor_row, tty }))
}

/// Attributes carry over from line to line.
#[derive(Default)]
struct Style {
    dim: bool,
    inverse: bool,
}

impl Style {
    fn plain(&mut self, line: &str) -> String {
        let mut cells: Vec<(char, bool)> = Vec::new();
        let mut any_dim = false;
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            match (c, chars.as_str().as_bytes().first()) {
                ('\x1b', Some(b'[')) => {
                    self.set(&chars.by_ref().skip(1).take_while(|c| !c.is_ascii_alphabetic()).collect::<String>())
                }
                // A hyperlink, which ends with ESC and a backslash.
                ('\x1b', Some(b']')) => _ = (chars.by_ref().find(|&c| c == '\x1b'), chars.next()),
                _ if c.is_control() && c != '\t' => {}
                _ => {
                    // The cursor is drawn as the placeholder's first letter in inverse.
                    any_dim |= self.dim && cells.len() >= 2;
                    cells.push((c, self.dim || c == ' ' || (self.inverse && cells.len() == 2)));
                }
            }
        }
        if any_dim && matches!(cells.first(), Some(('❯' | '›', _))) && cells.iter().skip(2).all(|&(_, faint)| faint)
        {
            cells.truncate(2);
        }
        cells.into_iter().map(|(c, _)| c).collect::<String>().trim_end_matches([' ', '\t']).to_owned()
    }

    fn set(&mut self, codes: &str) {
        let mut codes = codes.split(';');
        while let Some(code) = codes.next() {
            match code {
                "" | "0" => *self = Style::default(),
                "2" | "22" => self.dim = code == "2",
                "7" | "27" => self.inverse = code == "7",
                "38" | "48" | "58" => {
                    let operands = if codes.next() == Some("2") { 3 } else { 1 };
                    codes.nth(operands - 1);
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dim_placeholder_goes_and_a_draft_stays() {
        let plain = |line| Style::default().plain(line);
        assert_eq!(plain("\x1b[39m❯\u{a0}\x1b[7mO\x1b[0;2m\x1b[39mnce fixed, send a message"), "❯\u{a0}");
        assert_eq!(plain("\x1b[1m›\x1b[0m \x1b[2mAsk Codex to do anything\x1b[0m"), "›");
        assert_eq!(plain("❯\u{a0}\x1b[7mx\x1b[0m"), "❯\u{a0}x");
        assert_eq!(plain("❯\u{a0}\x1b[38;5;2mgreen\x1b[38;2;2;2;2m grey  "), "❯\u{a0}green grey");
        assert_eq!(plain("❯\u{a0}/mo\x1b[2mdel"), "❯\u{a0}/model");
    }
}
