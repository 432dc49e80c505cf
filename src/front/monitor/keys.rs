//! What each key means in the monitor.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{Draft, Monitor, Row, Update};
use crate::model::inbox::{Reply, ReplyKind, ShownItem};

/// A key that comes sooner after the selection has moved by itself was meant for the item before.
const READING_TIME: Duration = Duration::from_millis(700);
const SCROLL_STEP: usize = 5;

impl Monitor {
    /// False to quit.
    pub(super) fn press(
        &mut self,
        key: KeyEvent,
        terminal: &mut DefaultTerminal,
        updates: &Sender<Update>,
    ) -> std::io::Result<bool> {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return Ok(key.code != KeyCode::Char('c'));
        }
        self.message.clear();
        if let Some(draft) = self.draft.take() {
            self.draft = self.edit(draft, key.code, updates);
            return Ok(true);
        }
        if let Some((verb, row)) = self.confirmation.take() {
            if key.code == KeyCode::Char('y') {
                self.run_command(verb, row.member, None, updates);
            }
            return Ok(true);
        }
        let (index, row) = self.selection().map_or((0, None), |(index, row)| (index, Some(row.clone())));
        match (key.code, row) {
            (KeyCode::Char('q') | KeyCode::Esc, _) => return Ok(false),
            (KeyCode::Up | KeyCode::Char('k'), _) => self.select(index.saturating_sub(1)),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.select(index + 1),
            (KeyCode::Home, _) => self.select(0),
            (KeyCode::End, _) => self.select(usize::MAX),
            (KeyCode::PageDown | KeyCode::Char(' '), _) => self.scroll += SCROLL_STEP,
            (KeyCode::PageUp | KeyCode::Char('b'), _) => self.scroll = self.scroll.saturating_sub(SCROLL_STEP),
            (KeyCode::Enter, Some(row)) => self.jump(&row, terminal)?,
            (KeyCode::Char(key), Some(Row { item: Some(item), member: Some((team, agent)), .. })) => {
                self.press_on_item(key, item, (team, agent), updates)
            }
            (KeyCode::Char('r' | 'x' | 's' | 'm'), Some(Row { member: None, .. })) => {
                self.message = "That agent is in no team.".into()
            }
            (KeyCode::Char('r'), Some(row)) => self.confirmation = Some(("redeliver", row)),
            (KeyCode::Char('x'), Some(row)) => self.confirmation = Some(("stop", row)),
            (KeyCode::Char('s'), Some(row)) => self.run_command("start", row.member, None, updates),
            (KeyCode::Char('m'), Some(Row { member: Some((team, agent)), .. })) => {
                self.draft = Some(Draft::new(team, agent, None))
            }
            _ => {}
        }
        Ok(true)
    }

    fn select(&mut self, index: usize) {
        let key = self.rows().take(index.saturating_add(1)).last().map(|row| row.key.clone());
        (self.selected, self.is_chosen, self.moved_at, self.scroll) = (key.or(self.selected.take()), true, None, 0);
    }

    fn press_on_item(&mut self, key: char, item: ShownItem, (team, agent): (String, String), updates: &Sender<Update>) {
        let takes = |kind: ReplyKind| item.actions.contains(&kind);
        let reply = match (key, key.to_digit(10)) {
            _ if self.moved_at.is_some_and(|at| at.elapsed() < READING_TIME) => {
                // The rest of a word that is being typed is no answer either.
                self.moved_at = Some(Instant::now());
                self.message = "This is a new item: read it, then press the key again.".into();
                return;
            }
            ('y', _) if takes(ReplyKind::Allow) => Reply::Allow,
            ('n', _) if takes(ReplyKind::Deny) => Reply::Deny(String::new()),
            ('d', _) if takes(ReplyKind::Dismiss) => Reply::Dismiss,
            (_, Some(number @ 1..)) if number as usize <= item.choices.len() => Reply::Choice(number as usize),
            ('m', _) if takes(ReplyKind::Text) || takes(ReplyKind::Deny) => {
                self.draft = Some(Draft::new(team, agent, Some(item)));
                return;
            }
            _ => return,
        };
        self.answer(&team, &item, reply, updates);
    }

    /// `None` once it is sent or given up.
    fn edit(&mut self, mut draft: Draft, key: KeyCode, updates: &Sender<Update>) -> Option<Draft> {
        match (key, &draft.item) {
            (KeyCode::Esc, _) => return None,
            (KeyCode::Enter, Some(item)) => {
                let reply = if item.actions.contains(&ReplyKind::Text) { Reply::Text } else { Reply::Deny };
                self.answer(&draft.team, item, reply(draft.text), updates);
                return None;
            }
            (KeyCode::Enter, None) => {
                self.run_command("send", Some((draft.team.clone(), draft.to().to_owned())), Some(draft.text), updates);
                return None;
            }
            (KeyCode::Tab, None) => draft.is_to_all = !draft.is_to_all,
            (KeyCode::Backspace, _) => _ = draft.text.pop(),
            (KeyCode::Char(c), _) => draft.text.push(c),
            _ => {}
        }
        Some(draft)
    }
}
