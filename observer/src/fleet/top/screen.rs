//! The terminal. One thread draws on it, and another reads keys.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use observer_events::event::Flow;
use observer_events::notice;
use ratatui::crossterm::event::{self, Event, KeyEventKind};

use super::columns::Order;
use super::view::View;
use crate::fleet::SharedFleet;

const REDRAW_EVERY: Duration = Duration::from_millis(250);

pub struct Screen {
    closing: Arc<AtomicBool>,
    thread: JoinHandle<std::io::Result<()>>,
}

impl Screen {
    /// Takes over the terminal only once watching has begun, so that a start-up error is printed as usual.
    pub fn open(fleet: SharedFleet, order: Order) -> Result<Self> {
        let closing = Arc::new(AtomicBool::new(false));
        let is_closing = closing.clone();
        let thread = std::thread::Builder::new().name("screen".into()).spawn(move || {
            while fleet.lock().counted_until.is_none() {
                if is_closing.load(SeqCst) {
                    return Ok(());
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            let deferred = notice::DeferredWarnings::begin();
            let shown = show(&fleet, View::new(order), &deferred, &is_closing);
            fleet.lock().stop = true;
            // A terminal that has hung up needs no restoring.
            let _ = ratatui::try_restore();
            shown
        })?;
        Ok(Self { closing, thread })
    }

    pub fn close(self) -> Result<()> {
        self.closing.store(true, SeqCst);
        self.thread
            .join()
            .ok()
            .context("the thread that draws the screen panicked")?
            .context("cannot use the terminal")
    }
}

/// A terminal that hangs up ends the run quietly, as a closed pipe would.
fn show(
    fleet: &SharedFleet,
    mut view: View,
    deferred: &notice::DeferredWarnings,
    closing: &Arc<AtomicBool>,
) -> std::io::Result<()> {
    // Dropping ratatui's `Terminal` panics if the terminal has hung up.
    let mut terminal = ManuallyDrop::new(ratatui::try_init()?);
    let inputs = read_inputs(closing.clone())?;
    let mut redraw = || {
        while !closing.load(SeqCst) {
            let copy = fleet.lock().clone();
            terminal.draw(|frame| view.draw(frame, &copy, deferred.latest().as_deref()))?;
            if let Some(Event::Key(key)) = inputs.recv_timeout(REDRAW_EVERY).ok().transpose()?
                && key.kind == KeyEventKind::Press
                && view.on_key(key) == Flow::Stop
            {
                break;
            }
            fleet.lock().opened = view.opened;
        }
        Ok(())
    };
    let shown = redraw();
    closing.store(true, SeqCst);
    match shown.and(terminal.show_cursor()) {
        Err(error) if error.raw_os_error() == Some(Errno::EIO as i32) => Ok(()),
        shown => shown,
    }
}

/// Reads on a thread that is never joined, because crossterm never returns from reading a terminal that has hung up.
fn read_inputs(closing: Arc<AtomicBool>) -> std::io::Result<Receiver<std::io::Result<Event>>> {
    let (sender, inputs) = sync_channel(0);
    std::thread::Builder::new().name("keys".into()).spawn(move || {
        while !closing.load(SeqCst) {
            let input = event::poll(REDRAW_EVERY).and_then(|ready| ready.then(event::read).transpose());
            if input.transpose().is_some_and(|input| sender.send(input).is_err()) {
                break;
            }
        }
    })?;
    Ok(inputs)
}
