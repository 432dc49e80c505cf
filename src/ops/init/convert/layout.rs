//! A window's layout in the manifest's terms.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::notes::Notes;
use super::session::Window;
use crate::base::text::count;
use crate::model::team::shape::Preset;

const PRESETS: [Preset; 5] =
    [Preset::EvenHorizontal, Preset::EvenVertical, Preset::MainHorizontal, Preset::MainVertical, Preset::Tiled];
const MIRRORED_MAIN_SHARE: u32 = 50;

/// A cell of a layout string, and the bracket that follows if it is divided. Old versions of tmux give no pane ids.
#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
static CELL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([0-9]{1,5})x([0-9]{1,5}),([0-9]{1,5}),([0-9]{1,5})([\[{]?)").unwrap());

pub enum Layout {
    Preset(Preset),
    Columns(Vec<Strip>),
    Rows(Vec<Strip>),
}

pub struct Strip {
    /// Positions in the window's list of panes.
    pub panes: Range<usize>,
    pub percent: u32,
}

/// A pane's extent in the direction in which strips follow each other, and in the other.
struct Cell {
    along: Range<u32>,
    across: Range<u32>,
}

pub fn of_window(window: &Window, notes: &mut Notes) -> Layout {
    let (text, panes) = (window.layout.text.trim(), window.panes.len());
    if panes == 1 {
        return Layout::Preset(Preset::Tiled);
    }
    if let Some(layout) = preset(text, window) {
        return layout;
    }
    let (layout, loss) = custom(text, panes)
        .unwrap_or_else(|cause| (Layout::Preset(Preset::Tiled), Some(format!("{cause}, so the window is tiled"))));
    if let Some(loss) = loss {
        notes.add(window.layout.line, format!("layout: {text}"), loss);
    }
    layout
}

/// The layout for the name of one of tmux's presets.
fn preset(text: &str, window: &Window) -> Option<Layout> {
    let (name, is_mirrored) = text.strip_suffix("-mirrored").map_or((text, false), |name| (name, true));
    // tmux takes any unambiguous start of a name.
    let candidates: Vec<Preset> = PRESETS.into_iter().filter(|preset| preset.name().starts_with(name)).collect();
    let [preset] = candidates[..] else { return None };
    let Some(percent) = window.main_share.or(is_mirrored.then_some(MIRRORED_MAIN_SHARE)) else {
        return Some(Layout::Preset(preset));
    };
    let mut strips =
        vec![Strip { panes: 0..1, percent }, Strip { panes: 1..window.panes.len(), percent: 100 - percent }];
    if is_mirrored {
        strips.reverse();
    }
    match preset {
        Preset::MainVertical => Some(Layout::Columns(strips)),
        Preset::MainHorizontal => Some(Layout::Rows(strips)),
        _ => None,
    }
}

/// A layout string as columns or rows, with what is lost of it. The error says why it is neither.
fn custom(text: &str, panes: usize) -> Result<(Layout, Option<String>), String> {
    let mut found = CELL.captures_iter(text).map(|found| found.extract::<5>().1).peekable();
    let is_columns = found.peek().ok_or("tmux has no such layout")?[4] == "{";
    let cell = |fields: [&str; 5]| {
        let [width, height, x, y] = [0, 1, 2, 3].map(|at| fields[at].parse::<u32>().unwrap_or_default());
        let (along, across) = if is_columns { (x..x + width, y..y + height) } else { (y..y + height, x..x + width) };
        Cell { along, across }
    };
    let cells: Vec<Cell> = found.filter(|fields| fields[4].is_empty()).map(cell).collect();
    if cells.len() != panes {
        return Err(format!("it has {} for the window's {panes}", count(cells.len(), "pane")));
    }
    let groups: Vec<&[Cell]> = cells.chunk_by(|a, b| a.along == b.along).collect();
    let follow_each_other = groups.windows(2).all(|pair| pair[0][0].along.end <= pair[1][0].along.start);
    let lengths: Vec<usize> = groups.iter().map(|group| group[0].along.len()).collect();
    let percents =
        percents(&lengths).filter(|_| follow_each_other).ok_or("it is neither plain columns nor plain rows")?;
    let mut strips: Vec<Strip> = Vec::new();
    for (group, percent) in groups.iter().zip(percents) {
        let start = strips.last().map_or(0, |strip| strip.panes.end);
        strips.push(Strip { panes: start..start + group.len(), percent });
    }
    let is_even = |group: &&[Cell]| group.iter().all(|cell| cell.across.len().abs_diff(group[0].across.len()) <= 2);
    let (layout, loss) = if is_columns {
        (Layout::Columns(strips), "the columns keep their widths, but the panes in each get equal heights")
    } else {
        (Layout::Rows(strips), "the rows keep their heights, but the panes in each get equal widths")
    };
    Ok((layout, (!groups.iter().all(is_even)).then(|| loss.to_owned())))
}

/// Each length's share in percent: at least 1, and together 100.
fn percents(lengths: &[usize]) -> Option<Vec<u32>> {
    let total = lengths.iter().sum::<usize>().max(1);
    let mut percents: Vec<u32> =
        lengths.iter().map(|length| ((100 * length + total / 2) / total).max(1) as u32).collect();
    let sum: u32 = percents.iter().sum();
    let largest = percents.iter_mut().max()?;
    *largest = (*largest + 100).checked_sub(sum).filter(|&percent| percent > 0)?;
    Some(percents)
}
