//! The word that `select-layout` takes.

use crate::model::window_layout::Arrangement;

/// tmux ignores the pane ids in it, and fills the cells in the order of pane indexes.
pub fn layout_string(arrangement: &Arrangement) -> String {
    let body = match arrangement {
        Arrangement::Preset(preset) => return preset.name().to_owned(),
        Arrangement::Cells(cell) => cell.to_string(),
    };
    let sum = body.bytes().fold(0_u16, |sum, byte| sum.rotate_right(1).wrapping_add(u16::from(byte)));
    format!("{sum:04x},{body}")
}
