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
use crate::base::text::one_line;
use crate::ops::attach;
use crate::ops::select::Target;
use crate::process::Interrupt;
use crate::process::launcher::own_path;
use crate::tmux::Tmux;
use scene::{Row, Scene};

/// The last line always ends with this, which is how a monitor's pane is known to be open.
pub const READY: &str = "q quit";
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
    message: String,
    with_colours: bool,
}

/// Without a team it shows every agent.
pub fn run(team: Option<Target>, with_colours: bool) -> Result<()> {
    if !std::io::stdout().is_terminal() || !std::io::stdin().is_terminal() {
        return Err(
            Error::usage("monitor needs a terminal").hint("`ensemble status` and `ensemble list` work without one")
        );
    }
    let interrupt = Interrupt::catch();
    // This also installs a hook that restores the terminal on a panic.
    let mut terminal = ratatui::try_init().context(|| "set up the terminal".into())?;
    let result = Monitor { with_colours, ..Monitor::default() }.show(&mut terminal, team, &interrupt);
    let _ = terminal.show_cursor();
    let _ = ratatui::try_restore();
    result.context(|| "use the terminal".into())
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
        while !interrupt.came() {
            for item in inbox.try_iter() {
                is_stale = true;
                match item {
                    News::Scene(scene) => self.scene = scene,
                    News::Message(message) => self.message = message,
                }
            }
            let before = self.selected.clone();
            self.selected = self.scene.rows.get(self.index()).map(|row| row.key.clone());
            if std::mem::take(&mut is_stale) {
                terminal.draw(|frame| view::draw(frame, self))?;
            }
            if event::poll(KEY_WAIT)? {
                is_stale = true;
                if let Event::Key(key @ KeyEvent { kind: KeyEventKind::Press, .. }) = event::read()?
                    && !self.press(key, terminal, &news)?
                {
                    break;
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
        if let Some((verb, row)) = self.question.take() {
            if key.code == KeyCode::Char('y') {
                self.start(verb, &row, news);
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
            (KeyCode::Char('r' | 'x' | 's'), Some(Row { member: None, .. })) => {
                self.message = "That agent is in no team.".into()
            }
            (KeyCode::Char('r'), Some(row)) => self.question = Some(("redeliver", row)),
            (KeyCode::Char('x'), Some(row)) => self.question = Some(("stop", row)),
            (KeyCode::Char('s'), Some(row)) => self.start("start", &row, news),
            _ => {}
        }
        Ok(true)
    }

    /// Runs the command beside the view, and shows its most telling line when it ends.
    fn start(&mut self, verb: &'static str, row: &Row, news: &Sender<News>) {
        let (Some((team, agent)), news) = (row.member.clone(), news.clone()) else { return };
        self.message = format!("{verb} {agent} …");
        std::thread::spawn(move || {
            let ran = own_path().and_then(|program| {
                child::run(
                    Command::new(program).args([verb, "--json", "--team", &team, "--", &agent]),
                    b"",
                    Duration::from_secs(600),
                )
            });
            let said = ran.map_or_else(
                |error| error.to_string(),
                |output| {
                    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
                    let usual =
                        if output.status.success() { "done".into() } else { String::from_utf8_lossy(&output.stderr) };
                    one_line(result["agents"][0]["detail"].as_str().unwrap_or(&usual), 300)
                },
            );
            let _ = news.send(News::Message(format!("{verb} {agent}: {said}")));
        });
    }

    /// In the same tmux server the client switches. Anywhere else the monitor comes back when the user detaches.
    fn jump(&mut self, row: &Row, terminal: &mut DefaultTerminal) -> std::io::Result<()> {
        let Some((socket, pane)) = &row.place else {
            self.message = "That agent has no pane.".into();
            return Ok(());
        };
        let tmux = Tmux::at(socket.clone());
        if attach::is_inside(&tmux) {
            self.message =
                attach::switch(&tmux, &pane.to_string()).err().map(|error| error.message).unwrap_or_default();
            return Ok(());
        }
        ratatui::try_restore()?;
        let attached = attach::client(&tmux, &pane.to_string()).status();
        *terminal = ratatui::try_init()?;
        if !attached.is_ok_and(|status| status.success()) {
            self.message = "tmux could not attach to that pane.".into();
        }
        Ok(())
    }
}
