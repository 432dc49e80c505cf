//! A report as one HTML file, with no script and nothing to fetch.

use super::chart;
use super::summary::{Block, blocks};
use crate::ops::summary::Report;

const STYLE: &str = "\
:root{color-scheme:light dark}\
body{font:16px/1.5 system-ui,sans-serif;max-width:52rem;margin:2rem auto;padding:0 1rem}\
h2{margin-top:2rem;border-bottom:1px solid #8886}\
h3{font-size:.9rem;margin:1rem 0 .25rem}\
pre{margin:0;padding:.6rem .8rem;background:#8882;border-radius:6px;white-space:pre-wrap;overflow-wrap:anywhere}\
table{border-collapse:collapse;display:block;overflow-x:auto}\
th,td{text-align:left;padding:.25rem 1rem .25rem 0;white-space:nowrap}\
figure{margin:1.5rem 0}\
figcaption span{margin-left:1rem;white-space:nowrap}\
svg{width:100%;font-size:12px;fill:currentColor}\
svg path{fill:none;stroke-width:2}";

fn tag(name: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    format!("<{name}>{text}</{name}>")
}

fn row(cell: &str, texts: &[impl AsRef<str>]) -> String {
    format!("<tr>{}</tr>\n", texts.iter().map(|text| tag(cell, text.as_ref())).collect::<String>())
}

pub fn report(report: &Report) -> String {
    let block = |block: &Block| match block {
        Block::Section(title) => tag("h2", title),
        Block::Lead(text) => tag("h3", text),
        Block::Paragraph(text) => tag("p", text),
        Block::Quote(text) => tag("pre", text),
        Block::Chart => chart::figures(&report.summary),
        Block::Table(titles, rows) => {
            format!(
                "<table>\n{}{}</table>",
                row("th", titles),
                rows.iter().map(|cells| row("td", cells)).collect::<String>()
            )
        }
    };
    let name = format!("Team {}", report.team);
    let (title, heading, body) =
        (tag("title", &name), tag("h1", &name), blocks(report).iter().map(block).collect::<Vec<_>>().join("\n"));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         {title}\n<style>{STYLE}</style>\n{heading}\n{body}\n</html>"
    )
}
