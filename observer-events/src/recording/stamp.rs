//! The start of every record, and for a thread's records, when and where they happened, as changes from the last.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::records::Record;
use crate::event::{Origin, ThreadCounters, Time};

/// The low bits of a record's first byte.
pub mod kind {
    pub const ENTRY: u8 = 0;
    pub const RETURN: u8 = 1;
    pub const EVENT: u8 = 2;
    pub const LOSS: u8 = 3;
    pub const LEAVING: u8 = 4;
    pub const SWITCH: u8 = 6;
    pub const SPELT_OUT: u8 = 7;
    pub const MASK: u8 = 7;
}

/// The rest say what follows the time.
const CORE: u8 = 1 << 3;
const OFF_CPU: u8 = 1 << 4;
const HITS: u8 = 1 << 5;
const STACK: u8 = 1 << 6;
const RARE: u8 = 1 << 7;

const ORIGINS: [Origin; 4] = [Origin::Fired, Origin::Unwound, Origin::EntryLost, Origin::Unmatched];

#[inline]
pub fn put(out: &mut Vec<u8>, value: impl Serialize) {
    // Writing to memory cannot fail.
    let _ = postcard::to_io(&value, out);
}

/// As [`put`] does it, but without a call to copy each number's one or two bytes.
#[inline(always)]
pub fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn take<T: DeserializeOwned>(input: &mut &[u8]) -> Option<T> {
    let value;
    (value, *input) = postcard::take_from_bytes(input).ok()?;
    Some(value)
}

pub fn put_record(out: &mut Vec<u8>, record: &Record) {
    let mut body = Vec::new();
    put(&mut body, record);
    put(out, (kind::SPELT_OUT, body.len()));
    out.append(&mut body);
}

/// After the first byte. The inner `None` is a record of a kind that a later release added.
pub fn take_record(input: &mut &[u8]) -> Option<Option<Record>> {
    let length = take(input)?;
    let mut body = input.split_off(..length)?;
    if take::<u32>(&mut { body })? >= Record::KINDS { Some(None) } else { take(&mut body).map(Some) }
}

#[derive(Clone, Copy)]
pub struct Stamp {
    pub time: Time,
    pub cpu: u16,
    pub counters: ThreadCounters,
    pub origin: Origin,
    /// A position among the chunk's stacks.
    pub stack: Option<u32>,
}

/// What a thread's last stamp in the chunk leaves. Each stays the same while the thread runs undisturbed, but `hits`.
#[derive(Clone, Copy, Default)]
pub struct Trail {
    cpu: u16,
    /// Running time less CPU time.
    off_cpu_ns: u64,
    hits: u64,
    /// Unix time less running time.
    lag_ns: u64,
}

/// What all threads' stamps in a chunk share.
#[derive(Clone, Copy, Default)]
pub struct Stamper {
    pub unix_ns: u64,
    pub has_cpu: bool,
}

impl Stamper {
    #[inline(always)]
    pub fn put(&mut self, out: &mut Vec<u8>, kind: u8, stamp: Stamp, trail: &mut Trail) {
        let Stamp { time, cpu, counters, origin, stack } = stamp;
        let off_cpu_ns = if self.has_cpu { time.running_ns.wrapping_sub(counters.cpu_ns) } else { 0 };
        let now = Trail {
            cpu,
            off_cpu_ns,
            hits: counters.hits,
            lag_ns: time.unix_ns.wrapping_sub(time.running_ns),
        };
        let (last, first_byte) = (std::mem::replace(trail, now), out.len());
        out.push(kind);
        put_number(out, time.unix_ns.wrapping_sub(std::mem::replace(&mut self.unix_ns, time.unix_ns)));
        let change = |now: u64, last: u64| Some(now.wrapping_sub(last) as i64).filter(|change| *change != 0);
        let origin = ORIGINS.iter().position(|known| *known == origin).unwrap_or(0) as u8;
        let lag = change(now.lag_ns, last.lag_ns);
        let flags = put_if(out, CORE, (cpu != last.cpu).then_some(cpu))
            | put_if(out, OFF_CPU, change(off_cpu_ns, last.off_cpu_ns))
            | put_if(out, HITS, change(now.hits, last.hits.wrapping_add(1)))
            | put_if(out, STACK, stack)
            | put_if(out, RARE, (origin != 0 || lag.is_some()).then_some((origin, lag.unwrap_or(0))));
        out[first_byte] |= flags;
    }

    #[inline]
    pub fn take(&mut self, input: &mut &[u8], first_byte: u8, trail: &mut Trail) -> Option<Stamp> {
        self.unix_ns = self.unix_ns.wrapping_add(take(input)?);
        trail.hits = trail.hits.wrapping_add(1);
        let (mut stack, mut origin) = (None, Origin::Fired);
        if first_byte & CORE != 0 {
            trail.cpu = take(input)?;
        }
        if first_byte & OFF_CPU != 0 {
            trail.off_cpu_ns = trail.off_cpu_ns.wrapping_add_signed(take(input)?);
        }
        if first_byte & HITS != 0 {
            trail.hits = trail.hits.wrapping_add_signed(take(input)?);
        }
        if first_byte & STACK != 0 {
            stack = Some(take(input)?);
        }
        if first_byte & RARE != 0 {
            origin = *ORIGINS.get(usize::from(take::<u8>(input)?))?;
            trail.lag_ns = trail.lag_ns.wrapping_add_signed(take(input)?);
        }
        let time = Time { unix_ns: self.unix_ns, running_ns: self.unix_ns.wrapping_sub(trail.lag_ns) };
        let cpu_ns = if self.has_cpu { time.running_ns.wrapping_sub(trail.off_cpu_ns) } else { 0 };
        Some(Stamp {
            time,
            cpu: trail.cpu,
            counters: ThreadCounters { cpu_ns, hits: trail.hits },
            origin,
            stack,
        })
    }
}

#[inline]
fn put_if(out: &mut Vec<u8>, flag: u8, value: Option<impl Serialize>) -> u8 {
    value.map_or(0, |value| {
        put(out, value);
        flag
    })
}
