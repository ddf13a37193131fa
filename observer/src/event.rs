//! The stream's types. Whatever consumes them never touches a process.
//!
//! Events arrive in time order, and every gap among them is a [`Loss`].

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxBuildHasher;

use crate::facts::{JvmInfo, Reading};
use crate::sample::Sample;
use crate::stack::Stack;

/// A process id as jvmscope's own pid namespace sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

/// A thread id as jvmscope's own pid namespace sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The position of a probe in the run's capture plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProbeId(pub u16);

impl ProbeId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Int(i64),
    /// Decoded, but not escaped: it may hold any character.
    Text(Rc<str>),
    /// The address that it was to be read from was bad. A null string is empty instead.
    Unreadable,
}

/// How [`Value::Unreadable`] is shown.
pub const UNREADABLE: &str = "<unreadable>";

impl Value {
    pub fn text(&self) -> Option<&Rc<str>> {
        match self {
            Self::Text(text) => Some(text),
            Self::Int(_) | Self::Unreadable => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub uid: u32,
    pub gid: u32,
    /// The Java id of the virtual thread that is mounted on it. The other fields are then the carrier's.
    pub virtual_id: Option<u64>,
    /// The JVM's own whole name for the thread, where it could be had.
    pub java_name: Option<Rc<str>>,
    /// The kernel's name, of at most 15 bytes.
    pub kernel_name: Rc<str>,
}

impl Thread {
    /// What the launcher's thread is called once `main` has returned.
    pub const AFTER_MAIN: &str = "DestroyJavaVM";

    /// Tells apart the threads that are alive at one time, virtual ones too: their ids are negated.
    pub fn key(&self) -> i64 {
        self.virtual_id.map_or(self.tid.0.into(), |id| (id as i64).wrapping_neg())
    }

    /// The same, among those of all JVMs.
    pub fn identity(&self) -> (Pid, i64) {
        (self.pid, self.key())
    }

    /// As the text trace shows it, and not escaped.
    pub fn label(&self) -> String {
        let mounted = self.virtual_id.map(|id| format!("#{id}@")).unwrap_or_default();
        match &self.java_name {
            Some(name) => format!("{mounted}{name}({})", self.tid.0),
            None => format!("{mounted}[{}]({})", self.kernel_name, self.tid.0),
        }
    }

    pub fn name(&self) -> &str {
        self.java_name.as_ref().unwrap_or(&self.kernel_name)
    }
}

/// Its text is decoded, but not escaped.
#[derive(Debug, PartialEq, Eq)]
pub struct Method {
    /// Of the names. It comes first, so that unequal methods are quickly told apart.
    digest: u64,
    pub class: Rc<str>,
    pub name: Rc<str>,
    pub signature: Rc<str>,
    /// Whether the selection shows it.
    pub shown: bool,
}

impl Method {
    pub fn new([class, name, signature]: [Rc<str>; 3], shown: bool) -> Rc<Self> {
        let digest = FxBuildHasher.hash_one((&class, &name, &signature));
        Rc::new(Self { digest, class, name, signature, shown })
    }
}

impl Hash for Method {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.digest);
    }
}

/// What a thread has done so far, from an arbitrary start. It is measured only if the plan times calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effort {
    pub cpu_ns: u64,
    /// Of probes, shown or not.
    pub hits: u64,
}

/// What is known of a run as it begins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    pub time: Time,
    /// The launched command, or the first attached JVM.
    pub target: Option<Pid>,
    pub has_cpu: bool,
    /// What a probe hit costs its thread, if the plan times calls.
    pub hit_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    pub unix_ns: u64,
    /// A monotonic clock that stands still while jvmscope has the JVM paused. Durations use it.
    pub running_ns: u64,
}

impl Time {
    pub fn earlier_by(self, ns: u64) -> Self {
        Self { unix_ns: self.unix_ns.saturating_sub(ns), running_ns: self.running_ns.saturating_sub(ns) }
    }

    pub fn later_by(self, ns: u64) -> Self {
        Self { unix_ns: self.unix_ns.saturating_add(ns), running_ns: self.running_ns.saturating_add(ns) }
    }
}

/// How an event relates to what the JVM fired. Only method events are ever not `Fired`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Fired,
    /// Supplied by jvmscope, for a frame that ended with no return of its own.
    Unwound,
    /// Fired, by a frame whose entry fell into a gap.
    EntryLost,
    /// Fired, but by no frame that was seen to begin.
    Unmatched,
    /// An entry from before the part of a recording that is left. It has the time since as its duration,
    /// and the thread's effort at the entry.
    Resumed,
}

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub time: Time,
    pub thread: &'a Thread,
    /// The thread's own id in Java, or 0 while that is unknown.
    pub java_id: i64,
    pub cpu: u16,
    pub probe: ProbeId,
    /// One value for each read that the plan lists for `probe`, in that order.
    pub values: &'a [Value],
    /// For an entry or a return.
    pub method: Option<&'a Rc<Method>>,
    pub effort: Effort,
    /// If the plan asks for one. A return that jvmscope supplied has none.
    pub stack: Option<&'a Stack>,
    /// For `timer.profile`.
    pub sample: Option<&'a Sample>,
    pub origin: Origin,
    /// The number of shown frames around the event.
    pub depth: u32,
    /// Time since the thread's outermost shown call began.
    pub in_call_ns: u64,
    /// For an end event whose beginning was seen.
    pub duration_ns: Option<u64>,
}

