//! The fronts for `report` and `webhooks`.

use serde_json::json;

use super::args::{self, ReportFormat};
use super::console::{Console, format_conflict, print, print_json};
use crate::base::error::{Exit, Result};
use crate::base::text::count;
use crate::ops::select::Target;
use crate::ops::summary;
use crate::ops::webhooks::{self, Handled, Handling};
use crate::report::{self, JSON_FORMAT};

pub fn report(target: &Target, format: Option<ReportFormat>, console: &mut Console) -> Result<Exit> {
    let format = match format {
        Some(ReportFormat::Markdown | ReportFormat::Html) if console.json => return Err(format_conflict()),
        format => format.unwrap_or(if console.json { ReportFormat::Json } else { ReportFormat::Markdown }),
    };
    let made = summary::report(target, console)?;
    match format {
        ReportFormat::Markdown => print(report::markdown::report(&made)),
        ReportFormat::Html => print(report::html::report(&made)),
        ReportFormat::Json => print_json(&report::summary::json(&made)),
    }
    Ok(Exit::Done)
}

pub fn webhooks(target: &Target, args: &args::Webhooks, console: &Console) -> Result<Exit> {
    let handle = match args {
        args::Webhooks { resend: true, to, .. } => Handling::Resend(*to),
        args::Webhooks { drop: true, .. } => Handling::Drop,
        _ => Handling::List,
    };
    let Handled { closed, unsent } = webhooks::handle(target, handle)?;
    if console.json {
        let (sent, dropped) = if handle == Handling::Drop { (0, closed) } else { (closed, 0) };
        let unsent = report::webhooks::wire(&unsent);
        print_json(
            &json!({"format": JSON_FORMAT, "team": target.name, "sent": sent, "dropped": dropped, "unsent": unsent}),
        );
    } else {
        report::webhooks::lines(&unsent).into_iter().for_each(print);
        let (closed, left) = (count(closed, "event"), unsent.len());
        print(match handle {
            Handling::List => format!("{}.", count(left, "unsent event")),
            Handling::Resend(_) => format!("{closed} sent, {left} unsent."),
            Handling::Drop => format!("{closed} dropped."),
        });
    }
    Ok(if matches!(handle, Handling::Resend(_)) && !unsent.is_empty() { Exit::Failed } else { Exit::Done })
}
