//! The one query for panes, and its parser.

use std::collections::HashMap;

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
        let numbers = "#{session_id} #{window_id} #{pane_id} #{pane_pid} #{pane_width} #{pane_height} #{pane_input_off} \
                       #{?pane_dead,#{pane_dead_status}/#{pane_dead_signal},}";
        let option = |name: &str| format!("#{{{name}}}");
        let [session, window, labelling, pane, state] =
            [mark::SESSION, mark::WINDOW, labels::WINDOW_OPTION, mark::PANE, labels::STATE_OPTION].map(option);
        // Each value costs the server time, so what a window's panes share comes only with its active one.
        let window_numbers = "#{window_width} #{window_height} #{session_attached} #{window-size} #{window_layout}";
        let shared = [window_numbers, "#{session_name}", "#{window_name}", &session, &window, &labelling];
        let shared = format!("#{{?pane_active,{},{}}}", shared.join(&self.separator), [""; 6].join(&self.separator));
        ["", numbers, &pane, &state, &start, &shared, ""].join(&self.separator)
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
        let (rows, rest) = fields.as_chunks();
        let active = rows.iter().filter(|row| is_active(row));
        let windows: HashMap<_, &Row<'_>> = active.map(|row| (session_and_window(row), row)).collect();
        let panes = rows.iter().map(|row| pane(row, windows.get(&session_and_window(row))?));
        let panes = panes.collect::<Option<_>>().filter(|_| rest.is_empty()).ok_or_else(garbled)?;
        Ok(Listing { server: Some(server), panes, ..Listing::default() })
    }
}

/// A pane's four fields, its window's six, and the end of the line.
type Row<'a> = [&'a str; 11];

fn is_active(row: &Row<'_>) -> bool {
    !row[4].is_empty()
}

fn session_and_window<'a>(row: &Row<'a>) -> (Option<&'a str>, Option<&'a str>) {
    let mut numbers = row[0].split(' ');
    (numbers.next(), numbers.next())
}

fn words_of<const N: usize>(text: &str) -> Option<[&str; N]> {
    text.splitn(N, ' ').collect::<Vec<_>>().try_into().ok()
}

fn pane(row: &Row<'_>, active: &Row<'_>) -> Option<Pane> {
    let &[numbers, mark_text, shown_state, start, ..] = row;
    let &[.., window_numbers, session_name, window_name, session_mark, window_mark, labelling, _] = active;
    let [session, window, id, pid, width, height, input_off, death] = words_of(numbers)?;
    let [window_width, window_height, attached, sizing, layout] = words_of(window_numbers)?;
    let size = |width: &str, height: &str| Some(Size { width: width.parse().ok()?, height: height.parse().ok()? });
    let (id, pid) = (PaneId::parse(id)?, pid.parse().ok()?);
    let mark = Mark::parse(mark_text, id, pid);
    let (status, signal) = death.split_once('/').unwrap_or_default();
    Some(Pane {
        id,
        pid,
        size: size(width, height)?,
        active: is_active(row),
        dead: !death.is_empty(),
        status: status.parse().ok(),
        signal: Some(signal.to_owned()).filter(|signal| !signal.is_empty()),
        input_off: input_off == "1",
        window: WindowId::parse(window)?,
        window_name: window_name.to_owned(),
        window_size: size(window_width, window_height)?,
        window_has_fixed_size: sizing == "manual",
        window_layout: if is_active(row) { Cell::of_layout(layout) } else { None },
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
        let whole = "|S|7|S|3.3a|S|\n|S|$0 @1 %2 8 80 9 0 3/|S||S||S|false|S||S||S||S||S||S||S|\n\
             |S|$0 @1 %1 9 80 14 0 |S||S||S|sleep 1|S|80 24 0 latest |S|a\nb|S|w|S||S||S||S|\n";
        let listing = query.parse(whole).unwrap();
        assert_eq!((listing.server, listing.panes[0].session_name.as_str()), (Some(7), "a\nb"));
        let facts = listing.panes.iter().map(|pane| (pane.active, pane.dead, pane.status));
        assert!(facts.eq([(false, true, Some(3)), (true, false, None)]));
        assert!(query.parse(&whole[..whole.len() - 6]).is_err());
        assert!(query.parse(&whole[..whole.rfind("|S|$0").unwrap()]).is_err());
        assert!(query.parse("").is_err());
        assert!(query.parse("|S|7|S|3.1c|S|\n").unwrap_err().message.contains("too old"));
    }
}
