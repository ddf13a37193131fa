//! What is on the screen, and what keys do to it. It needs no terminal.

use jiff::tz::TimeZone;
use observer_events::event::{Flow, Pid, escape_controls};
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, TableState, Wrap};

use super::columns::{COLUMNS, Cell, Column, Order, stalls};
use crate::fleet::{Fleet, WatchedJvm};
use crate::user;

const LIST_KEYS: &str = "↑↓ select  Enter open  ←→ sort  r reverse  q quit";
const DETAIL_KEYS: &str = "↑↓ scroll threads  Esc back  q quit";
/// From this width a JVM's threads and events stand side by side.
const WIDE: u16 = 150;

pub struct View {
    order: Order,
    /// Until the user chooses, the first row is selected.
    selected: Option<Pid>,
    pub opened: Option<Pid>,
    first_thread: usize,
    /// The JVMs in the order last drawn.
    rows: Vec<Pid>,
    width: u16,
    zone: TimeZone,
}

fn plain(text: &str) -> Line<'static> {
    escape_controls(text).into_owned().into()
}

fn right_aligned(text: impl ToString) -> Line<'static> {
    Line::from(text.to_string()).right_aligned()
}

/// Truncates from the left, because a class's package matters least.
fn truncate_start(text: &str, width: usize) -> String {
    let (text, mut kept) = (escape_controls(text), 0);
    let excess = text.chars().count().saturating_sub(width);
    if excess > 0 {
        kept = text.char_indices().nth(excess + 1).map_or(text.len(), |(at, _)| at);
    }
    format!("{}{}", if excess > 0 { "…" } else { "" }, &text[kept..])
}

