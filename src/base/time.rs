//! Moments and durations. The clock is read at the edge and passed in.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What this process adds to every time that it reads, from the clock or from a file.
static OFFSET: AtomicI64 = AtomicI64::new(0);

/// Shifts this process's clock. On a host, times must be comparable with the ledger's, which come from another machine.
pub fn set_offset(milliseconds: i64) {
    OFFSET.store(milliseconds, Ordering::Relaxed);
}

/// Milliseconds since 1970. Wall-clock time, because it is compared across processes and reboots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Zero if the clock was set back in between.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<jiff::Timestamp>().ok().map(|time| Self(time.as_millisecond()).shifted())
    }

    /// A time that was written by this machine's own clock. The offset is added to it.
    pub fn of_milliseconds(since_1970: u64) -> Self {
        (Self(0) + Duration::from_millis(since_1970)).shifted()
    }

    /// By this machine's own clock, with no offset.
    pub fn now_here() -> Self {
        Self(Self::now().0 - OFFSET.load(Ordering::Relaxed))
    }

    fn shifted(self) -> Self {
        Self(self.0.saturating_add(OFFSET.load(Ordering::Relaxed)))
    }
}

/// RFC 3339, in UTC.
impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0}", jiff::Timestamp::from_millisecond(self.0).unwrap_or_default())
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        (Self(0) + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()).shifted()
    }
}

impl std::ops::Add<Duration> for Time {
    type Output = Time;
    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }
}

impl std::ops::Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }
}

/// Such as `100ms`, `1h 30m` or `0`, up to a year. The error is for the user.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    if text.trim() == "0" {
        return Ok(Duration::ZERO);
    }
    let span = text.trim().parse::<jiff::Span>().ok();
    let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    signed.and_then(|signed| Duration::try_from(signed).ok()).filter(|duration| *duration <= YEAR).ok_or_else(|| {
        format!("`{}` is no duration; write one like 100ms, 30s, 2m or 1h 30m", super::text::one_line(text, 40))
    })
}

/// A duration as a manifest would give it.
pub fn show_duration(duration: Duration) -> String {
    let ms = duration.as_millis();
    let units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let (size, unit) = units.into_iter().find(|(size, _)| ms > 0 && ms.is_multiple_of(*size)).unwrap_or((1, "ms"));
    format!("{}{unit}", ms / size)
}

/// Stores a duration in the manifest's own notation, so that a plan can show it.
pub mod as_text {
    use super::{Deserialize, Duration, parse_duration, show_duration};

    pub fn serialize<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&show_duration(*duration))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        parse_duration(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// The same for a duration that may be missing.
pub mod as_optional_text {
    use serde::{Deserialize, Serialize};

    use super::{Duration, parse_duration, show_duration};

    pub fn serialize<S: serde::Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        duration.map(show_duration).serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        text.map(|text| parse_duration(&text).map_err(serde::de::Error::custom)).transpose()
    }
}
