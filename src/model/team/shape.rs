//! The geometry of one window.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::size::Size;
use crate::base::names::AgentName;
use crate::base::text::list;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    EvenHorizontal,
    EvenVertical,
    MainHorizontal,
    MainVertical,
    Tiled,
}

impl Preset {
    pub fn name(self) -> &'static str {
        match self {
            Preset::EvenHorizontal => "even-horizontal",
            Preset::EvenVertical => "even-vertical",
            Preset::MainHorizontal => "main-horizontal",
            Preset::MainVertical => "main-vertical",
            Preset::Tiled => "tiled",
        }
    }
}

/// One column or row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strip {
    pub panes: Vec<AgentName>,
    /// Its width or height, relative to the other strips.
    pub share: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    Columns(Vec<Strip>),
    Rows(Vec<Strip>),
    Preset(Preset, Vec<AgentName>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rect {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

/// A shape at a size: strips of cells, with a one-cell border between neighbours.
#[derive(Debug)]
pub struct Tiling {
    pub whole: Rect,
    pub side_by_side: bool,
    pub strips: Vec<(Rect, Vec<Rect>)>,
}

impl Tiling {
    /// One for each pane, in the order of `Shape::panes`.
    pub fn cells(&self) -> impl Iterator<Item = Rect> + '_ {
        self.strips.iter().flat_map(|(_, cells)| cells.iter().copied())
    }
}

impl Shape {
    /// With each pane's follower right after it.
    pub fn with_followers<'a>(mut self, follower: impl Fn(&AgentName) -> Option<&'a AgentName>) -> Shape {
        let extend = |panes: &mut Vec<AgentName>| {
            *panes =
                panes.iter().flat_map(|pane| std::iter::once(pane.clone()).chain(follower(pane).cloned())).collect()
        };
        match &mut self {
            Shape::Columns(strips) | Shape::Rows(strips) => {
                strips.iter_mut().for_each(|strip| extend(&mut strip.panes))
            }
            Shape::Preset(_, panes) => extend(panes),
        }
        self
    }

    /// In the order of tmux's pane indexes.
    pub fn panes(&self) -> Vec<&AgentName> {
        match self {
            Shape::Columns(strips) | Shape::Rows(strips) => strips.iter().flat_map(|strip| &strip.panes).collect(),
            Shape::Preset(_, panes) => panes.iter().collect(),
        }
    }

    /// The same shape with only some of its panes, if any are left.
    pub fn keeping(&self, keep: impl Fn(&AgentName) -> bool) -> Option<Shape> {
        let kept = |panes: &[AgentName]| panes.iter().filter(|name| keep(name)).cloned().collect::<Vec<_>>();
        let strips = |strips: &[Strip]| {
            let strips = strips.iter().map(|strip| Strip { panes: kept(&strip.panes), share: strip.share });
            strips.filter(|strip| !strip.panes.is_empty()).collect()
        };
        let shape = match self {
            Shape::Columns(columns) => Shape::Columns(strips(columns)),
            Shape::Rows(rows) => Shape::Rows(strips(rows)),
            Shape::Preset(preset, panes) => Shape::Preset(*preset, kept(panes)),
        };
        (!shape.panes().is_empty()).then_some(shape)
    }

    /// `None` if the panes don't fit. For a preset this is an estimate: tmux lays it out by the user's options.
    pub fn tiling(&self, size: Size) -> Option<Tiling> {
        let counted = |strips: &[Strip]| strips.iter().map(|strip| (strip.panes.len(), strip.share)).collect();
        let (side_by_side, strips): (bool, Vec<(usize, u32)>) = match self {
            Shape::Columns(columns) => (true, counted(columns)),
            Shape::Rows(rows) => (false, counted(rows)),
            Shape::Preset(preset, panes) => preset_strips(*preset, panes.len()),
        };
        let whole = Rect { x: 0, y: 0, width: size.width, height: size.height };
        let shares: Vec<u32> = strips.iter().map(|strip| strip.1).collect();
        let rects = divide(whole, side_by_side, &shares)?;
        let cells =
            |(rect, &(panes, _)): (Rect, &(usize, u32))| Some((rect, divide(rect, !side_by_side, &vec![1; panes])?));
        Some(Tiling { whole, side_by_side, strips: rects.into_iter().zip(&strips).map(cells).collect::<Option<_>>()? })
    }
}