impl View {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            selected: None,
            opened: None,
            first_thread: 0,
            rows: Vec::new(),
            width: 0,
            zone: TimeZone::system(),
        }
    }

    fn columns(&self) -> impl Iterator<Item = (usize, &'static Column)> {
        COLUMNS.iter().enumerate().filter(|(_, column)| column.min_terminal_width <= self.width)
    }

    fn selected_row(&self) -> usize {
        self.rows.iter().position(|pid| Some(*pid) == self.selected).unwrap_or(0)
    }

    pub fn on_key(&mut self, key: KeyEvent) -> Flow {
        match key.code {
            KeyCode::Char('q') => return Flow::Stop,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Flow::Stop,
            KeyCode::Up | KeyCode::Char('k') => self.move_down(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_down(1),
            KeyCode::PageUp => self.move_down(-10),
            KeyCode::PageDown => self.move_down(10),
            KeyCode::Esc | KeyCode::Backspace => self.opened = None,
            _ if self.opened.is_some() => {}
            KeyCode::Enter => {
                self.selected = self.rows.get(self.selected_row()).copied();
                (self.opened, self.first_thread) = (self.selected, 0);
            }
            KeyCode::Left | KeyCode::Char('<') => {
                let shown = self.columns().map(|(index, _)| index);
                self.sort_by(shown.filter(|index| *index < self.order.column).last());
            }
            KeyCode::Right | KeyCode::Char('>') => {
                let next = self.columns().map(|(index, _)| index).find(|index| *index > self.order.column);
                self.sort_by(next);
            }
            KeyCode::Char('r') => self.order.reversed ^= true,
            _ => {}
        }
        Flow::Continue
    }

    fn sort_by(&mut self, column: Option<usize>) {
        self.order = column.map_or(self.order, |column| Order { column, reversed: false });
    }

    fn move_down(&mut self, rows: isize) {
        if self.opened.is_some() {
            self.first_thread = self.first_thread.saturating_add_signed(rows);
        } else {
            self.selected =
                self.rows.get(self.selected_row().saturating_add_signed(rows)).or(self.rows.last()).copied();
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, fleet: &Fleet, warning: Option<&str>) {
        let warning_height =
            Length(warning.map_or(0, |text| if text.len() < frame.area().width.into() { 1 } else { 2 }));
        let [title, body, message, keys] =
            Layout::vertical([Length(1), Fill(1), warning_height, Length(1)]).areas(frame.area());
        self.width = body.width;
        frame.render_widget(
            Paragraph::new(plain(warning.unwrap_or_default())).wrap(Wrap { trim: true }).bold(),
            message,
        );
        frame.render_widget(if self.opened.is_some() { DETAIL_KEYS } else { LIST_KEYS }.dim(), keys);
        let heading = match self.opened.map(|pid| (pid, fleet.jvms.get(&pid))) {
            None => self.draw_list(frame, body, fleet),
            Some((_, Some(jvm))) => self.draw_jvm(frame, body, jvm),
            Some((pid, None)) => format!("pid {pid} has exited"),
        };
        frame.render_widget(plain(&heading), title);
    }

    fn table(&self, jvms: &[&WatchedJvm]) -> Table<'static> {
        let taken: u16 = self.columns().map(|(_, column)| column.width + 1).sum();
        let aligned = |column: &Column, text: &str| match column.width {
            0 => truncate_start(text, (self.width + 1).saturating_sub(taken).into()).into(),
            _ if column.is_text => plain(text),
            _ => right_aligned(text),
        };
        let title = |(index, column): (usize, &Column)| match index == self.order.column {
            true => aligned(column, column.title).underlined(),
            false => aligned(column, column.title),
        };
        let rows = jvms
            .iter()
            .map(|jvm| Row::new(self.columns().map(|(_, column)| aligned(column, &column.text(jvm)))));
        let widths =
            self.columns().map(|(_, column)| if column.width == 0 { Fill(1) } else { Length(column.width) });
        Table::new(rows, widths).header(Row::new(self.columns().map(title)).bold())
    }

    fn draw_list(&mut self, frame: &mut Frame<'_>, area: Rect, fleet: &Fleet) -> String {
        let jvms = self.order.sort(fleet);
        self.rows = jvms.iter().map(|jvm| jvm.info.pid).collect();
        let table = self.table(&jvms).row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(self.selected_row()));
        let mut heading = format!("jvmscope: {} JVM{}", jvms.len(), if jvms.len() == 1 { "" } else { "s" });
        heading += &format!(
            ", by {}{}",
            COLUMNS[self.order.column].title,
            if self.order.reversed { ", reversed" } else { "" }
        );
        for (count, what) in
            [(fleet.untraceable as u64, "more cannot be traced"), (fleet.lost, "events lost")]
        {
            heading.extend((count > 0).then(|| format!("; {count} {what}")));
        }
        heading.extend(stalls(fleet).map(|stall| format!("; {stall}")));
        heading
    }

    fn draw_jvm(&mut self, frame: &mut Frame<'_>, area: Rect, jvm: &WatchedJvm) -> String {
        let [figures, rest] = Layout::vertical([Length(3), Fill(1)]).areas(area);
        let halves = if area.width >= WIDE {
            Layout::horizontal([Fill(2), Fill(3)])
        } else {
            Layout::vertical([Fill(1); 2])
        };
        let [threads, events] = halves.spacing(1).areas(rest);
        frame.render_widget(self.table(&[jvm]), figures);
        frame.render_widget(self.threads(jvm), threads);
        frame.render_widget(self.events(jvm), events);
        let (info, state) = (&jvm.info, if jvm.ended.is_some() { " has exited" } else { "" });
        let version = info.version.as_deref().unwrap_or("?");
        let mut heading = format!(
            "pid {}{state}: {}, JDK {version}, {}, user {}",
            info.pid,
            info.main_class,
            info.collector,
            user::name(info.uid)
        );
        heading.extend(jvm.stalls().map(|stall| format!(", {stall}")));
        heading.extend(info.container.short_id().map(|id| format!(", container {id}")));
        heading
    }

    /// Lists the threads, busiest first.
    fn threads(&mut self, jvm: &WatchedJvm) -> Table<'static> {
        let threads = jvm.stats.iter().flat_map(|stats| &stats.threads);
        let mut threads: Vec<_> = threads
            .map(|thread| (jvm.rates.per_second.thread_cpu_ns.get(&thread.tid).copied(), thread))
            .collect();
        threads.sort_by_key(|(rate, thread)| std::cmp::Reverse((rate.unwrap_or(0.0) as u64, thread.cpu_ns)));
        self.first_thread = self.first_thread.min(threads.len().saturating_sub(1));
        let rows = threads.iter().skip(self.first_thread).map(|(rate, thread)| {
            let time = format!("{:.2}s", thread.cpu_ns as f64 / 1e9);
            Row::new([
                right_aligned(thread.tid.0),
                right_aligned(thread.state),
                right_aligned(Cell::share(*rate).text()),
                right_aligned(time),
                plain(&thread.name),
            ])
        });
        let header = Row::new([
            right_aligned("TID"),
            right_aligned("S"),
            right_aligned("CPU%"),
            right_aligned("TIME"),
            plain("THREAD"),
        ]);
        Table::new(rows, [Length(7), Length(1), Length(5), Length(10), Fill(1)]).header(header.bold())
    }

    /// Lists the latest events, newest first.
    fn events(&self, jvm: &WatchedJvm) -> Table<'static> {
        if !jvm.has_events() {
            return Table::new(
                [Row::new(["No events: it has only its counters, and `jvmscope doctor` says why."])],
                [Fill(1)],
            );
        }
        let rows = jvm.latest.iter().rev().map(|event| {
            let time = jiff::Timestamp::from_nanosecond(event.time.unix_ns.into())
                .unwrap_or_default()
                .to_zoned_datetime(self.zone.clone());
            let took = event.duration_ns.map(|ns| Cell::Nanoseconds(ns).text()).unwrap_or_default();
            let what = match event.earlier {
                0 => format!("{} {}", event.kind, event.subject),
                earlier => format!("{} {}s, last {}", earlier + 1, event.kind, event.subject),
            };
            Row::new([
                plain(&time.strftime("%T%.3f").to_string()),
                plain(&event.thread),
                right_aligned(took),
                plain(&what),
            ])
        });
        let header = Row::new([plain("AT"), plain("THREAD"), right_aligned("TOOK"), plain("LATEST EVENTS")]);
        Table::new(rows, [Length(12), Length(18), Length(7), Fill(1)]).header(header.bold())
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn screen(view: &mut View, width: u16, height: u16) -> String {
        let jvms = [(1, "com.acme.shop.checkout.Server"), (2, "a\x1b[2J")]
            .map(|(pid, name)| (Pid(pid), WatchedJvm::example(pid, name)));
        let (fleet, mut terminal) = (
            Fleet { jvms: jvms.into(), ..Fleet::default() },
            Terminal::new(TestBackend::new(width, height)).unwrap(),
        );
        terminal.draw(|frame| view.draw(frame, &fleet, Some("warning"))).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn every_title_fits_at_every_width() {
        let mut view = View::new(Order::by("pid"));
        for width in 40..220 {
            let screen = screen(&mut view, width, 6);
            view.columns().for_each(|(_, column)| assert!(screen.contains(column.title), "{screen}"));
        }
    }

    #[test]
    fn names_keep_their_ends_and_lose_their_controls() {
        let screen = screen(&mut View::new(Order::by("pid")), 80, 6);
        assert!(screen.contains("…eckout.Server\"") && screen.contains(r"a\u{1b}[2J"), "{screen}");
    }

    #[test]
    fn a_jvm_stays_open_on_a_screen_of_any_size() {
        let mut view = View::new(Order::by("pid"));
        screen(&mut view, 80, 6);
        [KeyCode::PageDown, KeyCode::Enter]
            .into_iter()
            .for_each(|key| assert_eq!(view.on_key(key.into()), Flow::Continue));
        (1..5).for_each(|size| drop(screen(&mut view, size * 3, size)));
        assert!(screen(&mut view, 80, 24).starts_with("\"pid 2: "));
    }
}
