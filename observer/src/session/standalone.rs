//! A run with no target: a script that has only `begin`, `end` and timers. It needs no root.

use std::time::Duration;

use anyhow::Result;
use observer_events::event::{Flow, Sink, Start, Update};
use tokio::signal::unix::{SignalKind, signal};

use crate::clock::{Clock, Pauses, monotonic_ns};
use crate::writer::Writer;

const TICK: Duration = Duration::from_millis(2);

pub fn run_standalone(mut sink: Box<dyn Sink>, duration: Option<Duration>, mut writer: Writer) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut clock = Clock::new();
        let mut now = || clock.advance(monotonic_ns(), &Pauses::default());
        let mut out = Vec::new();
        writer.start()?;
        let began = now();
        let mut flow = sink.update(Update::Begin(Start { time: began, ..Start::default() }), &mut out);
        while flow == Flow::Continue && !writer.closed {
            writer.write_lines(&mut out)?;
            tokio::select! {
                () = tokio::time::sleep(TICK) => {}
                _ = interrupt.recv() => break,
                _ = terminate.recv() => break,
            }
            let time = now();
            if duration
                .is_some_and(|duration| Duration::from_nanos(time.running_ns - began.running_ns) > duration)
            {
                break;
            }
            flow = sink.update(Update::Tick(time), &mut out);
        }
        let ended = sink.end(now(), &mut out);
        writer.write_all(&out).and(ended)
    })
}
