//! The string that `select-layout` takes.

use crate::model::team::shape::{Rect, Tiling};

/// tmux ignores the pane ids in it, and fills the cells in the order of pane indexes.
pub fn layout_string(tiling: &Tiling) -> String {
    let leaf = |cell: &Rect| format!("{},0", place(cell));
    let strips =
        tiling.strips.iter().map(|(rect, cells)| group(rect, !tiling.side_by_side, cells.iter().map(leaf).collect()));
    let body = group(&tiling.whole, tiling.side_by_side, strips.collect());
    let sum = body.bytes().fold(0_u16, |sum, byte| sum.rotate_right(1).wrapping_add(u16::from(byte)));
    format!("{sum:04x},{body}")
}

fn place(rect: &Rect) -> String {
    format!("{}x{},{},{}", rect.width, rect.height, rect.x, rect.y)
}

fn group(rect: &Rect, side_by_side: bool, parts: Vec<String>) -> String {
    match (&parts[..], side_by_side) {
        ([only], _) => only.clone(),
        (_, true) => format!("{}{{{}}}", place(rect), parts.join(",")),
        (_, false) => format!("{}[{}]", place(rect), parts.join(",")),
    }
}
