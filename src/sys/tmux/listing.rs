//! The one query for panes, and its parser.

use super::script::{Script, words};
use crate::base::digest::random_hex;
use crate::base::error::{Error, Result};
use crate::base::names::{PaneId, SessionId, WindowId};
use crate::model::labels::{self, Labelling};
use crate::model::mark::{self, Claim, Mark};
use crate::model::pane::{Listing, Pane};
use crate::model::team::layout::Size;
use crate::model::window_layout::Cell;

/// Fields are set apart by a random word, since names and commands may hold any character.
pub struct Query {
    separator: String,
}

impl Query {
    pub fn new() -> Result<Self> {
        Ok(Self::with_separator(format!("|{}|", random_hex::<4>()?)))
    }

    pub fn with_separator(separator: String) -> Self {
        Self { separator }
    }

    pub fn server(&self) -> String {
        ["", "#{pid}", "#{version}", ""].join(&self.separator)
    }

    pub fn panes(&self) -> String {
        // A start command can be long and is slow to format, so it is asked for only where there is no valid mark.
        let start = format!("#{{?#{{m:* #{{pane_id}} #{{pane_pid}} *,#{{{}}}}},,#{{pane_start_command}}}}", mark::PANE);
        let numbers = "#{pane_id} #{pane_pid} #{pane_width} #{pane_height} #{pane_active} #{pane_dead} #{pane_input_off} #{window_id} \
                       #{window_width} #{window_height} #{session_id} #{session_attached} #{pane_dead_status} #{pane_dead_signal} \
                       #{window-size} #{?pane_active,#{window_layout},}";
        let option = |name: &str| format!("#{{{name}}}");
        let [session, window, pane] = [mark::SESSION, mark::WINDOW, mark::PANE].map(option);
        let labels = [labels::WINDOW_OPTION, labels::STATE_OPTION].map(option).join(" ");
        ["", numbers, "#{session_name}", "#{window_name}", &session, &window, &pane, &labels, &start, ""]
            .join(&self.separator)
    }

    pub fn add_to(&self, script: &mut Script) {
        script.line(words(["display-message", "-p", &self.server()]));
        script.line(words(["list-panes", "-a", "-F", &self.panes()]));
    }

    pub fn parse(&self, output: &str) -> Result<Listing> {
        let garbled =
            || Error::failed("tmux failed: its list of panes is missing or incomplete").hint("run the command again");
        let mut fields = output.split(&self.separator).skip(1);
        let server = fields.next().and_then(|pid| pid.parse().ok()).ok_or_else(garbled)?;
        super::check_version(fields.next().ok_or_else(garbled)?)?;
        let fields: Vec<&str> = fields.skip(1).collect();
        let (rows, rest) = fields.as_chunks::<9>();
        let panes = rows.iter().map(pane).collect::<Option<_>>().filter(|_| rest.is_empty()).ok_or_else(garbled)?;
        Ok(Listing { server: Some(server), panes, ..Listing::default() })
    }
}

fn pane(
    &[numbers, session_name, window_name, session_mark, window_mark, mark_text, labels, start, _]: &[&str; 9],
) -> Option<Pane> {
    let numbers: Vec<&str> = numbers.splitn(16, ' ').collect();
    let &[
        id,
        pid,
        width,
        height,
        active,
        dead,
        input_off,
        window,
        window_width,
        window_height,
        session,
        attached,
        status,
        signal,
        sizing,
        layout,
    ] = &numbers[..]
    else {
        return None;
    };
    let size = |width: &str, height: &str| Some(Size { width: width.parse().ok()?, height: height.parse().ok()? });
    let (id, pid) = (PaneId::parse(id)?, pid.parse().ok()?);
    let mark = Mark::parse(mark_text, id, pid);
    let (labelling, shown_state) = labels.split_once(' ').unwrap_or_default();
    Some(Pane {
        id,
        pid,
        size: size(width, height)?,
        active: active == "1",
        dead: dead == "1",
        status: status.parse().ok(),
        signal: Some(signal.to_owned()).filter(|signal| !signal.is_empty()),
        input_off: input_off == "1",
        window: WindowId::parse(window)?,
        window_name: window_name.to_owned(),
        window_size: size(window_width, window_height)?,
        window_has_fixed_size: sizing == "manual",
        window_layout: Cell::of_layout(layout),
        window_mark: window_mark.to_owned(),
        window_labelling: Labelling::parse(labelling),
        shown_state: shown_state.to_owned(),
        session: SessionId::parse(session)?,
        session_name: session_name.to_owned(),
        session_attached: attached != "0",
        session_mark: session_mark.to_owned(),
        mark_text: mark_text.to_owned(),
        claim: mark.as_ref().map(|mark| mark.claim.clone()).or_else(|| Claim::in_command(start, mark::LAUNCH_COMMAND)),
        opened_by: Claim::in_command(start, mark::OPENED_PANE_COMMAND),
        mark,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cut_output_is_an_error_and_never_fewer_panes() {
        let query = Query { separator: "|S|".into() };
        let whole =
            "|S|7|S|3.3a|S|\n|S|%1 9 80 24 1 0 0 @1 80 24 $0 0   latest |S|a\nb|S|w|S||S||S||S| |S|sleep 1|S|\n";
        let listing = query.parse(whole).unwrap();
        assert_eq!((listing.server, listing.panes[0].session_name.as_str()), (Some(7), "a\nb"));
        assert!(query.parse(&whole[..whole.len() - 6]).is_err());
        assert!(query.parse("").is_err());
        assert!(query.parse("|S|7|S|3.1c|S|\n").unwrap_err().message.contains("too old"));
    }
}
