//! `monitor`: a full-screen view of a team, or of every agent. A thin front, like `cli`.
//!
//! A thread observes (`scene`), and this one takes `keys`, starts their `actions` and draws (`view`).

mod actions;
mod inbox_view;
mod keys;
mod scene;
mod view;

use std::io::IsTerminal;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEvent, KeyEventKind};

use crate::base::error::{Context, Error, Result};
use crate::base::text::without_controls;
use crate::model::inbox::{ItemType, ShownItem};
use crate::ops::select::Target;
use crate::sys::process::Interrupt;
use scene::{Row, Scene, Subject};

const KEY_WAIT: Duration = Duration::from_millis(20);

enum Update {
    Scene(Scene),
    Message(String),
}

#[derive(Default)]
struct Monitor {
    scene: Scene,
    /// The selected row's key, which stays with its agent when rows move.
    selected: Option<String>,
    /// Whether a person has put the selection there.
    is_chosen: bool,
    /// When the selection last moved by itself.
    moved_at: Option<Instant>,
    /// How many lines of the selected item's text are scrolled away.
    scroll: usize,
    /// The command that awaits a yes, and the row that it is for.
    confirmation: Option<(&'static str, Row)>,
    draft: Option<Draft>,
    message: String,
    with_colours: bool,
}

/// A message or an answer that is being typed.
struct Draft {
    item: Option<ShownItem>,
    team: String,
    agent: String,
    is_to_all: bool,
    text: String,
}

impl Draft {
    fn new(team: String, agent: String, item: Option<ShownItem>) -> Draft {
        Draft { item, team, agent, is_to_all: false, text: String::new() }
    }

    fn to(&self) -> &str {
        if self.is_to_all { "all" } else { &self.agent }
    }
}

/// Without a team it shows every agent, and the items of every team.
pub fn run(team: Option<Target>, is_inbox: bool, with_colours: bool) -> Result<()> {
    if !std::io::stdout().is_terminal() || !std::io::stdin().is_terminal() {
        return Err(
            Error::usage("monitor needs a terminal").hint("`ensemble status` and `ensemble list` work without one")
        );
    }
    let interrupt = Interrupt::catch();
    // crossterm spins for ever on a terminal that has been closed, so the loop may never see the signal.
    std::thread::spawn(move || {
        while !interrupt.is_received() {
            std::thread::sleep(Duration::from_millis(200));
        }
        std::thread::sleep(Duration::from_millis(500));
        std::process::exit(0);
    });
    // This also installs a hook that restores the terminal on a panic.
    let mut terminal = take_terminal().context(|| "set up the terminal".into())?;
    let result =
        Monitor { with_colours, ..Monitor::default() }.show(&mut terminal, Subject { team, is_inbox }, &interrupt);
    let _ = terminal.show_cursor();
    let _ = restore_terminal();
    result.context(|| "use the terminal".into())
}

fn take_terminal() -> std::io::Result<DefaultTerminal> {
    let terminal = ratatui::try_init()?;
    ratatui::crossterm::execute!(std::io::stdout(), event::EnableBracketedPaste).map(|()| terminal)
}

fn restore_terminal() -> std::io::Result<()> {
    ratatui::crossterm::execute!(std::io::stdout(), event::DisableBracketedPaste).and(ratatui::try_restore())
}

impl Monitor {
    fn show(&mut self, terminal: &mut DefaultTerminal, subject: Subject, interrupt: &Interrupt) -> std::io::Result<()> {
        let (updates, received) = mpsc::channel();
        let select = scene::keep_observing(subject, updates.clone());
        let mut is_stale = true;
        while !interrupt.is_received() {
            for update in received.try_iter() {
                is_stale = true;
                match update {
                    Update::Scene(scene) => self.scene = scene,
                    Update::Message(message) => self.message = message,
                }
            }
            let before = self.selected.clone();
            self.follow_scene();
            if std::mem::take(&mut is_stale) {
                let mut overflow = 0;
                terminal.draw(|frame| overflow = view::draw(frame, self))?;
                self.scroll = self.scroll.min(overflow);
            }
            if event::poll(KEY_WAIT)? {
                is_stale = true;
                match event::read()? {
                    // A pasted line break must not send, and have the rest taken for keys.
                    Event::Paste(text) if let Some(draft) = &mut self.draft => draft.text += &without_controls(&text),
                    Event::Key(key @ KeyEvent { kind: KeyEventKind::Press, .. })
                        if !self.press(key, terminal, &updates)? =>
                    {
                        break;
                    }
                    _ => {}
                }
            }
            if self.selected != before {
                let _ = select.send(self.selected.clone());
            }
        }
        Ok(())
    }

    /// The items, and then the agents.
    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.scene.items.iter().chain(&self.scene.rows)
    }

    fn selection(&self) -> Option<(usize, &Row)> {
        self.rows().enumerate().find(|(_, row)| Some(&row.key) == self.selected.as_ref())
    }

    /// Until a person moves it, and whenever its row has gone, the selection goes to what needs them most.
    fn follow_scene(&mut self) {
        let urgent =
            self.scene.items.iter().find(|row| row.item.as_ref().is_some_and(|item| item.kind != ItemType::Reply));
        let stays = self.selection().is_some_and(|(_, row)| self.is_chosen || row.item.is_some() || urgent.is_none());
        // An observation that failed has no rows, and must not move the selection to another agent.
        if !stays && let Some(row) = urgent.or(self.scene.rows.first()).or(self.scene.items.first()) {
            self.moved_at = self.selected.is_some().then(Instant::now);
            (self.selected, self.is_chosen, self.scroll) = (Some(row.key.clone()), false, 0);
        }
    }
}
