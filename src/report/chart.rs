//! A report's usage over time, as SVG. Its only texts are numbers, times and agents' names, which hold no markup.

use super::usage;
use crate::base::time::Time;
use crate::model::summary::Summary;
use crate::model::usage::shown::Series;
use crate::model::usage::{Amount, Usd};

/// The plot's edges, within a picture of 800 by 240.
const LEFT: f64 = 64.0;
const RIGHT: f64 = 792.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 212.0;
/// The team's, then those of its agents. They can be told apart on white and on black, and by the colour-blind.
const COLOURS: [&str; 7] = ["currentColor", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];

struct Measure {
    title: &'static str,
    of: fn(Amount) -> Option<u64>,
    label: fn(u64) -> String,
}

const MEASURES: [Measure; 2] = [
    Measure { title: "Tokens over time", of: |amount| Some(amount.tokens), label: usage::tokens },
    Measure { title: "Cost over time", of: |amount| amount.usd.map(|usd| usd.0), label: |usd| Usd(usd).to_string() },
];

pub fn figures(summary: &Summary) -> String {
    let span = (summary.counted_from.unwrap_or(summary.began), summary.at);
    MEASURES.iter().filter_map(|measure| figure(measure, &summary.series, span)).collect()
}

/// A line that is unknown in part is left out. `None` if that leaves nothing.
fn figure(measure: &Measure, all: &[Series], (from, to): (Time, Time)) -> Option<String> {
    let values = |series: &Series| -> Option<Vec<(Time, u64)>> {
        series.points.iter().map(|(at, amount)| Some((*at, (measure.of)(*amount)?))).collect()
    };
    let lines: Vec<_> =
        all.iter().zip(COLOURS).filter_map(|(series, colour)| Some((series, colour, values(series)?))).collect();
    let most = lines.iter().filter_map(|(.., values)| Some(values.last()?.1)).max().filter(|most| *most > 0)?;
    let x = |at: Time| LEFT + (RIGHT - LEFT) * (at.since(from).as_secs_f64() / to.since(from).as_secs_f64()).min(1.0);
    let y = |value: u64| BOTTOM - (BOTTOM - TOP) * value as f64 / most as f64;

    let (mut legend, mut drawing) = (String::new(), String::new());
    for value in [0, most / 2, most] {
        let (y, label) = (y(value), (measure.label)(value));
        drawing += &format!(
            "<path d=\"M{LEFT} {y:.1}H{RIGHT}\" stroke=\"#8884\"/>\
             <text x=\"{}\" y=\"{y:.1}\" dy=\"4\" text-anchor=\"end\">{label}</text>\n",
            LEFT - 8.0
        );
    }
    for (x, anchor, time) in [(LEFT, "start", from), (RIGHT, "end", to)] {
        drawing += &format!("<text x=\"{x}\" y=\"{}\" text-anchor=\"{anchor}\">{time}</text>\n", BOTTOM + 20.0);
    }
    for (series, colour, values) in &lines {
        let steps: String = values.iter().map(|(at, value)| format!("H{:.1}V{:.1}", x(*at), y(*value))).collect();
        drawing += &format!("<path d=\"M{LEFT} {BOTTOM}{steps}H{RIGHT}\" stroke=\"{colour}\"/>\n");
        let name = series.agent.as_deref().unwrap_or("the team");
        legend += &format!(" <span><b style=\"color:{colour}\">━</b> {name}</span>");
    }
    let title = measure.title;
    Some(format!(
        "<figure>\n<figcaption><b>{title}</b>{legend}</figcaption>\n\
         <svg viewBox=\"0 0 800 240\" role=\"img\" aria-label=\"{title}\">\n{drawing}</svg>\n</figure>\n"
    ))
}
