//! How tmux divides a window, and the part of that which the team's panes may fill.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::team::layout::Size;
use super::team::shape::{Preset, Rect, Shape, Tiling};
use crate::base::names::PaneId;

/// No real window is divided this deeply.
const DEEPEST: usize = 200;
/// tmux shrinks no pane below one cell, or two with a line for its title.
const SMALLEST_SIDE: u32 = 2;

/// A window or a part of one. As text it is tmux's layout string, without the checksum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cell {
    size: Size,
    content: Content,
}

#[derive(Clone, Debug, PartialEq)]
enum Content {
    Pane(PaneId),
    /// The space for the team's panes, in a `Frame`.
    Area,
    Split {
        side_by_side: bool,
        parts: Vec<Cell>,
    },
}

/// A window with one rectangle for the team's panes. Any other pane in it, such as a sidebar, keeps its place and size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame(Cell);

/// What `select-layout` is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arrangement {
    Preset(Preset),
    Cells(Cell),
}

fn along(size: Size, side_by_side: bool) -> u32 {
    if side_by_side { size.width } else { size.height }
}

fn with_length(size: Size, side_by_side: bool, length: u32) -> Size {
    if side_by_side { Size { width: length, ..size } } else { Size { height: length, ..size } }
}

impl Cell {
    /// From `#{window_layout}`. `None` for a form that is not known, such as one with floating panes.
    pub fn of_layout(layout: &str) -> Option<Cell> {
        Cell::parse(layout.split_once(',')?.1)
    }

    fn parse(mut text: &str) -> Option<Cell> {
        Cell::read(&mut text, 0).filter(|_| text.is_empty())
    }

    fn read(text: &mut &str, depth: usize) -> Option<Cell> {
        fn skip(text: &mut &str, sign: char) -> Option<()> {
            text.strip_prefix(sign).map(|rest| *text = rest)
        }
        fn number(text: &mut &str) -> Option<u32> {
            let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
            *text = rest;
            digits.parse().ok()
        }
        let width = number(text)?;
        let [height, _left, _top] = ['x', ',', ','].map(|sign| skip(text, sign).and_then(|()| number(text)));
        let size = Size { width, height: height? };
        if depth > DEEPEST || size.width.max(size.height) > u32::from(u16::MAX) {
            return None;
        } else if skip(text, ',').is_some() {
            let content = if skip(text, '-').is_some() { Content::Area } else { Content::Pane(PaneId(number(text)?)) };
            return Some(Cell { size, content });
        }
        let side_by_side = text.starts_with('{');
        skip(text, if side_by_side { '{' } else { '[' })?;
        let mut parts = vec![Cell::read(text, depth + 1)?];
        while skip(text, ',').is_some() {
            parts.push(Cell::read(text, depth + 1)?);
        }
        skip(text, if side_by_side { '}' } else { ']' })?;
        Some(Cell { size, content: Content::Split { side_by_side, parts } })
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, mut left: u32, mut top: u32) -> fmt::Result {
        write!(f, "{},{left},{top}", self.size)?;
        let (side_by_side, parts) = match &self.content {
            Content::Pane(pane) => return write!(f, ",{}", pane.0),
            Content::Area => return f.write_str(",-"),
            Content::Split { side_by_side, parts } => (*side_by_side, parts),
        };
        let mut separator = if side_by_side { "{" } else { "[" };
        for part in parts {
            f.write_str(std::mem::replace(&mut separator, ","))?;
            part.write(f, left, top)?;
            let offset = if side_by_side { &mut left } else { &mut top };
            *offset = offset.saturating_add(along(part.size, side_by_side) + 1);
        }
        f.write_str(if side_by_side { "}" } else { "]" })
    }

    /// tmux has no split of one part, and none directly inside another of the same direction.
    fn split(size: Size, side_by_side: bool, parts: Vec<Cell>) -> Cell {
        let flatten = |part: Cell| match part.content {
            Content::Split { side_by_side: inner, parts } if inner == side_by_side => parts,
            _ => vec![part],
        };
        match <[Cell; 1]>::try_from(parts.into_iter().flat_map(flatten).collect::<Vec<_>>()) {
            Ok([only]) => only,
            Err(parts) => Cell { size, content: Content::Split { side_by_side, parts } },
        }
    }

