//! Where recordings and replayed output are written. The command line opens the files and decides who owns them.

use std::fs::File;

use anyhow::Result;

/// The destination of the text that a sink produces during a replay.
pub trait ReplayOutput {
    /// Is called once the replay is sure to start, so that a refused replay leaves an existing file unchanged.
    fn start(&mut self) -> Result<()> {
        Ok(())
    }

    /// Writes and removes the complete lines of `buffer`.
    fn write_lines(&mut self, buffer: &mut Vec<u8>) -> Result<()>;

    /// Writes the `rest` of the output. `succeeded` says that the sink ended without an error.
    fn finish(&mut self, rest: &[u8], succeeded: bool) -> Result<()>;

    fn is_terminal(&self) -> bool {
        false
    }

    /// Whether the reader of a pipe has gone, which ends the replay quietly.
    fn is_closed(&self) -> bool {
        false
    }

    fn has_failed(&self) -> bool {
        false
    }
}

impl ReplayOutput for &mut Vec<u8> {
    fn write_lines(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        self.append(buffer);
        Ok(())
    }

    fn finish(&mut self, rest: &[u8], _succeeded: bool) -> Result<()> {
        self.extend_from_slice(rest);
        Ok(())
    }
}

/// The file or pipe that a recording is written to.
pub trait RecordingOutput {
    fn file(&self) -> &File;

    /// What messages call the file.
    fn name(&self) -> String;

    /// Whether it is a regular file that may be truncated and overwritten from its start.
    fn can_rewind(&self) -> bool;

    /// Empties the file, just before the first chunk is written.
    fn start(&mut self) -> Result<()>;
}

#[cfg(feature = "testing")]
impl RecordingOutput for File {
    fn file(&self) -> &File {
        self
    }

    fn name(&self) -> String {
        "the file".into()
    }

    fn can_rewind(&self) -> bool {
        true
    }

    fn start(&mut self) -> Result<()> {
        Ok(self.set_len(0)?)
    }
}
