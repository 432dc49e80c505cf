//! A plan as a comment for a pull request, and a report. Whatever comes from a manifest or an agent stands in a code
//! span or a fence, where no markup, HTML, link or mention takes effect.

use super::describe::{self, Row, Verb};
use super::summary::{Block, blocks};
use super::{picture, plan};
use crate::base::text::{count, one_line};
use crate::ops::apply::Proposal;
use crate::ops::summary::Report;

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_LENGTH: usize = 60_000;

fn backticks(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(least))
}

fn code(text: &str) -> String {
    let text = one_line(text, 2000);
    let (ticks, space) = (backticks(&text, 1), if text.contains('`') { " " } else { "" });
    format!("{ticks}{space}{text}{space}{ticks}")
}

fn fenced(language: &str, lines: &[String]) -> String {
    let text = lines.join("\n");
    let ticks = backticks(&text, 3);
    format!("{ticks}{language}\n{text}\n{ticks}")
}

fn details(row: &Row) -> Vec<String> {
    let (name, mut blocks) = (code(&row.subject.1), Vec::new());
    if row.verb == Verb::Create && !row.changes.is_empty() {
        let keys: Vec<String> = row.changes.iter().map(|change| change.as_new()).collect();
        blocks.push(format!("How {name} is launched:\n\n{}", fenced("text", &keys)));
    }
    let what = match row.verb {
        _ if row.subject.0 == "task" => "text of task",
        Verb::Deliver => "brief of",
        Verb::Create => "instructions of",
        _ => "instructions and files of",
    };
    if let Some(first) = &row.same_diff_as {
        blocks.push(format!("The {what} {name}: as for {}.", code(first)));
    } else if !row.diff.is_empty() {
        blocks.push(format!("The {what} {name}:\n\n{}", fenced("diff", &row.diff)));
    }
    blocks
}

/// It comes first, so that it is never left out.
fn widenings(proposal: &Proposal) -> Vec<String> {
    let line = |widening| format!("> - {}: {}\n", code(&describe::widened_agents(&widening)), code(&widening.text));
    let mut lines: Vec<String> = describe::widenings(proposal).into_iter().map(line).collect();
    if !lines.is_empty() {
        lines.insert(0, "\n> [!WARNING]\n> **This widens what agents may do.**\n".to_owned());
    }
    lines
}

pub fn plan(proposal: &Proposal) -> String {
    let rows = describe::rows(proposal);
    let against = proposal.against.as_ref().map(|name| format!(" against {}", code(name))).unwrap_or_default();
    let mut text = format!(
        "### ensemble plan for {}{against}\n\n**{}**\n",
        code(&proposal.team.file_name()),
        plan::summary(&rows)
    );
    let notes = plan::notes(proposal).into_iter().map(|note| format!("\nNote: {}\n", code(&note)));
    let action = |(index, row): (usize, &Row)| {
        format!(
            "{}- **{}** {}: {}\n",
            if index == 0 { "\n" } else { "" },
            row.verb.word(),
            code(&row.subject.1),
            code(&row.reason)
        )
    };
    let steps = describe::worktree_steps(proposal).into_iter();
    let steps = steps.map(|(name, step)| format!("- **worktree** {}: {}\n", code(name), code(&step)));
    let windows = proposal.plan.windows.iter().map(|window| {
        let drawing = Some(picture::draw(&window.shape, proposal.size)).filter(|lines| !lines.is_empty());
        format!(
            "Window {}:\n\n{}",
            code(&window.title()),
            fenced("text", &drawing.unwrap_or_else(|| vec![window.shape.to_string()]))
        )
    });
    let blocks = rows.iter().flat_map(details).chain(windows).map(|block| format!("\n{block}\n"));
    let mut left_out = 0;
    for part in widenings(proposal)
        .into_iter()
        .chain(notes)
        .chain(rows.iter().enumerate().map(action))
        .chain(steps)
        .chain(blocks)
    {
        if text.len() + part.len() <= MAX_LENGTH { text += &part } else { left_out += 1 }
    }
    if left_out > 0 {
        text += &format!(
            "\n*{} left out, to fit in a comment. The formats text and json have everything.*\n",
            count(left_out, "part")
        );
    }
    text.trim_end().to_owned()
}

pub fn report(report: &Report) -> String {
    // An underscore at the end of a name could close an emphasis.
    let plain = |text: &str| text.replace("_ ", "\\_ ").replace("-_", "-\\_");
    let row = |cells: String| format!("| {} |", plain(&cells));
    let block = |block: &Block| match block {
        Block::Section(title) => format!("## {title}"),
        Block::Lead(text) => format!("**{}**", plain(text)),
        Block::Paragraph(text) => text.clone(),
        Block::Chart => String::new(),
        Block::Quote(text) => fenced("text", std::slice::from_ref(text)),
        Block::Table(titles, rows) => {
            let head = [row(titles.join(" | ")), "|---".repeat(titles.len()) + "|"];
            head.into_iter().chain(rows.iter().map(|cells| row(cells.join(" | ")))).collect::<Vec<_>>().join("\n")
        }
    };
    std::iter::once(format!("# Team {}", report.team))
        .chain(blocks(report).iter().map(block).filter(|text| !text.is_empty()))
        .collect::<Vec<_>>()
        .join("\n\n")
}
