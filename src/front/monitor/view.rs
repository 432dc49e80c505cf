//! Draws the monitor: the inbox, the agents and the tasks above, what is selected and the feed below, and one line of keys.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, TableState, Wrap};
use unicode_width::UnicodeWidthStr;

use super::{Monitor, inbox_view, scene};
use crate::base::text::{last_lines, one_line};
use crate::model::agent_state::State;
use crate::model::inbox::{ReplyKind, ShownItem};
use crate::model::team::MONITOR_READY;
use crate::report;
use crate::report::status::state_cell;

/// Each title, with the least width of a monitor that shows it.
const USAGE_COLUMNS: [(&str, u16); 4] = [("MODEL", 100), ("CONTEXT", 80), ("TOKENS", 70), ("COST", 70)];

/// Returns by how many lines the selected item can scroll.
pub(super) fn draw(frame: &mut Frame<'_>, monitor: &Monitor) -> usize {
    let (area, scene, row) = (frame.area(), &monitor.scene, monitor.selection().map(|(_, row)| row));
    let item = row.and_then(|row| row.item.as_ref());
    // A list has a heading, and no room while it is empty.
    let height =
        |lines: usize, most: u16| if lines == 0 { 0 } else { u16::try_from(lines + 1).unwrap_or(u16::MAX).min(most) };
    let inbox_height = height(scene.items.len(), (area.height / 4).max(2));
    let table_room = if item.is_some() { area.height / 4 } else { area.height.saturating_sub(inbox_height) / 2 };
    let heights = [
        Constraint::Length(1),
        Constraint::Length(inbox_height),
        Constraint::Length(height(scene.rows.len(), table_room.max(area.height.saturating_sub(2).min(4)))),
        Constraint::Length(height(scene.tasks.len(), area.height / if item.is_some() { 5 } else { 3 })),
        Constraint::Fill(1),
        Constraint::Length(height(scene.feed.len(), area.height / if item.is_some() { 8 } else { 4 })),
        Constraint::Length(1),
    ];
    let [title, inbox, table, tasks, screen, feed, keys] = Layout::vertical(heights).areas(area);

    let summary = report::inbox::summary(scene.item_counts).map(|summary| format!(" · {summary}")).unwrap_or_default();
    frame.render_widget(Line::styled(format!("{}{summary}", scene.title), Style::new().bold()), title);
    inbox_view::draw_list(frame, inbox, monitor);
    draw_agents(frame, table, monitor);
    let lines: Vec<Line<'_>> = scene.tasks.iter().map(|line| Line::raw(&**line)).collect();
    frame.render_widget(Paragraph::new(lines).block(Block::new().borders(Borders::TOP).title("─ tasks ")), tasks);
    let mut overflow = 0;
    match row.zip(item) {
        Some((row, item)) => overflow = inbox_view::draw_item(frame, screen, &row.name, item, monitor.scroll),
        None => draw_screen(frame, screen, monitor),
    }
    let lines: Vec<&str> = scene.feed.iter().map(|line| &**line).collect();
    let last = last_lines(&lines.join("\n"), usize::from(feed.height).saturating_sub(1)).to_owned();
    frame.render_widget(Paragraph::new(last).block(Block::new().borders(Borders::TOP).title("─ feed ")), feed);
    draw_keys(frame, keys, monitor, item);
    overflow
}

fn draw_keys(frame: &mut Frame<'_>, keys: Rect, monitor: &Monitor, item: Option<&ShownItem>) {
    if let Some(draft) = &monitor.draft {
        let prompt = match &draft.item {
            Some(item) if item.actions.contains(&ReplyKind::Text) => format!("answer {} (esc cancels)", draft.agent),
            Some(_) => format!("deny {}, because (esc cancels)", draft.agent),
            None => format!("to {} (tab changes, esc cancels)", draft.to()),
        };
        let line = Line::raw(format!("{prompt}: {}▏", draft.text));
        // Too long a line shows its end, where the typing is.
        let overflow = u16::try_from(line.width()).unwrap_or(u16::MAX).saturating_sub(keys.width);
        return frame.render_widget(Paragraph::new(line).scroll((0, overflow)), keys);
    }

    let [left, right] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(MONITOR_READY.len() as u16 + 1)]).areas(keys);
    let line = match &monitor.confirmation {
        Some((verb, row)) => Line::styled(format!("{verb} {}? y/n", row.name), Style::new().bold()),
        None if !monitor.message.is_empty() => Line::raw(&monitor.message),
        None if let Some(item) = item => Line::styled(inbox_view::keys(item), Style::new().dim()),
        None => Line::styled("↑↓ select  enter go there  m message  r redeliver  x stop  s start", Style::new().dim()),
    };
    frame.render_widget(line, left);
    frame.render_widget(Line::styled(MONITOR_READY, Style::new().dim()).right_aligned(), right);
}

