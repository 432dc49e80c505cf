//! Draws the monitor: the agents above, the selected one's screen and the feed below, and one line of keys.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, TableState, Wrap};
use unicode_width::UnicodeWidthStr;

use super::{Monitor, scene};
use crate::base::text::{last_lines, one_line};
use crate::model::agent_state::State;
use crate::model::team::MONITOR_READY;
use crate::report::status::state_cell;

pub(super) fn draw(frame: &mut Frame<'_>, monitor: &Monitor) {
    let (area, scene) = (frame.area(), &monitor.scene);
    let wanted = u16::try_from(scene.rows.len() + 1).unwrap_or(u16::MAX);
    let table_height = wanted.min((area.height / 2).max(area.height.saturating_sub(2).min(4)));
    let feed_height = u16::try_from(scene.feed.len())
        .map_or(0, |lines| if lines == 0 { 0 } else { (lines + 1).min(area.height / 4) });
    let heights = [
        Constraint::Length(1),
        Constraint::Length(table_height),
        Constraint::Fill(1),
        Constraint::Length(feed_height),
        Constraint::Length(1),
    ];
    let [title, table, screen, feed, keys] = Layout::vertical(heights).areas(area);

    let needing = scene.rows.iter().filter(|row| matches!(row.state, State::Blocked | State::Waiting)).count();
    let summary = match needing {
        0 => String::new(),
        1 => " · 1 needs input".to_owned(),
        _ => format!(" · {needing} need input"),
    };
    frame.render_widget(Line::styled(format!("{}{summary}", scene.title), Style::new().bold()), title);
    draw_agents(frame, table, monitor);
    draw_screen(frame, screen, monitor);
    let lines: Vec<&str> = scene.feed.iter().map(|line| &**line).collect();
    let last = last_lines(&lines.join("\n"), usize::from(feed.height).saturating_sub(1)).to_owned();
    frame.render_widget(Paragraph::new(last).block(Block::new().borders(Borders::TOP).title("─ feed ")), feed);
    if let Some(draft) = &monitor.draft {
        let line = Line::raw(format!("to {} (tab changes, esc cancels): {}▏", draft.to(), draft.text));
        // Too long a line shows its end, where the typing is.
        let overflow = u16::try_from(line.width()).unwrap_or(u16::MAX).saturating_sub(keys.width);
        return frame.render_widget(Paragraph::new(line).scroll((0, overflow)), keys);
    }

    let [left, right] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(MONITOR_READY.len() as u16 + 1)]).areas(keys);
    let line = match &monitor.question {
        Some((verb, row)) => Line::styled(format!("{verb} {}? y/n", row.name), Style::new().bold()),
        None if !monitor.message.is_empty() => Line::raw(&monitor.message),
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
    let row = |row: &scene::Row| {
        let state = Cell::new(state_cell(row.state, row.since).1).style(Style::new().fg(colour(row.state)));
        Row::new([
            Cell::new(row.name.clone()),
            Cell::new(row.kind.clone()),
            state,
            Cell::new(row.extra.clone()),
            Cell::new(one_line(&row.said, 200)),
        ])
    };
    let fitted = |least: usize, text: fn(&scene::Row) -> &str| {
        let widest = scene.rows.iter().map(|row| text(row).width()).max().unwrap_or(0).max(least);
        Constraint::Length(u16::try_from(widest).unwrap_or(u16::MAX).min(area.width / 4))
    };
    let widths = [
        fitted(5, |row| &row.name),
        fitted(4, |row| &row.kind),
        Constraint::Length(12),
        fitted(scene.extra.len(), |row| &row.extra),
        Constraint::Fill(1),
    ];
    let table = Table::new(scene.rows.iter().map(row), widths)
        .header(Row::new(["AGENT", "KIND", "STATE", scene.extra, "LAST"]).style(Style::new().dim()))
        .column_spacing(2)
        .highlight_symbol("> ")
        .row_highlight_style(Style::new().bold());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(monitor.index()));
}

fn draw_screen(frame: &mut Frame<'_>, area: Rect, monitor: &Monitor) {
    let (scene, row) = (&monitor.scene, monitor.scene.rows.get(monitor.index()));
    let block = Block::new().borders(Borders::TOP).title(row.map(|row| format!("─ {} ", row.name)).unwrap_or_default());
    let room = usize::from(block.inner(area).height);
    let paragraph = match (&scene.trouble, row, &scene.screen) {
        (Some(trouble), ..) => Paragraph::new(one_line(trouble, 1000)).wrap(Wrap { trim: true }),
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
            Paragraph::new(format!("It has no pane.\n\n{}", row.said)).wrap(Wrap { trim: true })
        }
        _ => Paragraph::default(),
    };
    frame.render_widget(paragraph.block(block), area);
}
