//! A world of its own for each test: a cleared environment, a scratch HOME and its own tmux server.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

pub mod account;
pub mod backlog;
pub mod host;
pub mod http;
pub mod lab;
pub mod repository;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const ENSEMBLE: &str = env!("CARGO_BIN_EXE_ensemble");

/// What a `World` runs: the program that `STRESS_PROGRAM` names, such as an optimised one, or else this build.
pub fn program_under_test() -> PathBuf {
    std::env::var_os("STRESS_PROGRAM").map_or(ENSEMBLE.into(), PathBuf::from)
}

/// A number from the environment, by which a test is made longer or varied.
pub fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number: {text}")))
}

/// For the start of a manifest whose supervisor is to end. It stays for as long as it keeps labels current.
pub const NO_LABELS: &str = "layout.labels = false\n";

pub struct World {
    root: tempfile::TempDir,
    pub home: PathBuf,
    /// The folder that commands run in. Its team is `app`.
    pub dir: PathBuf,
    pub env: Vec<(String, String)>,
    pub ensemble: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pane {
    pub id: String,
    pub pid: i32,
    pub session: String,
    pub window: String,
    /// Left, top, width and height. At a window's top, the line with its label counts as its own.
    pub rect: [u32; 4],
}

impl From<Output> for Ran {
    fn from(output: Output) -> Ran {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, code, "\n--- stdout\n{}--- stderr\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} in\n--- stdout\n{}--- stderr\n{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Each action of a JSON plan as `verb subject`.
    #[track_caller]
    pub fn actions(&self) -> Vec<String> {
        let subject = |action: &Value| {
            ["task", "agent", "window", "key"].iter().find_map(|key| action[key].as_str()).unwrap().to_owned()
        };
        self.json()["actions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|action| format!("{} {}", action["action"].as_str().unwrap(), subject(action)))
            .collect()
    }
}

/// A pasted prompt's headers, each with its text.
pub fn parts(prompt: &str) -> Vec<(String, String)> {
    let Some((_, id)) = prompt.lines().next().and_then(|line| line.strip_prefix("[ensemble: ")?.rsplit_once(", id "))
    else {
        return vec![(String::new(), prompt.to_owned())];
    };
    let mut parts: Vec<(String, Vec<&str>)> = Vec::new();
    for line in prompt.strip_suffix(' ').unwrap_or(prompt).split('\n') {
        match line.strip_prefix("[ensemble: ").and_then(|rest| rest.strip_suffix(id)?.strip_suffix(", id ")) {
            Some(header) => parts.push((header.to_owned(), Vec::new())),
            None => parts.last_mut().unwrap().1.push(line),
        }
    }
    parts.into_iter().map(|(header, lines)| (header, lines.join("\n"))).collect()
}

pub fn bot_program() -> PathBuf {
    let program = program_under_test().with_file_name("examples").join("scripted-agent");
    assert!(program.exists(), "{} is not built: run scripts/test, or `cargo build --examples`", program.display());
    program
}

/// The manifest's table for the scripted agent's kind, `bot`.
pub fn bot_kind() -> String {
    let program = bot_program();
    format!(
        "[kinds.bot]\ncommand = [{program:?}]\nready = 'READY>\\s*$'\nbusy = 'thinking'\nblocked = 'Allow this\\?'\nreceipt = 'GOT \\d+'\n\
         keys = {{ allow = ['y'], deny = ['n'], interrupt = ['Escape'] }}\n\
         exit = '/quit'\nstart = ['--session', '{{{{ conversation }}}}']\nresume = ['--resume', '{{{{ conversation }}}}']\n"
    )
}

/// The table that puts the scripted agent in the place of `claude`, whose usage is counted.
pub fn counted_kind() -> String {
    let program = bot_program();
    format!(
        "[kinds.claude]\ncommand = [{program:?}]\nargs = ['--transcript']\nready = 'READY>\\s*$'\ninput = '(?s)READY>(.*)$'\n\
         busy = 'thinking'\nexit = '/quit'\nmcp = []\nstart = ['--session', '{{{{ conversation }}}}']\n"
    )
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_up_to(60, what, condition);
}

#[track_caller]
pub fn wait_up_to(seconds: u64, what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_alive(pid: i32) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap().stdout;
    !state.trim_ascii().is_empty() && !state.trim_ascii().starts_with(b"Z")
}

pub fn signal(pid: i32, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal).unwrap();
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.retain(|file| file.is_file() && !file.is_symlink());
    files.sort();
    files
}

impl World {
    pub fn new() -> World {
        // macOS's own temporary folder is too long for a socket's path.
        World::under(if cfg!(target_os = "macos") { "/tmp".into() } else { std::env::temp_dir() })
    }

