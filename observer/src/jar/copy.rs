//! The second pass over an archive, which writes the copy. An entry that does not change is not even unpacked.

use std::io::{BufWriter, Read, Seek, Write};

use anyhow::{Context, Result, ensure};
use observer_agent::selection::Selection;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

use super::archive::{self, Kind, path_in};
use super::classes::Hooker;
use super::report::Report;
use super::survey::Survey;

pub struct Copier<'a> {
    pub selection: &'a Selection,
    pub survey: &'a Survey,
    pub drop_signature: bool,
    pub report: &'a mut Report,
}

impl Copier<'_> {
    /// `path` is empty for the outermost archive.
    pub fn copy<R: Read + Seek, W: Write + Seek>(
        &mut self,
        mut archive: ZipArchive<R>,
        mut out: W,
        path: &str,
    ) -> Result<W> {
        // An executable Spring Boot jar begins with a shell script.
        let starts = (0..archive.len()).map(|index| Ok(archive.by_index_raw(index)?.header_start()));
        let (start, comment) =
            (starts.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or(0), archive.comment().to_vec());
        let mut reader = archive.into_inner();
        reader.rewind()?;
        std::io::copy(&mut reader.by_ref().take(start), &mut out)?;
        let (mut archive, mut writer) = (archive::open(reader)?, ZipWriter::new(out));
        writer.set_raw_comment(comment.into())?;

        let (mut hooker, hooked_before) =
            (Hooker::new(self.selection, self.survey, path), self.report.classes);
        let signatures = archive::signatures(&archive);
        for index in 0..archive.len() {
            let (name, _) = archive::describe(&mut archive, index)?;
            let replacement: Option<Box<dyn Read>> = match Kind::of(&name) {
                Kind::Class => {
                    let hooked = hooker.hook(&name, &archive::class(&mut archive, index)?, self.report)?;
                    hooked.map(|bytes| Box::new(std::io::Cursor::new(bytes)) as _)
                }
                Kind::Archive => self
                    .copy_nested(&mut archive, index, &path_in(path, &name))?
                    .map(|file| Box::new(file) as _),
                Kind::Other if signatures.contains(&name) => continue,
                Kind::Other => None,
            };
            let entry = archive.by_index_raw(index)?;
            match replacement {
                // Spring Boot needs its nested jars to stay uncompressed.
                Some(mut contents) => {
                    let method = if entry.compression() == CompressionMethod::Stored {
                        entry.compression()
                    } else {
                        CompressionMethod::Deflated
                    };
                    writer.start_file(&name, options(method, entry.last_modified()))?;
                    std::io::copy(&mut contents, &mut writer)?;
                }
                None => writer.raw_copy_file(entry)?,
            }
        }
        for switch in hooker.switch_classes() {
            let (name, bytes) = switch?;
            writer.start_file(name, options(CompressionMethod::Deflated, None))?;
            writer.write_all(&bytes)?;
        }
        if let Some(signature) = signatures.first().filter(|_| self.report.classes > hooked_before) {
            let signature = path_in(path, signature);
            ensure!(
                self.drop_signature,
                "it is signed ({signature}), and the JVM would refuse a class that has changed; add --drop-signature, and sign the copy if it must be signed"
            );
            self.report.dropped_signatures.push(signature);
        }
        Ok(writer.finish()?)
    }

    /// Returns `None` if nothing in it has changed.
    fn copy_nested<R: Read + Seek>(
        &mut self,
        outer: &mut ZipArchive<R>,
        index: usize,
        path: &str,
    ) -> Result<Option<std::fs::File>> {
        if !self.survey.touches(path) {
            return Ok(None);
        }
        let (inner, hooked_before) = (archive::open(archive::nested(outer, index)?)?, self.report.classes);
        let copy = self
            .copy(inner, BufWriter::new(tempfile::tempfile()?), path)
            .with_context(|| format!("in {path}"))?;
        let mut file = copy.into_inner()?;
        file.rewind()?;
        Ok((self.report.classes > hooked_before).then_some(file))
    }
}

/// A fixed time makes the same input give the same copy.
fn options(method: CompressionMethod, modified: Option<DateTime>) -> SimpleFileOptions {
    SimpleFileOptions::default().compression_method(method).last_modified_time(modified.unwrap_or_default())
}
