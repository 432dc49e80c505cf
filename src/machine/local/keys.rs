//! The one path by which anything is typed into a pane, and the setting of marks.
//!
//! Each paste or key is one guarded step of the tmux server. The guard is that the pane is the one observed, alive,
//! and still has the mark that was observed; the step then changes the mark. So nothing is pasted twice, whoever races
//! or crashes, and the mark always tells what happened.

use std::path::Path;
use std::time::Duration;

use super::{labels, sight};
use crate::agents::requests::Requests;
use crate::agents::{self, KeyPlaces};
use crate::base::digest::random_hex;
use crate::base::error::{Context, Result};
use crate::base::names::{AgentName, PaneId, SessionId};
use crate::base::os_text::encode;
use crate::machine::calls::{Input, Keymap, Keys, SCREEN_LIFE, SendKeys};
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::dialog::form::Stroke;
use crate::model::mark::{self, Mark};
use crate::model::record::History;
use crate::model::snapshot::{OwnPane, mark_for};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::store::TeamInfoFile;
use crate::store::write_private;
use crate::sys::process;
use crate::sys::tmux::script::{Line, Script, literal_path, tmux};

/// A format that is 1 before tmux 3.7. Later ones spell out control characters unless given `-S`, which older ones lack.
const PASTES_CONTROLS: &str = r"m/r:^(next-)?3\.[0-6]([^0-9]|$),#{version}";

impl HostCall for SendKeys {
    const NAME: &'static str = "type";
    const ACTS_WITHIN: Option<Duration> = Some(SCREEN_LIFE);
    type Reply = ();

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<()> {
        for (file, conversation) in &self.headers {
            // If this fails, a later resume finds the conversation gone, and says so.
            let _ = agents::restore_header(file, conversation);
        }
        let mut script = Script::for_server(self.server);
        for (pane, mark) in &self.marks {
            script.line(mend_mark(&ctx.info, self.session, pane, mark));
        }
        // A delivery goes through a file, since it may be too long or too private for tmux's log of commands.
        let file = |pane: &OwnPane| ctx.dir.transit().join(format!("paste-{}.{}", pane.id.0, std::process::id()));
        let written = self.inputs.iter().try_for_each(|input| {
            let shown = match &input.keys {
                Keys::Stroke(_, sight) => sight::confirm(ctx, self.server, input.pane.id, sight)?,
                _ => Some(Vec::new()),
            };
            let Some(shown) = shown else { return Ok(()) };
            script.line(guarded(input, &shown, &file(&input.pane))?);
            private_text(&input.keys).map_or(Ok(()), |text| write_private(&file(&input.pane), text.as_bytes()))
        });
        self.relabels.iter().for_each(|relabel| script.line(labels::relabel(relabel)));
        let panes: Vec<PaneId> = self.inputs.iter().map(|input| input.pane.id).collect();
        // What tmux complains of here, such as a pane that has just closed, is what the next pass observes.
        let sent = written.and_then(|()| ctx.tmux.run_keys(&script, &panes));
        for input in self.inputs.iter().filter(|input| private_text(&input.keys).is_some()) {
            let _ = std::fs::remove_file(file(&input.pane));
        }
        let output = sent?.output;
        for input in &self.inputs {
            if let Keys::Stroke(Stroke::Approve(request), sight) = &input.keys
                && output.contains(request)
            {
                let requests = Requests::beside(&ctx.dir.journal(&sight.hooks.0));
                requests.approve(request).context(|| "pass the approval on".into())?;
            }
        }
        Ok(())
    }
}

fn private_text(keys: &Keys) -> Option<&str> {
    match keys {
        Keys::Paste(text) | Keys::Stroke(Stroke::Paste(text) | Stroke::Line(text, _), _) => Some(text),
        _ => None,
    }
}