    pub fn under(parent: PathBuf) -> World {
        let root = tempfile::tempdir_in(parent).unwrap();
        let base = root.path().canonicalize().unwrap();
        let [home, dir, tmp, bin] = ["home", "app", "tmp", "bin"].map(|name| base.join(name));
        [&home, &dir, &tmp, &bin].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let text = |path: &Path| path.to_str().unwrap().to_owned();
        let env = [
            ("HOME", text(&home)),
            ("PATH", format!("{}:{}", text(&bin), std::env::var("PATH").unwrap())),
            ("TMPDIR", text(&tmp)),
            ("TMUX_TMPDIR", text(&tmp)),
            ("ENSEMBLE_STATE_DIR", text(&base.join("state"))),
            ("SHELL", "/bin/sh".into()),
            ("LANG", "C.UTF-8".into()),
            ("TERM", "xterm".into()),
        ];
        let env = env.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        World { root, home, dir, env, ensemble: program_under_test() }
    }

    pub fn base(&self) -> PathBuf {
        self.root.path().canonicalize().unwrap()
    }

    pub fn state(&self) -> PathBuf {
        self.base().join("state")
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.unset(key);
        self.env.push((key.to_owned(), value.to_owned()));
    }

    pub fn unset(&mut self, key: &str) {
        self.env.retain(|(own, _)| own != key);
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap_or_default()
    }

    /// Writes team.toml, with the kind `bot` if it is used.
    pub fn manifest(&self, text: &str) {
        self.write("team.toml", format!("{text}\n{}", if text.contains("'bot'") { bot_kind() } else { String::new() }));
    }

    #[track_caller]
    pub fn edit(&self, from: &str, to: &str) {
        let text = self.read("team.toml");
        assert!(text.contains(from), "no {from:?} in {text}");
        self.write("team.toml", text.replacen(from, to, 1));
    }

    /// Puts a shell script first on PATH. It replaces an earlier one in one step, since that may be about to run.
    pub fn program(&self, name: &str, script: &str) -> PathBuf {
        let (path, draft) = (self.base().join("bin").join(name), self.base().join(format!("{name}.new")));
        // A file that this process had open for writing while another thread forked could not be run.
        let written = Command::new("sh")
            .args(["-c", "printf '#!/bin/sh\\n%s\\n' \"$1\" >\"$0\""])
            .arg(&draft)
            .arg(script)
            .status();
        assert!(written.unwrap().success());
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(&self.dir).stdin(Stdio::null());
        command
    }

    /// Runs ensemble. `line` is split as a shell would.
    pub fn run(&self, line: &str) -> Ran {
        self.command(&self.ensemble).args(shlex::split(line).unwrap()).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        self.run(line).exits(0)
    }

    pub fn spawn(&self, line: &str) -> Child {
        self.command(&self.ensemble)
            .args(shlex::split(line).unwrap())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    #[track_caller]
    pub fn plan(&self) -> Vec<String> {
        self.ok("apply --dry-run --json").actions()
    }

    pub fn try_tmux(&self, line: &str) -> Ran {
        self.command("tmux").arg("-u").args(shlex::split(line).unwrap()).output().unwrap().into()
    }

    #[track_caller]
    pub fn tmux(&self, line: &str) -> String {
        self.try_tmux(line).exits(0).out.trim_end().to_owned()
    }

    pub fn panes(&self) -> Vec<Pane> {
        let format = "'#{pane_id} #{pane_pid} #{session_name} #{window_name} #{pane_left} #{pane_top} #{pane_width} #{pane_height}'";
        let pane = |line: &str| {
            let words: Vec<&str> = line.split(' ').collect();
            let [left, top, width, height] = [4, 5, 6, 7].map(|at| words[at].parse().unwrap());
            let rect = if top == 1 { [left, 0, width, height + 1] } else { [left, top, width, height] };
            Pane {
                id: words[0].into(),
                pid: words[1].parse().unwrap(),
                session: words[2].into(),
                window: words[3].into(),
                rect,
            }
        };
        self.try_tmux(&format!("list-panes -a -F {format}")).out.lines().map(pane).collect()
    }

    /// The agent's entry in `status --json`.
    #[track_caller]
    pub fn agent(&self, name: &str) -> Value {
        let status = self.ok("status --json").json();
        status["agents"]
            .as_array()
            .unwrap()
            .iter()
            .find(|agent| agent["name"] == name)
            .unwrap_or_else(|| panic!("no {name} in {status}"))
            .clone()
    }

    #[track_caller]
    pub fn pane(&self, agent: &str) -> Pane {
        let id = self.agent(agent)["pane"].clone();
        self.panes().into_iter().find(|pane| id == pane.id).unwrap_or_else(|| panic!("{agent} has no pane"))
    }

    pub fn screen(&self, pane: &str) -> String {
        self.try_tmux(&format!("capture-pane -p -J -t {pane}")).out
    }

    #[track_caller]
    pub fn await_state(&self, agent: &str, state: &str) {
        wait_until(&format!("{agent} is {state}"), || self.agent(agent)["state"] == state);
    }

    /// What a scripted agent of the team `app` logged under `key`.
    pub fn logged(&self, agent: &str, key: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.home.join(format!("app.{agent}.log"))).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()?.get(key).cloned()).collect()
    }

