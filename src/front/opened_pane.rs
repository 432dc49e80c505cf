//! Panes that an agent opens with tmux, as Claude does for its teammates.
//!
//! tmux gives a new pane the server's variables, and does not say who asked for it. So an agent's `tmux` is a shim. It
//! puts the pane's command and the caller's variables into a private file, and has the real tmux start a launcher,
//! whose arguments say whose the pane is.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use crate::base::digest::random_hex;
use crate::base::error::Result;
use crate::machine::local::program_link;
use crate::model::mark::{Claim, OPENED_PANE_COMMAND};
use crate::model::team_info::TeamInfo;
use crate::store::environment::Variables;
use crate::store::{TeamDir, TeamInfoFile, replace_private};
use crate::sys::process::launch::{LAUNCH_VARIABLE, Order, PANE_VARIABLES};
use crate::sys::process::marker;
use crate::sys::tmux::command_line::{CommandLine, PaneStart};
use crate::sys::tmux::{Tmux, shim};

/// These describe the caller's own terminal and shell.
const CALLER_VARIABLES: [&str; 6] = ["COLUMNS", "LINES", "PWD", "OLDPWD", "SHLVL", "_"];
/// Stands for the name of an order that could not be written. The pane's command follows it.
const NO_ORDER: &str = "-";
/// In such a pane, it has the value of the launch's own variable.
const OPENER_VARIABLE: &str = "ENSEMBLE_OPENED_BY";

/// Whether this process runs in a pane that its agent has opened.
pub fn is_inside() -> bool {
    std::env::var_os(OPENER_VARIABLE).is_some_and(|opener| Some(opener) == std::env::var_os(LAUNCH_VARIABLE))
}

fn complain(message: String) {
    let _ = writeln!(std::io::stderr(), "ensemble: {}", super::output::text(message));
}

fn failed_to_run(program: &OsStr, error: &std::io::Error) -> ExitCode {
    complain(format!("cannot run {}: {error}", program.display()));
    ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}

/// Becomes the real tmux. Only commands that start a pane on the team's own server are changed.
pub fn run_shim(args: &[OsString]) -> ExitCode {
    let Some(program) = shim::real_program() else {
        return failed_to_run(shim::NAME.as_ref(), &std::io::ErrorKind::NotFound.into());
    };
    let mut tmux = Command::new(&program);
    // A `tmux` of the user's own may be a script that looks for the next one on PATH.
    tmux.arg0(shim::NAME).envs(shim::plain_path().map(|path| ("PATH", path)));
    let error = tmux.args(routed(args).as_deref().unwrap_or(args)).exec();
    failed_to_run(program.as_os_str(), &error)
}

fn routed(args: &[OsString]) -> Option<Vec<OsString>> {
    let mut line = CommandLine::parse(args)?;
    line.commands.iter().find_map(|words| PaneStart::parse(words))?;
    let opener = Opener::on(line.server())?;
    for words in &mut line.commands {
        match PaneStart::parse(words) {
            Some(start) if start.is_rerun() => _ = opener.renew_order(start),
            Some(start) => *words = opener.route(start).to_words(),
            None => {}
        }
    }
    Some(line.to_args())
}

/// The launch that has called the shim.
struct Opener {
    dir: TeamDir,
    claim: Claim,
    tmux: Tmux,
}

impl Opener {
    /// `None` if the caller is no agent of a team on that server.
    fn on(tmux: Tmux) -> Option<Opener> {
        let dir = TeamDir::at(&shim::team_dir()?);
        let info = TeamInfo::read(&dir).ok()??;
        let (marker, agent) = (std::env::var(LAUNCH_VARIABLE).ok()?, std::env::var("ENSEMBLE_AGENT").ok()?);
        let launch = marker.strip_prefix(&format!("{}/", info.id))?;
        let claim = Claim::parse(&format!("{}:{}:{agent}:{launch}", info.name, info.id))?;
        (tmux.socket.canonicalize().ok()? == info.socket.canonicalize().ok()?).then_some(Opener { dir, claim, tmux })
    }

    fn write_order(&self, name: &str, argv: Vec<OsString>, start: &mut PaneStart) -> Result<()> {
        let is_passed_on = |key: &OsStr| !PANE_VARIABLES.iter().chain(&CALLER_VARIABLES).any(|own| key == *own);
        let inherited = std::env::vars_os().filter(|(key, _)| is_passed_on(key));
        let order = Order { cwd: PathBuf::new(), argv, env: inherited.chain(start.take_variables()).collect() };
        replace_private(&self.dir.opened_panes(&self.claim.launch).join(name), &order.to_bytes())
    }