/// A paste into a dead pane crashes tmux 3.2a and 3.3a, so the test for that is made inside the server. `shown` has
/// further formats, and the values that they must have.
fn guarded(Input { pane, keys, mark }: &Input, shown: &[(String, String)], file: &Path) -> Result<Line> {
    let (id, buffer) = (pane.id, format!("ensemble-{}", random_hex::<8>()?));
    let set = |text: &str| Some(tmux!("set-buffer", "-b", buffer, "--", text));
    let load = || Some(tmux!("load-buffer", "-b", buffer).with([literal_path(file)]));
    // send-keys would be copied to other panes under synchronize-panes. A paste is not.
    let paste = || tmux!("paste-buffer", "-r", "-d", "-b", buffer, "-t", id);
    let paste_controls = || paste().only_if(id, &[(PASTES_CONTROLS, "1")], Some(paste().with(["-S"])));
    let (load, typing) = match keys {
        Keys::Command(text) => (set(text), paste().with(["-p"])),
        Keys::Paste(_) | Keys::Stroke(Stroke::Paste(_), _) => (load(), paste().with(["-p"])),
        Keys::Enter => (set("\r"), paste()),
        Keys::Submit(Keymap { program, home, args }) => {
            let cwd = process::cwd(pane.pid);
            let key = agents::submit_key(*program, &KeyPlaces { home, cwd: cwd.as_deref(), args });
            (set(key.as_deref().unwrap_or("\r")), paste_controls())
        }
        Keys::Down => (set("\x1b[B"), paste_controls()),
        Keys::Clear => (set("\x03"), paste_controls()),
        Keys::Named(keys) | Keys::Stroke(Stroke::Keys(keys), _) => (None, press(id, keys)),
        Keys::Stroke(Stroke::Line(_, keys), _) => (load(), paste().with(["-p"]).then(press(id, keys))),
        Keys::Stroke(Stroke::Approve(request), _) => (None, tmux!("display-message", "-p", request)),
    };
    // In copy mode a paste loses its brackets.
    let mut act = tmux!("copy-mode", "-q", "-t", id).then(typing);
    let (id_text, pid) = (id.to_string(), pane.pid.to_string());
    let mut facts =
        vec![("pane_id", id_text.as_str()), ("pane_pid", &pid), ("pane_dead", "0"), ("pane_input_off", "0")];
    facts.extend(shown.iter().map(|(format, value)| (format.as_str(), value.as_str())));
    if let Some(new) = mark {
        act = act.then(set_mark(pane, new));
        facts.push((mark::PANE, &pane.mark_text));
    }
    let unload = load.as_ref().map(|_| tmux!("delete-buffer", "-b", buffer));
    Ok(load.unwrap_or_default().then(act.only_if(id, &facts, unload)))
}

/// Keys by tmux's names, for this pane alone.
fn press(pane: PaneId, keys: &[String]) -> Line {
    let press = || tmux!("send-keys", "-t", pane, "--").with(keys);
    let apart = tmux!("set-option", "-p", "-t", pane, "synchronize-panes", "off").then(press()).then(tmux!(
        "set-option",
        "-pu",
        "-t",
        pane,
        "synchronize-panes"
    ));
    apart.only_if(pane, &[("pane_synchronized", "1")], Some(press()))
}

fn set_mark(pane: &OwnPane, new: &Mark) -> Line {
    tmux!("set-option", "-p", "-t", pane.id, mark::PANE, new.text(pane.id, pane.pid))
}

fn mend_mark(info: &TeamInfo, session: Option<SessionId>, pane: &OwnPane, new: &Mark) -> Line {
    let mut line = set_mark(pane, new);
    match &pane.mark {
        Some(old) if old.claim.agent != new.claim.agent && old.kind.is_none() => {
            line = line.then(tmux!("select-pane", "-t", pane.id, "-T", new.claim.agent));
        }
        Some(_) => {}
        // The `apply` that made this pane was cut short.
        None => {
            line = line.then(tmux!("set-option", "-p", "-t", pane.id, "remain-on-exit", "on"));
            line = line.then(session.map(|session| mark_session(info, session)).unwrap_or_default());
        }
    }
    line.only_if(pane.id, &[("pane_pid", &pane.pid.to_string()), (mark::PANE, &pane.mark_text)], None)
}

/// Marks a pane that is being adopted, if it is still the same and nobody's.
pub fn claim_pane(
    ctx: &TeamContext,
    server: Option<i32>,
    pane: &crate::model::pane::Pane,
    name: &AgentName,
    history: &History,
) -> Result<()> {
    let text = mark_for(&ctx.info, name, history).map(|mark| mark.text(pane.id, pane.pid)).unwrap_or_default();
    let set = |option: &str, value: &str| tmux!("set-option", "-p", "-t", pane.id, option, value);
    let mut script = Script::for_server(server);
    let facts = [("pane_pid", &*pane.pid.to_string()), (mark::PANE, &pane.mark_text)];
    script.line(set(mark::PANE, &text).then(set("remain-on-exit", "on")).only_if(pane.id, &facts, None));
    ctx.tmux.run(&script).map(drop)
}

pub fn mark_session(info: &TeamInfo, session: crate::base::names::SessionId) -> Line {
    tmux!("set-option", "-t", session, mark::SESSION, mark::session_mark(session, &info.id)).then(tmux!(
        "set-option",
        "-t",
        session,
        mark::TEAM_INFO,
        encode(info.to_json())
    ))
}
