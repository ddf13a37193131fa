//! Writes and reads a profile's samples.
//!
//! Frames and code are most of its bytes, so unlike all else they are declared once for a run of chunks. After damage,
//! samples keep their times and threads, and get their stacks back at the next reset of the tables.

use std::rc::Rc;

use super::encoding::{Decoded, Malformed, at, put_record, require};
use super::records::{ProfileRecord, Record};
use super::tables::FRAME_KINDS;
use crate::event::sample::{Code, Frame, Function, Memo, MemoKey, MemoSlot, Sample};
use crate::event::stack::StackEnd;

const RESET_INTERVAL_NS: u64 = 120_000_000_000;
/// A reader refuses more declarations, and a writer resets its tables at half as many.
const MAX_DECLARED: u32 = 1 << 22;
const MAX_FRAMES: usize = 1 << 12;

enum Table {
    Function,
    Code,
    Frame,
}

pub struct Writer {
    /// Each reset of the tables takes a new key.
    memo_key: MemoKey,
    began_ns: u64,
    declared: u32,
    /// Indexed by [`Table`].
    counts: [u32; 3],
    /// The last sample's frames, or `None` before a chunk's first sample.
    last: Option<Vec<u32>>,
}

impl Writer {
    pub fn new(now_ns: u64) -> Self {
        Self {
            memo_key: MemoKey::new(MemoSlot::Recorder),
            began_ns: now_ns,
            declared: 0,
            counts: [0; 3],
            last: None,
        }
    }

    /// In a file that wraps, each chunk `stands_alone`.
    pub fn begin_chunk(&mut self, now_ns: u64, stands_alone: bool) {
        self.last = None;
        if stands_alone || self.began_ns + RESET_INTERVAL_NS <= now_ns || self.declared > MAX_DECLARED / 2 {
            *self = Self::new(now_ns);
        }
    }

    fn known(&self, memo: &Memo) -> Option<u32> {
        memo.lookup(self.memo_key).map(|position| position as u32)
    }

    fn declare(&mut self, table: Table, memo: &Memo, record: ProfileRecord, out: &mut Vec<u8>) -> u32 {
        let table = table as usize;
        put_record(out, &Record::Profile(record));
        memo.store(self.memo_key, self.counts[table].into());
        (self.declared, self.counts[table]) = (self.declared + 1, self.counts[table] + 1);
        self.counts[table] - 1
    }

    fn code(&mut self, code: &Rc<Code>, out: &mut Vec<u8>) -> u32 {
        let [memo, listed] = &code.memos;
        let position = self
            .known(memo)
            .unwrap_or_else(|| self.declare(Table::Code, memo, ProfileRecord::Code(code.clone()), out));
        if let Some(listing) = code.listing.get().filter(|_| self.known(listed).is_none()) {
            put_record(
                out,
                &Record::Profile(ProfileRecord::Listing { code: position, listing: listing.clone() }),
            );
            listed.store(self.memo_key, 0);
        }
        position
    }

    fn frame(&mut self, frame: &Frame, out: &mut Vec<u8>) -> u32 {
        self.known(&frame.memo).unwrap_or_else(|| {
            let Frame { function, line, bytecode_index, .. } = frame;
            let function = self.known(&function.memo).unwrap_or_else(|| {
                self.declare(Table::Function, &function.memo, ProfileRecord::Function(function.clone()), out)
            });
            let kind = FRAME_KINDS.iter().position(|kind| *kind == frame.kind).unwrap_or(0) as u8;
            let code = frame.code.as_ref().map(|(code, offset)| (self.code(code, out), *offset));
            self.declare(
                Table::Frame,
                &frame.memo,
                ProfileRecord::Frame { function, kind, line: *line, bytecode_index: *bytecode_index, code },
                out,
            )
        })
    }

    pub fn put(&mut self, sample: &Sample, out: &mut Vec<u8>) {
        if self.last.is_none() {
            put_record(out, &Record::Profile(ProfileRecord::Declared(self.declared)));
        }
        let all = Vec::from_iter(sample.frames.iter().rev().map(|frame| self.frame(frame, out)));
        let kept = all.iter().zip(self.last.iter().flatten()).take_while(|(new, old)| new == old).count();
        let end = match &sample.end {
            StackEnd::Complete => (0, String::new()),
            StackEnd::Cut => (1, String::new()),
            StackEnd::Continuation => (2, String::new()),
            StackEnd::Frozen => (3, String::new()),
            StackEnd::Broken(reason) => (4, reason.to_string()),
        };
        let Sample { role, weight_ns, is_blocked, .. } = *sample;
        put_record(
            out,
            &Record::Profile(ProfileRecord::Sample {
                role,
                weight_ns,
                is_blocked,
                end,
                kept: kept as u32,
                frames: all[kept..].to_vec(),
            }),
        );
        self.last = Some(all);
    }
}

#[derive(Default)]
pub struct Reader {
    functions: Vec<Rc<Function>>,
    codes: Vec<Rc<Code>>,
    frames: Vec<Rc<Frame>>,
    /// Some declarations were in a missing chunk.
    is_incomplete: bool,
    /// Outermost first.
    last: Vec<u32>,
    pub pending: Option<Sample>,
}

impl Reader {
    fn declared(&self) -> usize {
        self.functions.len() + self.codes.len() + self.frames.len()
    }

    /// Applies one record. A sample is left in `pending`.
    pub fn apply(&mut self, record: ProfileRecord) -> Decoded<()> {
        match record {
            ProfileRecord::Declared(0) => *self = Self::default(),
            ProfileRecord::Declared(count) => {
                self.is_incomplete |= count as usize != self.declared();
                self.last.clear();
            }
            ProfileRecord::Sample { role, weight_ns, is_blocked, end: (end, reason), kept, frames } => {
                self.last.truncate(kept as usize);
                self.last.extend(frames);
                require(self.last.len() <= MAX_FRAMES)?;
                let ends = [
                    StackEnd::Complete,
                    StackEnd::Cut,
                    StackEnd::Continuation,
                    StackEnd::Frozen,
                    StackEnd::Broken(reason.into()),
                ];
                let (frames, end) = match self.is_incomplete {
                    true => (
                        Vec::new(),
                        StackEnd::Broken("its frames were in a damaged part of the recording".into()),
                    ),
                    false => {
                        let frames = self.last.iter().rev().map(|frame| at(&self.frames, *frame).cloned());
                        (frames.collect::<Decoded<_>>()?, ends.into_iter().nth(end.into()).ok_or(Malformed)?)
                    }
                };
                self.pending = Some(Sample { weight_ns, is_blocked, ..Sample::new(role, frames, end) });
            }
            _ if self.is_incomplete => {}
            _ if self.declared() >= MAX_DECLARED as usize => return Err(Malformed),
            ProfileRecord::Function(function) => self.functions.push(function),
            ProfileRecord::Code(code) => self.codes.push(code),
            ProfileRecord::Listing { code, listing } => drop(at(&self.codes, code)?.listing.set(listing)),
            ProfileRecord::Frame { function, kind, line, bytecode_index, code } => {
                let code = match code {
                    Some((code, offset)) => Some((at(&self.codes, code)?.clone(), offset)),
                    None => None,
                };
                let (function, kind) =
                    (at(&self.functions, function)?.clone(), *at(&FRAME_KINDS, kind.into())?);
                self.frames.push(Rc::new(Frame { kind, line, bytecode_index, code, ..Frame::of(function) }));
            }
        }
        Ok(())
    }
}