fn preset_strips(preset: Preset, panes: usize) -> (bool, Vec<(usize, u32)>) {
    match preset {
        Preset::EvenHorizontal => (true, vec![(1, 1); panes]),
        Preset::EvenVertical => (false, vec![(1, 1); panes]),
        _ if panes < 2 => (true, vec![(1, 1); panes]),
        Preset::MainVertical => (true, vec![(1, 2), (panes - 1, 3)]),
        Preset::MainHorizontal => (false, vec![(1, 1), (panes - 1, 1)]),
        Preset::Tiled => {
            let across = (1..=panes).find(|across| across * (across + 1) >= panes).unwrap_or(1);
            (false, (0..panes).step_by(across).map(|first| (across.min(panes - first), 1)).collect())
        }
    }
}

/// Cuts `rect` in proportion to `shares`. Every part gets at least one cell.
fn divide(rect: Rect, side_by_side: bool, shares: &[u32]) -> Option<Vec<Rect>> {
    let parts = u32::try_from(shares.len()).ok()?;
    let length = if side_by_side { rect.width } else { rect.height };
    let room = length.checked_sub(parts.checked_sub(1)?).filter(|&room| room >= parts)?;
    let total: u64 = shares.iter().copied().map(u64::from).sum::<u64>().max(1);
    let (mut share_so_far, mut used) = (0, 0);
    let mut rects = Vec::new();
    for (index, &share) in (0..parts).zip(shares) {
        share_so_far += u64::from(share);
        let ideal = u32::try_from((u64::from(room) * share_so_far).div_ceil(total)).ok()?;
        let end = ideal.clamp(used + 1, room - (parts - 1 - index));
        rects.push(if side_by_side {
            Rect { x: rect.x + used + index, width: end - used, ..rect }
        } else {
            Rect { y: rect.y + used + index, height: end - used, ..rect }
        });
        used = end;
    }
    Some(rects)
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (strips, separator) = match self {
            Shape::Columns(columns) => (columns, " | "),
            Shape::Rows(rows) => (rows, " / "),
            Shape::Preset(preset, panes) => return write!(f, "{}: {}", preset.name(), list(panes)),
        };
        let even = strips.windows(2).all(|pair| pair[0].share == pair[1].share);
        let total: u32 = strips.iter().map(|strip| strip.share).sum::<u32>().max(1);
        let show = |strip: &Strip| match even {
            true => list(&strip.panes),
            false => format!("{} ({}%)", list(&strip.panes), strip.share * 100 / total),
        };
        f.write_str(&strips.iter().map(show).collect::<Vec<_>>().join(separator))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn panes_tile_their_window_exactly(
            strips in prop::collection::vec((1..6usize, 1..100u32), 1..8),
            (width, height) in (2..90u32, 2..60u32),
            side_by_side: bool,
        ) {
            let name = AgentName::parse("a").unwrap();
            let (most, count) = (strips.iter().map(|s| s.0 as u32).max().unwrap(), strips.len() as u32);
            let strips = strips.into_iter().map(|(panes, share)| Strip { panes: vec![name.clone(); panes], share }).collect();
            let shape = if side_by_side { Shape::Columns(strips) } else { Shape::Rows(strips) };
            let (across, down) = if side_by_side { (count, most) } else { (most, count) };
            let tiling = shape.tiling(Size { width, height });
            prop_assert_eq!(tiling.is_some(), 2 * across - 1 <= width && 2 * down - 1 <= height);
            if let Some(tiling) = tiling {
                prop_assert_eq!(tiling.cells().count(), shape.panes().len());
                // With its right and bottom border, each pane covers its own part of a window one cell larger.
                let mut covered = vec![0; ((width + 1) * (height + 1)) as usize];
                for cell in tiling.cells() {
                    prop_assert!(cell.width > 0 && cell.height > 0);
                    prop_assert!(cell.x + cell.width <= width && cell.y + cell.height <= height);
                    for y in cell.y..=cell.y + cell.height {
                        (cell.x..=cell.x + cell.width).for_each(|x| covered[(y * (width + 1) + x) as usize] += 1);
                    }
                }
                prop_assert!(covered.iter().all(|&times| times == 1));
            }
        }
    }
}
