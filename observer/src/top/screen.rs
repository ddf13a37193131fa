//! The terminal, which a thread of its own draws on and reads keys from.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use ratatui::crossterm::event::{self, Event, KeyEventKind};

use super::columns::Order;
use super::view::View;
use crate::event::Flow;
use crate::fleet::Shared;
use crate::notice;

const REDRAW_EVERY: Duration = Duration::from_millis(250);

pub struct Screen {
    closing: Arc<AtomicBool>,
    thread: JoinHandle<std::io::Result<()>>,
}

impl Screen {
    /// It takes over the terminal only once watching has begun, so that a refusal is printed as usual.
    pub fn open(fleet: Shared, order: Order) -> Result<Self> {
        let closing = Arc::new(AtomicBool::new(false));
        let is_closing = closing.clone();
        let thread = std::thread::Builder::new().name("screen".into()).spawn(move || {
            while fleet.lock().counted_until.is_none() {
                if is_closing.load(SeqCst) {
                    return Ok(());
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            let held = notice::Held::new();
            let shown = show(&fleet, View::new(order), &held, &is_closing);
            fleet.lock().stop = true;
            // A terminal that has hung up needs no restoring.
            let _ = ratatui::try_restore();
            shown
        })?;
        Ok(Self { closing, thread })
    }

    pub fn close(self) -> Result<()> {
        self.closing.store(true, SeqCst);
        self.thread.join().ok().context("the screen failed")?.context("cannot use the terminal")
    }
}

fn show(fleet: &Shared, mut view: View, held: &notice::Held, closing: &AtomicBool) -> std::io::Result<()> {
    let mut terminal = ratatui::try_init()?;
    while !closing.load(SeqCst) {
        let copy = fleet.lock().clone();
        terminal.draw(|frame| view.draw(frame, &copy, held.latest().as_deref()))?;
        if event::poll(REDRAW_EVERY)?
            && let Event::Key(key) = event::read()?
            && key.kind == KeyEventKind::Press
            && view.on_key(key) == Flow::Stop
        {
            break;
        }
        fleet.lock().opened = view.opened;
    }
    Ok(())
}
