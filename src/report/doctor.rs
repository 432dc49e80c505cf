//! The checks of `doctor` as text.

use super::{BOLD, GREEN, PLAIN, RED, YELLOW, aligned, paint};
use crate::base::text::{count, one_line};
use crate::ops::doctor::{Check, Health};

pub fn text(checks: &[Check], faults: usize) -> String {
    let cells = |check: &Check| {
        let (style, sign) = match check.health {
            Health::Ok => (GREEN, "✓"),
            Health::Warning => (YELLOW, "!"),
            Health::Fault => (RED, "✗"),
        };
        vec![(style, sign.to_owned()), (BOLD, check.name.clone()), (PLAIN, one_line(&check.detail, 500))]
    };
    let mut lines = Vec::new();
    for (check, line) in checks.iter().zip(aligned(&checks.iter().map(cells).collect::<Vec<_>>())) {
        lines.push(format!("  {line}"));
        lines.extend(check.fix.iter().map(|fix| format!("       {} {}", paint(BOLD, "fix:"), one_line(fix, 500))));
    }
    lines.push(if faults == 0 { "No faults.".to_owned() } else { format!("{}.", count(faults, "fault")) });
    lines.join("\n")
}
