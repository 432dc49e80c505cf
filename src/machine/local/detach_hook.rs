//! Has tmux call the supervisor when a terminal leaves one of the team's windows too small. A team with nothing pending
//! has no process that could notice.
//!
//! A hook of the session would hide the user's global hook of that name, and tmux no longer knows the session of a
//! client that has gone. So this is one more entry in the global hooks, at an index of the team's own.

use std::path::Path;

use super::{program_link, supervisor};
use crate::base::digest::digest;
use crate::base::shell;
use crate::machine::context::TeamContext;
use crate::model::mark;
use crate::model::team::layout::Size;
use crate::sys::tmux::script::{Line, Script, literal_path, tmux};

const HOOKS: [&str; 2] = ["client-detached", "client-session-changed"];

/// `set-hook -a` takes the lowest free index, so the user's own never come up to these.
fn entries(ctx: &TeamContext) -> [String; 2] {
    let hash = digest([ctx.dir.path().as_os_str().as_encoded_bytes()]);
    let index = 1_000_000 + hash.get(..7).and_then(|digits| u32::from_str_radix(digits, 16).ok()).unwrap_or(0);
    HOOKS.map(|hook| format!("{hook}[{index}]"))
}

/// A host needs none: the team's supervisor keeps observing it.
pub fn install(ctx: &TeamContext, size: Size) -> Line {
    if ctx.info.is_on_host() {
        return Line::default();
    }
    let is_ours = format!("#{{m:* {} *,#{{{}}}}}", ctx.info.id, mark::WINDOW);
    let is_small =
        format!("#{{||:#{{e|<:#{{window_width}},{}}},#{{e|<:#{{window_height}},{}}}}}", size.width, size.height);
    let test = format!("#{{S:#{{?session_attached,,#{{W:#{{?#{{&&:{is_ours},{is_small}}},1,}}}}}}}}");
    let [program, dir] = [&*program_link::path(&ctx.dir), ctx.dir.path()].map(shell::quote);
    // tmux would show any output, or a failure, in one of the user's panes.
    let call = format!("cd /; {program} {} {dir} </dev/null >/dev/null 2>&1 &", supervisor::HANDOVER_COMMAND);
    let run = tmux!("run-shell", "-b").with([literal_path(Path::new(&call))]);
    let command = tmux!("if-shell", "-F", test).with_command(run);
    let set = |entry: String| tmux!("set-hook", "-g", entry).with_command(command.clone());
    entries(ctx).into_iter().map(set).fold(Line::default(), Line::then)
}

/// A reload of the user's configuration may have cleared the hooks. If this fails, the next command restores the size.
pub fn renew(ctx: &TeamContext, server: Option<i32>, size: Size) {
    if server.is_some() {
        let mut script = Script::for_server(server);
        script.line(install(ctx, size));
        let _ = ctx.tmux.run(&script);
    }
}

/// If this fails, the entries stay and do nothing, since no window is the team's.
pub fn remove(ctx: &TeamContext, server: Option<i32>) {
    if server.is_some() {
        let mut script = Script::for_server(server);
        entries(ctx).into_iter().for_each(|entry| script.line(tmux!("set-hook", "-gu", entry)));
        let _ = ctx.tmux.run(&script);
    }
}