    fn of_tiling(tiling: &Tiling, panes: &[PaneId]) -> Option<Cell> {
        let size = |rect: &Rect| Size { width: rect.width, height: rect.height };
        let (mut panes, mut strips) = (panes.iter(), Vec::new());
        for (strip, cells) in &tiling.strips {
            let leaf = |rect: &Rect| Some(Cell { size: size(rect), content: Content::Pane(*panes.next()?) });
            strips.push(Cell::split(size(strip), !tiling.side_by_side, cells.iter().map(leaf).collect::<Option<_>>()?));
        }
        Some(Cell::split(size(&tiling.whole), tiling.side_by_side, strips))
    }

    fn leaves(&self) -> Vec<&Cell> {
        match &self.content {
            Content::Split { parts, .. } => parts.iter().flat_map(Cell::leaves).collect(),
            _ => vec![self],
        }
    }

    /// In the order in which tmux hands out the cells.
    pub fn panes(&self) -> Vec<PaneId> {
        let pane = |leaf: &Cell| if let Content::Pane(pane) = leaf.content { Some(pane) } else { None };
        self.leaves().into_iter().filter_map(pane).collect()
    }

    fn area(&self) -> Option<Size> {
        self.leaves().into_iter().find(|leaf| leaf.content == Content::Area).map(|leaf| leaf.size)
    }

    /// tmux spreads a change of size evenly, so growing undoes shrinking, unless a pane could shrink no further.
    pub fn has_crushed_pane(&self) -> bool {
        self.leaves().iter().any(|leaf| leaf.size.width.min(leaf.size.height) <= SMALLEST_SIDE)
    }

    /// The frame around some panes, if they make up one rectangle that holds no other.
    pub fn frame(&self, is_inside: &dyn Fn(PaneId) -> bool) -> Option<Frame> {
        let is_all_inside = |cell: &Cell| cell.panes().into_iter().all(is_inside);
        if is_all_inside(self) {
            return Some(Frame::whole(self.size));
        }
        let Content::Split { side_by_side, parts } = &self.content else { return None };
        let has_any_inside = |cell: &Cell| cell.panes().into_iter().any(is_inside);
        let (first, last) = (parts.iter().position(has_any_inside)?, parts.iter().rposition(has_any_inside)?);
        let Frame(inner) = match &parts[first..=last] {
            [only] => only.frame(is_inside)?,
            run if run.iter().all(is_all_inside) => {
                let length = run.iter().map(|part| along(part.size, *side_by_side) + 1).sum::<u32>() - 1;
                Frame::whole(with_length(self.size, *side_by_side, length))
            }
            _ => return None,
        };
        Some(Frame(Cell::split(self.size, *side_by_side, [&parts[..first], &[inner], &parts[last + 1..]].concat())))
    }

    /// In each split, the part with the area takes up the whole difference, or else the largest part.
    fn resized(&self, size: Size) -> Option<Cell> {
        let &Content::Split { side_by_side, ref parts } = &self.content else {
            return (size.width > 0 && size.height > 0).then(|| Cell { size, content: self.content.clone() });
        };
        let length = |cell: &Cell| along(cell.size, side_by_side);
        let elastic = parts.iter().max_by_key(|part| (part.area().is_some(), length(part)))?;
        let rest = (length(elastic) + along(size, side_by_side)).checked_sub(length(self))?;
        let resized = |part: &Cell| {
            part.resized(with_length(size, side_by_side, if std::ptr::eq(part, elastic) { rest } else { length(part) }))
        };
        Some(Cell::split(size, side_by_side, parts.iter().map(resized).collect::<Option<_>>()?))
    }

    fn filled(&self, filling: &Cell) -> Cell {
        match &self.content {
            Content::Pane(_) => self.clone(),
            Content::Area => filling.clone(),
            Content::Split { side_by_side, parts } => {
                Cell::split(self.size, *side_by_side, parts.iter().map(|part| part.filled(filling)).collect())
            }
        }
    }
}

impl Frame {
    /// For a window that holds only the team's panes.
    pub fn whole(size: Size) -> Frame {
        Frame(Cell { size, content: Content::Area })
    }

    pub fn parse(text: &str) -> Option<Frame> {
        Cell::parse(text).filter(|cell| cell.area().is_some()).map(Frame)
    }

