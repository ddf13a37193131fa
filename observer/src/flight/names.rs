//! The names of a flight recorder's files, such as `20261231T030000.000Z-4242-5c1e0a07-9be0d3f1.jvms`.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Window,
    ThreadDump,
}

impl Content {
    fn extension(self) -> &'static str {
        match self {
            Self::Window => "jvms",
            Self::ThreadDump => "threads.txt",
        }
    }
}

/// The oldest is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    pub unix_ms: u64,
    pub pid: u32,
    /// A window that carries on from another has the next number. Any other has a random one.
    pub number: u32,
    /// It tells the files that were written into a folder from those that were copied there.
    pub folder_id: u32,
    pub content: Content,
}

impl FileName {
    pub fn unix_ns(self) -> u64 {
        self.unix_ms.saturating_mul(1_000_000)
    }

    /// `None` unless it is exactly such a name.
    pub fn parse(text: &str) -> Option<Self> {
        let [time, pid, number, rest] = Vec::from_iter(text.split('-')).try_into().ok()?;
        let (folder_id, extension) = rest.split_once('.')?;
        let time = TimeZone::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, time).ok()?).ok()?;
        let name = Self {
            unix_ms: time.as_millisecond().try_into().ok()?,
            pid: pid.parse().ok()?,
            number: u32::from_str_radix(number, 16).ok()?,
            folder_id: u32::from_str_radix(folder_id, 16).ok()?,
            content: [Content::Window, Content::ThreadDump]
                .into_iter()
                .find(|each| each.extension() == extension)?,
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unix_ms, pid, number, folder_id, content } = self;
        let time = Timestamp::from_millisecond(*unix_ms as i64).unwrap_or_default().strftime(TIME_FORMAT);
        write!(f, "{time}-{pid}-{number:08x}-{folder_id:08x}.{}", content.extension())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exact_name_is_one_of_the_recorders() {
        let text = "20261231T030000.250Z-4242-5c1e0a07-0000d3f1.jvms";
        let name = FileName::parse(text).unwrap();
        assert_eq!(
            (name.unix_ms, name.pid, name.number, name.folder_id),
            (1_798_686_000_250, 4242, 0x5c1e_0a07, 0xd3f1)
        );
        assert_eq!(
            FileName::parse(&text.replace("jvms", "threads.txt")).unwrap().content,
            Content::ThreadDump
        );
        for (part, other) in
            [(".jvms", ".jvms.keep"), ("2026", "x2026"), ("4242", "04242"), ("5c1e", "5C1E"), (".250", "")]
        {
            assert_eq!(FileName::parse(&text.replace(part, other)), None, "{other}");
        }
    }
}