/// Events that fired and could not be delivered.
#[derive(Clone, Copy, Debug)]
pub struct Loss<'a> {
    pub time: Time,
    pub pid: Pid,
    /// Unknown when the thread never got another record through.
    pub thread: Option<&'a Thread>,
    pub depth: u32,
    pub in_call_ns: u64,
    pub count: u64,
}

/// Whether a sink wants more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Stop,
}

/// A consumer of the stream. It appends its output to `out`, which the caller writes in whole lines.
pub trait Sink {
    /// Called once, before any event.
    fn begin(&mut self, _start: Start, _out: &mut Vec<u8>) -> Flow {
        Flow::Continue
    }

    /// If not, a method event's `values` may be empty, which saves a third of the time.
    fn reads_method_values(&self) -> bool {
        true
    }

    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow;

    fn loss(&mut self, loss: &Loss<'_>, out: &mut Vec<u8>);

    /// Every event before `now` has been delivered. Called at least every few hundredths of a second.
    fn tick(&mut self, _now: Time, _out: &mut Vec<u8>) -> Flow {
        Flow::Continue
    }

    /// The thread is `exiting`, or else tracing is ending. The calls that it still has open never return,
    /// although returns are supplied for those of one that exits.
    fn thread_leaving(
        &mut self,
        _now: Time,
        _thread: &Thread,
        _effort: Effort,
        _exiting: bool,
        _out: &mut Vec<u8>,
    ) {
    }

    /// No more events will come from `thread`, and its id may be reused.
    fn thread_ended(&mut self, _thread: &Thread) {}

    /// Comes before the JVM's first event, and may come before [`Sink::begin`].
    fn jvm_began(&mut self, _info: &JvmInfo) {}

    /// It has exited, and its pid may be reused.
    fn jvm_ended(&mut self, _now: Time, _pid: Pid, _out: &mut Vec<u8>) {}

    /// Comes each second for a JVM that is watched rather than traced.
    fn reading(&mut self, _reading: Reading) {}

    /// Comes each second under `--all`: how many running JVMs have been named and skipped.
    fn untraceable(&mut self, _jvms: usize) {}

    /// Whether the JVM's next reading should list its threads.
    fn wants_threads(&self, _pid: Pid) -> bool {
        false
    }

    /// Called once, last, also after `Flow::Stop`. An error makes the run fail.
    fn end(&mut self, _now: Time, _out: &mut Vec<u8>) -> anyhow::Result<()> {
        Ok(())
    }

    /// What it has made of the run, for the last lines.
    fn summary(&self) -> Option<String> {
        None
    }
}

/// Decodes the JVM's modified UTF-8. `bytes` may be only the start of a name, whose `length` may be unknown.
pub fn decode_name(bytes: &[u8], length: Option<usize>) -> Rc<str> {
    let text = simd_cesu8::mutf8::decode_lossy(bytes);
    // The cut may have split a character.
    let whole_characters = || text.trim_end_matches(char::REPLACEMENT_CHARACTER);
    match length {
        None => format!("{}…[cut]", whole_characters()).into(),
        Some(length) if length > bytes.len() => {
            format!("{}…[cut from {length} bytes]", whole_characters()).into()
        }
        Some(_) => text.into(),
    }
}

/// Makes text from a JVM safe for a terminal: controls, and characters that break or reorder a line, become escapes.
#[inline]
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if is_printable_ascii(text.as_bytes()) { Cow::Borrowed(text) } else { Cow::Owned(escape(text)) }
}

/// Nearly every name is. It checks a word at a time, and the last word overlaps the one before.
#[inline]
fn is_printable_ascii(bytes: &[u8]) -> bool {
    const EACH: u64 = u64::MAX / 0xff;
    let Some(last) = bytes.last_chunk() else { return bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) };
    let strays = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        word | word.wrapping_sub(EACH * 0x20) | word.wrapping_add(EACH)
    };
    bytes.as_chunks().0.iter().fold(strays(last), |all, word| all | strays(word)) & (EACH * 0x80) == 0
}

#[cold]
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modified_utf8_is_decoded() {
        let bytes = b"a\xc0\x80\xc3\xa9\xed\xa0\x81\xed\xb0\x80";
        assert_eq!(&*decode_name(bytes, Some(11)), "a\0é𐐀");
        assert_eq!(&*decode_name(&bytes[..9], Some(11)), "a\0é…[cut from 11 bytes]");
    }

    #[test]
    fn any_stray_byte_is_seen_at_any_place() {
        for (length, at) in (1..20).flat_map(|length| (0..length).map(move |at| (length, at))) {
            for (byte, filler) in (0..=u8::MAX).flat_map(|byte| [(byte, b' '), (byte, b'~')]) {
                let mut bytes = vec![filler; length];
                bytes[at] = byte;
                assert_eq!(is_printable_ascii(&bytes), (b' '..=b'~').contains(&byte));
            }
        }
    }

    #[test]
    fn controls_are_escaped_and_letters_are_kept() {
        assert_eq!(escape_controls("Café 𐐀"), "Café 𐐀");
        assert_eq!(escape_controls("a\n\0\x1b[2J\u{9b}\u{202e}"), r"a\n\u{0}\u{1b}[2J\u{9b}\u{202e}");
    }
}