    /// The briefs and messages that a scripted agent took, without their headers, the introduction and the trailing space.
    pub fn prompts(&self, agent: &str) -> Vec<String> {
        let prompts = self.logged(agent, "prompt");
        prompts
            .iter()
            .flat_map(|prompt| parts(prompt.as_str().unwrap()))
            .filter(|(header, _)| header != "your team")
            .map(|(_, text)| text)
            .collect()
    }

    /// Runs a command as an agent of the team `app` would.
    pub fn run_as(&self, agent: &str, line: &str) -> Ran {
        Ran::from(
            self.command(&self.ensemble)
                .args(shlex::split(line).unwrap())
                .env("ENSEMBLE_TEAM", "app")
                .env("ENSEMBLE_AGENT", agent)
                .output()
                .unwrap(),
        )
    }

    /// The items of `inbox --json`.
    pub fn inbox(&self) -> Vec<Value> {
        self.ok("inbox --json").json()["items"].as_array().unwrap().clone()
    }

    /// The same without the replies.
    pub fn items(&self) -> Vec<Value> {
        self.inbox().into_iter().filter(|item| item["type"] != "reply").collect()
    }

    /// The id of the agent's item that holds those words, and that item, once there is one.
    #[track_caller]
    pub fn await_item(&self, agent: &str, words: &str) -> (String, Value) {
        let mut found = None;
        wait_until(&format!("{agent} has an item with {words:?}"), || {
            found = self.inbox().into_iter().find(|item| {
                item["agent"] == agent && format!("{} {}", item["type"], item["text"].as_str().unwrap()).contains(words)
            });
            found.is_some()
        });
        found.map(|item| (item["id"].as_str().unwrap().to_owned(), item)).unwrap()
    }

    pub fn feed(&self) -> Vec<Value> {
        self.ok("feed --json").out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Ends a scripted agent's turn or dialog.
    pub fn release(&self, agent: &str) {
        fs::write(self.home.join(format!("app.{agent}.go")), "").unwrap();
    }

    /// The pid that a process wrote into a file, once it has.
    #[track_caller]
    pub fn pid_in(&self, file: &str) -> i32 {
        wait_until(&format!("{file} holds a pid"), || self.read(file).ends_with('\n'));
        self.read(file).trim().parse().unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.base().join("bin/tmux"));
        self.dir = self.base();
        if std::thread::panicking() {
            self.panes().iter().for_each(|pane| eprintln!("--- {pane:?}\n{}", self.screen(&pane.id).trim_end()));
            eprint!("{}", self.try_tmux("-L terminal capture-pane -p").out);
        }
        for team in self.state().join("teams").read_dir().into_iter().flatten().flatten() {
            let _ = self.command(&self.ensemble).args(["down", "--force"]).arg(team.file_name()).output();
        }
        let sockets = self.base().join(format!("tmp/tmux-{}", nix::unistd::getuid()));
        for socket in sockets.read_dir().into_iter().flatten().flatten() {
            let _ = self.command("tmux").arg("-S").arg(socket.path()).arg("kill-server").output();
        }
    }
}
