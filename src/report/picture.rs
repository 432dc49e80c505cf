//! A window's layout, drawn in a few lines.

use crate::base::text::one_line;
use crate::model::team::layout::Size;
use crate::model::team::shape::Shape;

const WIDTH: u32 = 58;
/// Indexed by which neighbours are border too: 1 above, 2 below, 4 left, 8 right.
const JOINTS: [char; 16] = [' ', '│', '│', '│', '─', '┘', '┐', '┤', '─', '└', '┌', '├', '─', '┴', '┬', '┼'];

/// Nothing if there are too many panes to draw.
pub fn draw(shape: &Shape, size: Size) -> Vec<String> {
    let Some(real) = shape.tiling(size) else { return Vec::new() };
    let deepest = real.strips.iter().map(|(_, cells)| cells.len()).max().unwrap_or(1);
    let (across, down) = if real.side_by_side { (real.strips.len(), deepest) } else { (deepest, real.strips.len()) };
    let small = u32::try_from(down).ok().and_then(|down| {
        shape.tiling(Size { width: WIDTH, height: if real.side_by_side { 2 * down - 1 } else { 3 * down - 1 } })
    });
    let Some(small) = small.filter(|_| across <= 12 && down <= 12) else { return Vec::new() };

    // `None` is border. There is a ring of it around the window.
    let mut canvas = vec![vec![None; WIDTH as usize + 2]; small.whole.height as usize + 2];
    for (cell, name) in small.cells().zip(shape.panes()) {
        let (x, y, width, height) =
            (cell.x as usize + 1, cell.y as usize + 1, cell.width as usize, cell.height as usize);
        let label = format!("{:^width$}", one_line(name, width));
        for (row, line) in canvas[y..y + height].iter_mut().enumerate() {
            let text = if row == (height - 1) / 2 { label.clone() } else { " ".repeat(width) };
            line[x..].iter_mut().zip(text.chars()).for_each(|(place, c)| *place = Some(c));
        }
    }
    let is_border = |x: usize, y: usize| usize::from(canvas.get(y).and_then(|line| line.get(x)) == Some(&None));
    let joint = |x: usize, y: usize| {
        JOINTS[is_border(x, y.wrapping_sub(1))
            | is_border(x, y + 1) << 1
            | is_border(x.wrapping_sub(1), y) << 2
            | is_border(x + 1, y) << 3]
    };
    canvas
        .iter()
        .enumerate()
        .map(|(y, line)| line.iter().enumerate().map(|(x, c)| c.unwrap_or_else(|| joint(x, y))).collect())
        .collect()
}