fn draw_agents(frame: &mut Frame<'_>, area: Rect, monitor: &Monitor) {
    let scene = &monitor.scene;
    let colour = |state: State| match state {
        _ if !monitor.with_colours => Color::Reset,
        State::Starting | State::Working => Color::Green,
        State::Blocked | State::Error => Color::Red,
        State::Waiting => Color::Yellow,
        State::Idle | State::Stopped => Color::DarkGray,
        State::Exited | State::Unknown => Color::Reset,
    };
    let shown = usage_columns(&scene.rows, area.width);
    let row = |row: &scene::Row| {
        let state = Cell::new(state_cell(row.state, row.since).1).style(Style::new().fg(colour(row.state)));
        let first = [Cell::new(row.name.clone()), Cell::new(row.kind.clone()), state, Cell::new(row.extra.clone())];
        let usage = shown.iter().map(|(index, _)| Cell::new(row.usage[*index].clone().unwrap_or("-".into())));
        Row::new(first.into_iter().chain(usage).chain([Cell::new(one_line(&row.preview, 200))]))
    };
    let fitted = |least: usize, text: fn(&scene::Row) -> &str| {
        let widest = scene.rows.iter().map(|row| text(row).width()).max().unwrap_or(0).max(least);
        u16::try_from(widest).unwrap_or(u16::MAX).min(area.width / 4)
    };
    let widths =
        [fitted(5, |row| &row.name), fitted(4, |row| &row.kind), 12, fitted(scene.extra_title.len(), |row| &row.extra)];
    let widths = widths.into_iter().chain(shown.iter().map(|(_, width)| *width)).map(Constraint::Length);
    let titles = ["AGENT", "KIND", "STATE", scene.extra_title]
        .into_iter()
        .chain(shown.iter().map(|(index, _)| USAGE_COLUMNS[*index].0));
    let table = Table::new(scene.rows.iter().map(row), widths.chain([Constraint::Fill(1)]))
        .header(Row::new(titles.chain(["LAST"])).style(Style::new().dim()));
    let selected = monitor.selection().and_then(|(index, _)| index.checked_sub(scene.items.len()));
    frame.render_stateful_widget(inbox_view::selectable(table), area, &mut TableState::new().with_selected(selected));
}

/// The place and the width of each column of usage that has a value, and room.
fn usage_columns(rows: &[scene::Row], room: u16) -> Vec<(usize, u16)> {
    let column = |(index, (title, least_room)): (usize, &(&str, u16))| {
        let widest = rows.iter().filter_map(|row| Some(row.usage[index].as_ref()?.len())).max()?.max(title.len());
        (room >= *least_room).then(|| (index, u16::try_from(widest).unwrap_or(u16::MAX).min(room / 5)))
    };
    USAGE_COLUMNS.iter().enumerate().filter_map(column).collect()
}

fn draw_screen(frame: &mut Frame<'_>, area: Rect, monitor: &Monitor) {
    let (scene, row) = (&monitor.scene, monitor.selection().map(|(_, row)| row));
    let block = Block::new().borders(Borders::TOP).title(row.map(|row| format!("─ {} ", row.name)).unwrap_or_default());
    let room = usize::from(block.inner(area).height);
    let paragraph = match (&scene.notice, row, &scene.screen) {
        (Some(notice), ..) => Paragraph::new(one_line(notice, 1000)).wrap(Wrap { trim: true }),
        (_, Some(row), Some((key, screen))) if *key == row.key => {
            // Full-screen programs leave gaps, which would push what matters out of view.
            let lines: Vec<&str> = screen.lines().collect();
            let kept = lines
                .iter()
                .enumerate()
                .filter(|&(at, line)| !line.is_empty() || (at > 0 && !lines[at - 1].is_empty()));
            Paragraph::new(last_lines(&kept.map(|(_, line)| *line).collect::<Vec<_>>().join("\n"), room).to_owned())
        }
        (_, Some(row), _) if row.place.is_none() => {
            Paragraph::new(format!("It has no pane.\n\n{}", row.preview)).wrap(Wrap { trim: true })
        }
        _ => Paragraph::default(),
    };
    frame.render_widget(paragraph.block(block), area);
}
