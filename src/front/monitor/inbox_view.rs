//! Draws the inbox's part of the monitor: a line for each item, and the selected one whole.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, HighlightSpacing, Paragraph, Row, Table, TableState};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Monitor;
use crate::base::text::one_line;
use crate::model::inbox::{ItemType, ReplyKind, ShownItem};
use crate::report::age;

pub fn draw_list(frame: &mut Frame<'_>, area: Rect, monitor: &Monitor) {
    let items = &monitor.scene.items;
    let row = |row: &super::Row| {
        let item = row.item.as_ref()?;
        let colour = match item.kind {
            _ if !monitor.with_colours => Color::Reset,
            ItemType::Permission | ItemType::Question | ItemType::Failed => Color::Red,
            ItemType::Limited | ItemType::Notice => Color::Yellow,
            ItemType::Message | ItemType::Reply => Color::Cyan,
        };
        Some(Row::new([
            Cell::new(row.name.clone()),
            Cell::new(item.kind.word()).style(Style::new().fg(colour)),
            Cell::new(item.since.map(age).unwrap_or_default()),
            Cell::new(one_line(&item.text, 200)),
        ]))
    };
    let widest = u16::try_from(items.iter().map(|row| row.name.width()).max().unwrap_or(0)).unwrap_or(u16::MAX);
    let widths = [widest.clamp(5, (area.width / 3).max(5)), 10, 3].map(Constraint::Length);
    let table = Table::new(items.iter().filter_map(row), widths.into_iter().chain([Constraint::Fill(1)]))
        .header(Row::new(["INBOX", "TYPE", "AGE", ""]).style(Style::new().dim()));
    let selected = monitor.selection().map(|(index, _)| index).filter(|&index| index < items.len());
    frame.render_stateful_widget(selectable(table), area, &mut TableState::new().with_selected(selected));
}

/// Its choices stay in view. Returns by how many lines its text can scroll.
pub fn draw_item(frame: &mut Frame<'_>, area: Rect, name: &str, item: &ShownItem, scroll: usize) -> usize {
    let numbered = item.choices.iter().zip(1..).map(|(choice, number)| format!("{number}. {}", one_line(choice, 500)));
    let choices: Vec<String> = numbered.flat_map(|choice| wrapped(&choice, area.width)).collect();
    let choices_height = u16::try_from(choices.len()).unwrap_or(u16::MAX).min(area.height / 2);
    let [above, below] = Layout::vertical([Constraint::Fill(1), Constraint::Length(choices_height)]).areas(area);
    let note =
        item.note.iter().flat_map(|note| wrapped(note, area.width)).map(|line| Line::styled(line, Style::new().dim()));
    let lines: Vec<Line<'_>> = note.chain(wrapped(&item.text, area.width).into_iter().map(Line::raw)).collect();
    let overflow = lines.len().saturating_sub(usize::from(above.height).saturating_sub(1));
    let scroll = scroll.min(overflow);
    let more =
        if scroll < overflow { format!("· {} more lines: space scrolls ", overflow - scroll) } else { String::new() };
    let block = Block::new().borders(Borders::TOP).title(format!("─ {name} · {} {} {more}", item.kind.word(), item.id));
    frame.render_widget(Paragraph::new(lines[scroll..].to_vec()).block(block), above);
    frame.render_widget(Paragraph::new(choices.join("\n")).style(Style::new().bold()), below);
    overflow
}

/// Broken at the last column, and not at a word, so that every blank of a command shows.
fn wrapped(text: &str, width: u16) -> Vec<String> {
    let mut rows = Vec::new();
    for line in text.replace('\t', "    ").lines() {
        let (mut row, mut used) = (String::new(), 0);
        for c in line.chars() {
            if used + c.width().unwrap_or(0) > usize::from(width) {
                rows.push(std::mem::take(&mut row));
                used = 0;
            }
            row.push(c);
            used += c.width().unwrap_or(0);
        }
        rows.push(row);
    }
    rows
}

pub fn keys(item: &ShownItem) -> String {
    let takes = |kind: ReplyKind| item.actions.contains(&kind);
    let keys = [
        (takes(ReplyKind::Allow), "y allow"),
        (takes(ReplyKind::Deny), "n deny"),
        (takes(ReplyKind::Deny) && !takes(ReplyKind::Text), "m deny and say why"),
        (takes(ReplyKind::Text), "m answer"),
        (!item.choices.is_empty(), "1-9 choose"),
        (takes(ReplyKind::Dismiss), "d dismiss"),
        (true, "enter go there"),
    ];
    keys.into_iter().filter_map(|(is_there, key)| is_there.then_some(key)).collect::<Vec<_>>().join("  ")
}

pub fn selectable(table: Table<'_>) -> Table<'_> {
    table
        .column_spacing(2)
        .highlight_symbol("> ")
        .highlight_spacing(HighlightSpacing::Always)
        .row_highlight_style(Style::new().bold())
}