    pub fn is_whole(&self) -> bool {
        self.0.content == Content::Area
    }

    /// The panes outside the area.
    pub fn others(&self) -> Vec<PaneId> {
        self.0.panes()
    }

    /// All of the window's panes in the order of their cells, with these in the area.
    pub fn order_with(&self, panes: &[PaneId]) -> Vec<PaneId> {
        let of_leaf = |leaf: &Cell| if let Content::Pane(pane) = leaf.content { vec![pane] } else { panes.to_vec() };
        self.0.leaves().into_iter().flat_map(of_leaf).collect()
    }

    /// The layout of a window of that size, with the shape's panes in the area. `None` if they don't fit.
    pub fn arrange(&self, shape: &Shape, panes: &[PaneId], size: Size) -> Option<Arrangement> {
        // tmux's own presets follow the user's options, but take the whole window.
        if let Shape::Preset(preset, _) = shape
            && self.is_whole()
        {
            return Some(Arrangement::Preset(*preset));
        }
        let window = self.0.resized(size)?;
        let filling = Cell::of_tiling(&shape.tiling(window.area()?)?, panes)?;
        Some(Arrangement::Cells(window.filled(&filling)))
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0, 0)
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<String> for Cell {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Cell, &'static str> {
        Cell::parse(&text).ok_or("no window layout")
    }
}

impl From<Cell> for String {
    fn from(cell: Cell) -> String {
        cell.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::names::AgentName;
    use crate::model::team::shape::Strip;

    /// Panes 1 and 2 as columns of 70% and 30% in a window of 200x50. Pane 9 is not the team's.
    fn arranged(layout: &str) -> Option<String> {
        let strip = |share| Strip { panes: vec![AgentName::parse("a").unwrap()], share };
        let frame = Cell::parse(layout).unwrap().frame(&|pane| pane.0 < 9)?;
        assert_eq!(Frame::parse(&frame.to_string()).as_ref(), Some(&frame));
        match frame.arrange(&Shape::Columns(vec![strip(70), strip(30)]), &[PaneId(1), PaneId(2)], Size::default())? {
            Arrangement::Cells(cell) => Some(cell.to_string()),
            Arrangement::Preset(_) => None,
        }
    }

    #[test]
    fn a_shape_fills_the_space_beside_other_panes_which_keep_their_size() {
        for (layout, expected) in [
            ("80x23,0,0,1", "200x50,0,0{140x50,0,0,1,59x50,141,0,2}"),
            ("80x23,0,0{30x23,0,0,9,49x23,31,0,1}", "200x50,0,0{30x50,0,0,9,118x50,31,0,1,50x50,150,0,2}"),
            (
                "200x50,0,0{84x50,0,0,2,84x50,85,0,1,30x50,170,0,9}",
                "200x50,0,0{118x50,0,0,1,50x50,119,0,2,30x50,170,0,9}",
            ),
            (
                "80x23,0,0[80x17,0,0{10x17,0,0,9,69x17,11,0,1},80x5,0,18,10]",
                "200x50,0,0[200x44,0,0{10x44,0,0,9,132x44,11,0,1,56x44,144,0,2},200x5,0,45,10]",
            ),
        ] {
            assert_eq!(arranged(layout).as_deref(), Some(expected), "{layout}");
        }
    }

    #[test]
    fn a_pane_among_the_teams_leaves_no_frame() {
        assert_eq!(arranged("200x50,0,0{66x50,0,0,1,66x50,67,0,9,66x50,134,0,2}"), None);
        assert_eq!(arranged("200x50,0,0{100x50,0,0[100x25,0,0,1,100x24,0,26,9],99x50,101,0,2}"), None);
    }

    #[test]
    fn a_sidebar_that_leaves_no_room_gives_no_layout() {
        assert_eq!(arranged("300x50,0,0{198x50,0,0,9,101x50,199,0,1}"), None);
    }

    #[test]
    fn an_unknown_or_cut_layout_is_not_read() {
        for text in ["", "ab12,80x23,0,0", "ab12,80x23,0,0{30x23,0,0,9", "ab12,80x23,0,0,1<9x9,1,1,2>"] {
            assert_eq!(Cell::of_layout(text), None, "{text}");
        }
    }
}
