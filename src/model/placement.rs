//! Where the panes of one window are to go. The planner decides it, and a machine carries it out.

use serde::{Deserialize, Serialize};

use super::mark::Label;
use super::team::layout::Size;
use super::team::shape::Shape;
use super::window_layout::{Arrangement, Frame};
use crate::base::digest::digest_json;
use crate::base::names::{Location, WindowId, WindowName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub location: Location,
    pub name: WindowName,
    /// Only the panes that exist or are being made.
    pub shape: Shape,
    /// The window to use. Without one, a new window is made.
    pub window: Option<WindowId>,
    /// Whether that window's layout may be set.
    pub tile: bool,
    /// Where that window's other panes are, if it exists and may be tiled.
    pub frame: Option<Frame>,
    pub size: Size,
    /// A new window, or a new `size` in the manifest.
    pub resize: bool,
    pub stamp: String,
}

/// A window that a terminal has left smaller than the team's size, and that no terminal shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resize {
    pub location: Location,
    pub name: WindowName,
    pub window: WindowId,
    pub from: Size,
    pub size: Size,
    /// Set if growing would not bring its proportions back.
    pub layout: Option<(Arrangement, Label)>,
}

/// A user's resizing leaves this as it is, and so is no drift. An edit of the layout changes it.
pub fn stamp(shape: &Shape, size: Size) -> String {
    format!("{}-{size}", digest_json(shape))
}

/// An attached terminal can make a window too small for its shape. It is then tiled, and tried again once it has grown.
pub fn cramped(stamp: &str) -> String {
    format!("cramped-{stamp}")
}
