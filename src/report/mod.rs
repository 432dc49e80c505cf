//! Turns results into text and JSON. Text carries colours, which the output stream strips where it must.

mod chart;
pub mod content_diffs;
mod describe;
pub mod doctor;
pub mod feed;
pub mod gc;
pub mod html;
pub mod inbox;
pub mod landing;
pub mod list;
pub mod markdown;
pub mod metrics;
pub mod outcome;
pub mod phase;
mod picture;
pub mod plan;
pub mod run;
pub mod status;
pub mod summary;
pub mod tasks;
pub mod usage;
pub mod webhooks;
pub mod wire;
pub mod worktrees;

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

pub use crate::base::JSON_FORMAT;
use crate::base::time::Time;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const GREY: Style = AnsiColor::BrightBlack.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub fn age(since: Time) -> String {
    match Time::now().since(since).as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub type Cell = (Style, String);

pub fn or_dash(text: Option<String>) -> Cell {
    text.map_or((GREY, "-".into()), |text| (PLAIN, text))
}

pub fn titles(titles: &[&str]) -> Vec<Cell> {
    titles.iter().map(|title| (GREY, title.to_string())).collect()
}

/// Rows with their columns lined up, one line for each.
pub fn aligned(rows: &[Vec<Cell>]) -> Vec<String> {
    let mut widths: Vec<usize> = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.len()), 0);
        widths.iter_mut().zip(row).for_each(|(width, (_, text))| *width = text.width().max(*width));
    }
    let line = |row: &Vec<Cell>| {
        let last = row.iter().rposition(|(_, text)| !text.is_empty()).unwrap_or(0);
        let padding =
            |index: usize, text: &str| " ".repeat(if index == last { 0 } else { widths[index] - text.width() + 2 });
        row.iter()
            .enumerate()
            .take(last + 1)
            .map(|(index, (style, text))| paint(*style, text) + &padding(index, text))
            .collect()
    };
    rows.iter().map(line).collect()
}
