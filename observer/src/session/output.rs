//! The stages after the sources: the pipeline with its sink, and the writer.

use anyhow::Result;
use observer_events::event::Flow;
use observer_events::stream::EventPipeline;

use crate::writer::Writer;

pub const WRITE_AT_BYTES: usize = 64 << 10;

pub struct Output {
    pub pipeline: EventPipeline,
    pub writer: Writer,
}

impl Output {
    #[inline]
    pub fn wants_more(&self) -> bool {
        !self.writer.closed && self.pipeline.flow != Flow::Stop
    }

    /// Writes the complete lines that the sink has produced.
    pub fn write(&mut self) -> Result<()> {
        self.writer.write_lines(&mut self.pipeline.out)
    }

    #[inline]
    pub fn write_if_full(&mut self) -> Result<()> {
        if self.pipeline.out.len() >= WRITE_AT_BYTES { self.write() } else { Ok(()) }
    }
}
