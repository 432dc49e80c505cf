//! A scripted agent with a raw terminal and bracketed paste, like the real ones. It appends what happens to it to
//! `$HOME/TEAM.AGENT.log`, one JSON value to a line.
//!
//! Flags: `--dialog` (starts at one), `--dialog-on-paste`, `--then-draft TEXT` (in its box after a dialog),
//! `--mute` (prints no receipt), `--swallow N` (ignores N
//! Enters), `--die-on-paste`, `--session ID`, `--resume ID`, `--model NAME`. A prompt that holds `WORK` keeps it busy,
//! `BLANK` does so with its screen half drawn, and `ASK` raises a dialog. Each lasts until the file
//! `$HOME/TEAM.AGENT.go` appears. At `DIE` it ends before it takes the prompt. A line `EXEC command` is run by `sh`,
//! and its output is shown. A line `NEED command` raises a dialog that `y` or `n` answers, or with `--repaint` one that
//! is drawn again and again. With `--then COMMAND`, that runs after each prompt, which is in `$PROMPT`. Esc ends a turn.
//! With `--transcript` it records its turns as Claude does, each with 100 tokens.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use serde_json::json;

#[derive(PartialEq)]
enum Mode {
    Ready,
    Busy,
    HalfDrawn,
    Dialog,
}

struct Agent {
    args: Vec<String>,
    files: PathBuf,
    mode: Mode,
    input: Vec<u8>,
    pasting: bool,
    taken: u32,
    swallow: u32,
    said: String,
    /// The commands that it has yet to ask about, the next one last.
    needs: Vec<String>,
}

fn main() -> io::Result<()> {
    let variable = |key: &str| std::env::var(key).unwrap_or_default();
    let home = PathBuf::from(variable("HOME"));
    let files = home.join(format!("{}.{}.", variable("ENSEMBLE_TEAM"), variable("ENSEMBLE_AGENT")) + "log");
    let args: Vec<String> = std::env::args().skip(1).collect();
    let mut agent = Agent {
        args,
        files,
        mode: Mode::Ready,
        input: Vec::new(),
        pasting: false,
        taken: 0,
        swallow: 0,
        said: String::new(),
        needs: Vec::new(),
    };
    agent.swallow = agent.value("--swallow").and_then(|count| count.parse().ok()).unwrap_or(0);
    agent.mode = if agent.has("--dialog") { Mode::Dialog } else { Mode::Ready };
    agent.log(json!({"start": agent.args}))?;
    if let Some(id) = agent.value("--session") {
        fs::write(home.join(format!("{id}.conversation")), "")?;
    }
    if agent.value("--resume").is_some_and(|id| !home.join(format!("{id}.conversation")).exists()) {
        println!("No conversation found");
        std::process::exit(1);
    }
    let mut raw = tcgetattr(io::stdin())?;
    cfmakeraw(&mut raw);
    tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
    print!("\x1b[?2004h");
    agent.run()
}