    fn route(&self, mut start: PaneStart) -> PaneStart {
        let command = std::mem::take(&mut start.command);
        let launcher = program_link::path(&self.dir);
        start.command =
            vec![launcher.into(), OPENED_PANE_COMMAND.into(), self.claim.word().into(), self.dir.path().into()];
        match random_hex::<8>().and_then(|name| self.write_order(&name, command.clone(), &mut start).map(|()| name)) {
            Ok(name) => start.command.push(name.into()),
            // A sandbox may forbid the file and still allow the socket. The pane is the team's all the same.
            Err(error) => {
                complain(format!("{error}; the new pane gets tmux's variables, and not those of {}", self.claim.agent));
                start.command.extend([NO_ORDER.into()].into_iter().chain(command));
            }
        }
        start
    }

    /// The launcher has taken the variables out of its order, so a pane that is run again needs them anew.
    fn renew_order(&self, mut start: PaneStart) -> Option<()> {
        let target = start.target().map(OsStr::to_owned).or_else(|| std::env::var_os("TMUX_PANE"))?;
        let earlier = self.tmux.expand(target.to_str()?, "#{pane_start_command}").ok()?;
        Claim::in_command(&earlier, OPENED_PANE_COMMAND).filter(|claim| claim.launch == self.claim.launch)?;
        let name = earlier.rsplit(' ').next()?;
        let order = read_order(&self.dir.opened_panes(&self.claim.launch).join(name))?;
        self.write_order(name, order.argv, &mut start).ok()
    }
}

fn read_order(file: &Path) -> Option<Order> {
    Order::from_bytes(&fs::read(file).ok()?)
}

/// What the new pane runs. `args` are the claim, the team's folder and the name of the order. It returns only if the
/// pane's command could not be started.
pub fn run_launcher(args: &[OsString]) -> ExitCode {
    let (Some(claim), [_, folder, name, given @ ..]) =
        (args.first().and_then(|word| Claim::parse(word.to_str()?)), args)
    else {
        complain("the launcher is only for ensemble's own panes".into());
        return ExitCode::from(2);
    };
    let dir = TeamDir::at(Path::new(folder));
    let order = if name == NO_ORDER {
        Some(Order { cwd: PathBuf::new(), argv: given.to_vec(), env: Variables::new() })
    } else {
        take_order(&dir.opened_panes(&claim.launch).join(name))
    };
    let Some(order) = order else {
        complain(format!("{} opened this pane, and has been stopped since", claim.agent));
        return ExitCode::FAILURE;
    };
    let mut command = pane_command(&order.argv);
    if !order.env.is_empty() {
        order.set_environment(&mut command);
    }
    let launch = format!("{}/{}", claim.team_id, claim.launch);
    marker::mark(&mut command, &dir.markers().join(&*claim.agent), &launch);
    command.env(OPENER_VARIABLE, launch);
    command.envs(std::env::var_os("PWD").map(|folder| ("PWD", folder)));
    crate::sys::process::become_subreaper();
    let error = command.exec();
    failed_to_run(command.get_program(), &error)
}

/// Leaves only the command in the file, for `respawn-pane`.
fn take_order(file: &Path) -> Option<Order> {
    let order = read_order(file)?;
    let rest = Order { cwd: PathBuf::new(), argv: order.argv.clone(), env: Variables::new() };
    if replace_private(file, &rest.to_bytes()).is_err() {
        let _ = fs::remove_file(file);
    }
    Some(order)
}

/// Runs these words as tmux would. It has set SHELL to its `default-shell`.
fn pane_command(words: &[OsString]) -> Command {
    let shell = PathBuf::from(std::env::var_os("SHELL").unwrap_or("/bin/sh".into()));
    let line = match words {
        [] => default_command(),
        [line] => Some(line.clone()),
        [program, args @ ..] => {
            let mut command = Command::new(program);
            command.args(args);
            return command;
        }
    };
    let mut command = Command::new(&shell);
    match line {
        Some(line) => command.arg("-c").arg(line),
        // A leading dash makes it a login shell.
        None => command.arg0(format!("-{}", shell.file_name().unwrap_or_default().display())),
    };
    command
}

fn default_command() -> Option<OsString> {
    let line = Tmux::wanted(None).expand(&std::env::var("TMUX_PANE").ok()?, "#{default-command}").ok()?;
    (!line.is_empty()).then(|| line.into())
}
