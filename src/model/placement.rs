//! Where the panes of one window are to go. The planner decides it, and a machine carries it out.

use serde::{Deserialize, Serialize};

use super::team::layout::Size;
use super::team::shape::Shape;
use crate::base::names::{Location, WindowId, WindowName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub location: Location,
    pub name: WindowName,
    /// Only the panes that exist or are being made.
    pub shape: Shape,
    /// The window to use. Without one, a new window is made.
    pub window: Option<WindowId>,
    /// Whether that window's whole layout may be set.
    pub tile: bool,
    pub size: Size,
    /// A new window, or a new `size` in the manifest.
    pub resize: bool,
    pub stamp: String,
}

/// An attached terminal can make a window too small for its shape. It is then tiled, and tried again once it has grown.
pub fn cramped(stamp: &str) -> String {
    format!("cramped-{stamp}")
}