impl Agent {
    fn has(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg == flag)
    }

    fn value(&self, flag: &str) -> Option<&String> {
        self.args.iter().skip_while(|arg| *arg != flag).nth(1)
    }

    fn log(&self, event: serde_json::Value) -> io::Result<()> {
        OpenOptions::new().create(true).append(true).open(&self.files)?.write_all(format!("{event}\n").as_bytes())
    }

    fn record(&self, role: &str, text: &str) -> io::Result<()> {
        let conversation = self.value("--session").or(self.value("--resume")).filter(|_| self.has("--transcript"));
        let Some(conversation) = conversation else { return Ok(()) };
        let now = jiff::Timestamp::now().to_string();
        let mut message = json!({"content": text});
        if role == "assistant" {
            let usage = json!({"input_tokens": 60, "output_tokens": 40});
            message =
                json!({"content": text, "id": now, "model": "scripted", "stop_reason": "end_turn", "usage": usage});
        }
        let folder = self.files.with_file_name(".claude/projects/scripted");
        fs::create_dir_all(&folder)?;
        let mut file =
            OpenOptions::new().create(true).append(true).open(folder.join(format!("{conversation}.jsonl")))?;
        file.write_all(format!("{}\n", json!({"type": role, "timestamp": now, "message": message})).as_bytes())
    }

    fn run(&mut self) -> io::Result<()> {
        let stdin = io::stdin();
        let mut buffer = vec![0; 1 << 16];
        // More would fill the pane's history, and tmux would trim that.
        let mut repaints = 0..300;
        loop {
            self.draw()?;
            while poll(
                &mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)],
                (self.mode != Mode::Ready).then_some(10_u16),
            )
            .unwrap_or(0)
                == 0
            {
                if self.mode != Mode::Ready && fs::remove_file(self.files.with_extension("go")).is_ok() {
                    self.input = self.value("--then-draft").map_or(self.input.clone(), |draft| draft.clone().into());
                    self.mode = Mode::Ready;
                    self.draw()?;
                } else if self.has("--repaint") && repaints.next().is_some() {
                    self.draw()?;
                }
            }
            let length = nix::unistd::read(stdin.as_fd(), &mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            if self.mode == Mode::Busy && buffer[..length] == *b"\x1b" {
                self.mode = Mode::Ready;
                self.log(json!({"interrupted": true}))?;
                continue;
            } else if let Some(command) = self.needs.pop() {
                self.log(json!({"answer": format!("{command}: {}", String::from_utf8_lossy(&buffer[..length]))}))?;
                self.mode = Mode::Busy;
                self.draw()?;
                self.mode = if self.needs.is_empty() { Mode::Ready } else { Mode::Dialog };
                continue;
            } else if self.mode == Mode::Dialog {
                self.log(json!({"dialog_keys": String::from_utf8_lossy(&buffer[..length])}))?;
                continue;
            }
            for &byte in &buffer[..length] {
                self.key(byte)?;
            }
        }
    }

    fn key(&mut self, byte: u8) -> io::Result<()> {
        match byte {
            b'\r' if !self.pasting => return self.enter(),
            3 if !self.pasting => std::process::exit(130),
            21 if !self.pasting => self.input.clear(),
            _ => self.input.push(byte),
        }
        if self.input.ends_with(if self.pasting { b"\x1b[201~" } else { b"\x1b[200~" }) {
            self.input.truncate(self.input.len() - 6);
            self.pasting = !self.pasting;
            if !self.pasting {
                self.log(json!({"paste": self.input.len()}))?;
                if self.has("--die-on-paste") {
                    std::process::exit(9);
                } else if self.has("--dialog-on-paste") {
                    self.mode = Mode::Dialog;
                }
            }
        }
        Ok(())
    }

    fn enter(&mut self) -> io::Result<()> {
        self.log(json!({"enter": true}))?;
        if self.swallow > 0 || self.input.is_empty() {
            self.swallow = self.swallow.saturating_sub(1);
            return Ok(());
        }
        let text = String::from_utf8_lossy(&std::mem::take(&mut self.input)).into_owned();
        if text == "/quit" {
            self.log(json!({"quit": true}))?;
            std::process::exit(0);
        } else if text.contains("DIE") {
            std::process::exit(9);
        }
        self.taken += u32::from(!self.has("--mute"));
        self.needs =
            text.lines().rev().filter_map(|line| Some(line.strip_prefix("NEED ")?.trim().to_owned())).collect();
        if text.contains("WORK") {
            self.mode = Mode::Busy;
        } else if text.contains("BLANK") {
            self.mode = Mode::HalfDrawn;
        } else if text.contains("ASK") || !self.needs.is_empty() {
            self.mode = Mode::Dialog;
        }
        self.log(json!({"prompt": text}))?;
        self.record("user", &text)?;
        self.said.clear();
        let then = self.value("--then").cloned();
        for command in text.lines().filter_map(|line| line.strip_prefix("EXEC ")).chain(then.as_deref()) {
            let mode = std::mem::replace(&mut self.mode, Mode::Busy);
            self.draw()?;
            let prompt = then.iter().map(|_| ("PROMPT", &text));
            let output = std::process::Command::new("/bin/sh").args(["-c", command]).envs(prompt).output()?;
            self.said += &String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).replace('\n', "\r\n");
            self.mode = mode;
        }
        self.record("assistant", "Finished.")
    }

    fn draw(&self) -> io::Result<()> {
        let input = String::from_utf8_lossy(&self.input[self.input.len().saturating_sub(60)..]).replace('\n', " ");
        let last = match self.mode {
            Mode::Ready => format!("READY> {input}"),
            Mode::Busy => "thinking".to_owned(),
            Mode::HalfDrawn => String::new(),
            Mode::Dialog => {
                self.needs.last().map(|command| format!("$ {command}\r\n")).unwrap_or_default() + "Allow this? [y/n]"
            }
        };
        let receipt = if self.taken > 0 { format!("GOT {}\r\n", self.taken) } else { String::new() };
        io::stdout().flush()?;
        // In one write, which `Stdout` would split at the last line.
        let mut out = fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
        out.write_all(format!("\x1b[H\x1b[2Jscripted agent\r\n{receipt}{}{last}", self.said).as_bytes())
    }
}
