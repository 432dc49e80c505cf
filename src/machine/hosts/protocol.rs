//! What `ensemble __host` reads and writes: a JSON value on each line. Its own lines start with a marker, so that
//! whatever else a login prints is passed over.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::Error;
use crate::base::time::Time;
use crate::model::fencing::FencingToken;

pub const COMMAND: &str = "__host";
pub const MARKER: &str = "@ensemble-host ";
/// Calls hold ensemble's own types, so both ends must have the same version as well.
pub const PROTOCOL: u32 = 7;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// While it works, a host writes the marker alone this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A host hangs up after this long with no request, since a cut link may never be closed.
pub const IDLE: Duration = Duration::from_secs(60);

/// A host's first line. Its first two fields never change.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub version: String,
    #[serde(default)]
    pub now: Time,
}

#[derive(Serialize, Deserialize)]
pub struct Request<C, T, E> {
    pub call: String,
    pub info: C,
    /// Left out if it is the one that was last sent on this link.
    pub team: Option<T>,
    pub fencing_token: FencingToken,
    pub body: E,
}

pub type Response<T> = Result<(T, FencingToken), Error>;
