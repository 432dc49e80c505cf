//! `monitor`: a full-screen view of a team, or of every agent. A thin front, like `cli`.
//!
//! A thread observes (`scene`), this one takes keys and draws (`view`), and each action is an ensemble command.

mod scene;
mod view;

use std::io::IsTerminal;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use crate::base::child;
use crate::base::error::{Context, Error, Result};
use crate::base::text::{one_line, without_controls};
use crate::ops::select::Target;
use crate::sys::process::Interrupt;
use crate::sys::process::launch::own_path;
use scene::{Row, Scene};

const KEY_WAIT: Duration = Duration::from_millis(20);

enum News {
    Scene(Scene),
    Message(String),
}

#[derive(Default)]
struct Monitor {
    scene: Scene,
    /// The selected row's key, which stays with its agent when rows move.
    selected: Option<String>,
    /// The command that awaits a yes, and the row that it is for.
    question: Option<(&'static str, Row)>,
    draft: Option<Draft>,
    message: String,
    with_colours: bool,
}

/// A message that is being typed.
struct Draft {
    team: String,
    agent: String,
    is_to_all: bool,
    text: String,
}

impl Draft {
    fn to(&self) -> &str {
        if self.is_to_all { "all" } else { &self.agent }
    }
}

/// Without a team it shows every agent.
pub fn run(team: Option<Target>, with_colours: bool) -> Result<()> {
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
    let result = Monitor { with_colours, ..Monitor::default() }.show(&mut terminal, team, &interrupt);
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
    fn show(
        &mut self,
        terminal: &mut DefaultTerminal,
        team: Option<Target>,
        interrupt: &Interrupt,
    ) -> std::io::Result<()> {
        let (news, inbox) = mpsc::channel();
        let select = scene::keep_observing(team, news.clone());
        let mut is_stale = true;
        while !interrupt.is_received() {
            for item in inbox.try_iter() {
                is_stale = true;
                match item {
                    News::Scene(scene) => self.scene = scene,
                    News::Message(message) => self.message = message,
                }
            }
            let before = self.selected.clone();
            // An observation that failed has no rows, and must not move the selection to another agent.
            if let Some(row) = self.scene.rows.get(self.index()) {
                self.selected = Some(row.key.clone());
            }
            if std::mem::take(&mut is_stale) {
                terminal.draw(|frame| view::draw(frame, self))?;
            }
            if event::poll(KEY_WAIT)? {
                is_stale = true;
                match event::read()? {
                    // A pasted line break must not send, and have the rest taken for keys.
                    Event::Paste(text) => {
                        self.draft.iter_mut().for_each(|draft| draft.text += &without_controls(&text))
                    }
                    Event::Key(key @ KeyEvent { kind: KeyEventKind::Press, .. })
                        if !self.press(key, terminal, &news)? =>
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

    fn index(&self) -> usize {
        self.scene.rows.iter().position(|row| Some(&row.key) == self.selected.as_ref()).unwrap_or(0)
    }

    /// False to quit.
    fn press(&mut self, key: KeyEvent, terminal: &mut DefaultTerminal, news: &Sender<News>) -> std::io::Result<bool> {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return Ok(key.code != KeyCode::Char('c'));
        }
        self.message.clear();
        if let Some(draft) = self.draft.take() {
            self.draft = self.edit(draft, key.code, news);
            return Ok(true);
        }
        if let Some((verb, row)) = self.question.take() {
            if key.code == KeyCode::Char('y') {
                self.start(verb, row.member, None, news);
            }
            return Ok(true);
        }
        let (index, rows) = (self.index(), &self.scene.rows);
        let mut go =
            |to: usize| self.selected = rows.get(to.min(rows.len().saturating_sub(1))).map(|row| row.key.clone());
        match (key.code, rows.get(index).cloned()) {
            (KeyCode::Char('q') | KeyCode::Esc, _) => return Ok(false),
            (KeyCode::Up | KeyCode::Char('k'), _) => go(index.saturating_sub(1)),
            (KeyCode::Down | KeyCode::Char('j'), _) => go(index + 1),
            (KeyCode::Home, _) => go(0),
            (KeyCode::End, _) => go(usize::MAX),
            (KeyCode::Enter, Some(row)) => self.jump(&row, terminal)?,
            (KeyCode::Char('r' | 'x' | 's' | 'm'), Some(Row { member: None, .. })) => {
                self.message = "That agent is in no team.".into()
            }
            (KeyCode::Char('r'), Some(row)) => self.question = Some(("redeliver", row)),
            (KeyCode::Char('x'), Some(row)) => self.question = Some(("stop", row)),
            (KeyCode::Char('s'), Some(row)) => self.start("start", row.member, None, news),
            (KeyCode::Char('m'), Some(Row { member: Some((team, agent)), .. })) => {
                self.draft = Some(Draft { team, agent, is_to_all: false, text: String::new() })
            }
            _ => {}
        }
        Ok(true)
    }

    /// `None` once it is sent or given up.
    fn edit(&mut self, mut draft: Draft, key: KeyCode, news: &Sender<News>) -> Option<Draft> {
        match key {
            KeyCode::Esc => return None,
            KeyCode::Enter => {
                self.start("send", Some((draft.team.clone(), draft.to().to_owned())), Some(draft.text), news);
                return None;
            }
            KeyCode::Tab => draft.is_to_all = !draft.is_to_all,
            KeyCode::Backspace => _ = draft.text.pop(),
            KeyCode::Char(c) => draft.text.push(c),
            _ => {}
        }
        Some(draft)
    }

    /// Runs the command in the background, and shows one line of its output when it ends.
    fn start(
        &mut self,
        verb: &'static str,
        member: Option<(String, String)>,
        text: Option<String>,
        news: &Sender<News>,
    ) {
        let (Some((team, agent)), news) = (member, news.clone()) else { return };
        self.message = format!("{verb} {agent} …");
        std::thread::spawn(move || {
            let ran = own_path().and_then(|program| {
                child::run(
                    Command::new(program)
                        .args([verb, "--json", "--team", &team, "--", &agent])
                        .args(text.as_ref().map(|_| "-")),
                    text.unwrap_or_default().as_bytes(),
                    Duration::from_secs(600),
                )
            });
            let said = ran.map_or_else(
                |error| error.to_string(),
                |output| {
                    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
                    let usual =
                        if output.status.success() { "done".into() } else { String::from_utf8_lossy(&output.stderr) };
                    let detail = result["agents"][0]["detail"].as_str().or(result["recipients"][0]["detail"].as_str());
                    one_line(detail.unwrap_or(&usual), 300)
                },
            );
            let _ = news.send(News::Message(format!("{verb} {agent}: {said}")));
        });
    }

    /// In the same tmux server the client switches. Anywhere else the monitor comes back when the user detaches.
    fn jump(&mut self, row: &Row, terminal: &mut DefaultTerminal) -> std::io::Result<()> {
        let Some(place) = &row.place else {
            self.message = "That agent has no pane.".into();
            return Ok(());
        };
        if place.is_in_same_server() {
            self.message = place.switch(&place.pane.to_string()).err().map(|error| error.message).unwrap_or_default();
            return Ok(());
        }
        restore_terminal()?;
        let attached = place.client(&place.pane.to_string()).status();
        *terminal = take_terminal()?;
        if !attached.is_ok_and(|status| status.success()) {
            self.message = "tmux could not attach to that pane.".into();
        }
        Ok(())
    }
}
