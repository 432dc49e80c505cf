//! The tmux options that show names and states on borders, and a flag on a window. All are set on that window or pane
//! alone, and build on what the user has.

use crate::base::names::WindowId;
use crate::model::labels::{FLAG, Labelling, Relabel, STATE_OPTION, WINDOW_OPTION};
use crate::model::mark;
use crate::sys::tmux::script::{Line, tmux};

/// Holds the user's own border format, for panes that are not the team's.
const SAVED_BORDER: &str = "@ensemble_border";
/// Set if the window had no border line of its own.
const ADDED_LINE: &str = "@ensemble_border_line";
const STATUS_FORMATS: [&str; 2] = ["window-status-format", "window-status-current-format"];

pub fn relabel(relabel: &Relabel) -> Line {
    match relabel {
        Relabel::Pane(pane, state) => tmux!("set-option", "-p", "-t", pane, STATE_OPTION, state),
        Relabel::Window(window, labelling) => label_window(*window, *labelling),
    }
}

/// For a window that has just been arranged. It leaves one that has labels as it is.
pub fn turn_on(window: WindowId) -> Line {
    borders_on(window).then(tmux!("set-option", "-w", "-t", window, WINDOW_OPTION, Labelling::On.word())).only_if(
        window,
        &[("window_id", &window.to_string()), (WINDOW_OPTION, Labelling::Off.word())],
        None,
    )
}

/// Each part tests what the window has, so that two processes may do the same.
fn label_window(window: WindowId, wanted: Labelling) -> Line {
    let when = |from: Labelling, line: Line| {
        line.only_if(window, &[("window_id", &window.to_string()), (WINDOW_OPTION, from.word())], None)
    };
    let note = |labelling: Labelling| tmux!("set-option", "-w", "-t", window, WINDOW_OPTION, labelling.word());
    let unflag = when(Labelling::Flagged, unset(window, &STATUS_FORMATS).then(note(Labelling::On)));
    match wanted {
        Labelling::On => turn_on(window).then(unflag),
        Labelling::Flagged => turn_on(window).then(when(Labelling::On, flag(window).then(note(wanted)))),
        Labelling::Off => unflag.then(when(Labelling::On, borders_off(window))),
    }
}

fn borders_on(window: WindowId) -> Line {
    let (own, state) = (mark::PANE, STATE_OPTION);
    // The agent's name is the third part of the mark's fourth word.
    let name = format!("#{{s/^[^ ]* [^ ]* [^ ]* [-_.a-zA-Z0-9]*.[0-9a-f]*.([-_.a-zA-Z0-9]*).*/\\1/:{own}}}");
    let state = format!("#{{?pane_dead,exited,#{{?{state},#{{{state}}},running}}}}");
    let style = format!("#{{?pane_active,#[reverse],}}#{{?#{{m:*{FLAG},#{{{STATE_OPTION}}}}},#[fg=red]#[bold],}}");
    let is_own = format!("#{{m:1 #{{pane_id}} #{{pane_pid}} *,#{{{own}}}}}");
    let format = format!("#{{?{is_own},{style} {name} {state} #[default],#{{E:{SAVED_BORDER}}}}}");
    let add_line = tmux!("set-option", "-w", "-t", window, ADDED_LINE, "1").then(tmux!(
        "set-option",
        "-w",
        "-t",
        window,
        "pane-border-status",
        "top"
    ));
    tmux!("set-option", "-wF", "-t", window, SAVED_BORDER, "#{pane-border-format}")
        .then(tmux!("set-option", "-w", "-t", window, "pane-border-format", format))
        .then(add_line.only_if(window, &[("pane-border-status", "off")], None))
}

fn borders_off(window: WindowId) -> Line {
    let remove_line = unset(window, &["pane-border-status", ADDED_LINE]).only_if(window, &[(ADDED_LINE, "1")], None);
    remove_line.then(unset(window, &["pane-border-format", SAVED_BORDER, WINDOW_OPTION]))
}

fn flag(window: WindowId) -> Line {
    let prefixed = |option: &str| tmux!("set-option", "-wF", "-t", window, option, format!("{FLAG}#{{{option}}}"));
    STATUS_FORMATS.into_iter().map(prefixed).fold(Line::default(), Line::then)
}

fn unset(window: WindowId, options: &[&str]) -> Line {
    options.iter().map(|option| tmux!("set-option", "-wu", "-t", window, option)).fold(Line::default(), Line::then)
}
