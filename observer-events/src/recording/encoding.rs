//! The encoding of records. A thread's records begin with a header that is delta-encoded against the previous header.

use observer_agent::value::put_number;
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
    pub const LENGTH_PREFIXED: u8 = 7;
    pub const MASK: u8 = 7;
}

/// The other bits of the first byte say which fields follow the time.
const HAS_CPU: u8 = 1 << 3;
const HAS_OFF_CPU: u8 = 1 << 4;
const HAS_HITS: u8 = 1 << 5;
const HAS_STACK: u8 = 1 << 6;
const HAS_ORIGIN_AND_LAG: u8 = 1 << 7;

const ORIGINS: [Origin; 4] = [Origin::Fired, Origin::Unwound, Origin::EntryLost, Origin::Unmatched];

/// A record is truncated, or refers to something that was never declared. The rest of its chunk is skipped.
#[derive(Clone, Copy, Debug)]
pub struct Malformed;

pub type Decoded<T> = Result<T, Malformed>;

#[inline]
pub fn require(condition: bool) -> Decoded<()> {
    if condition { Ok(()) } else { Err(Malformed) }
}

/// Looks up a position that was read from a record.
#[inline]
pub fn at<T>(table: &[T], position: u32) -> Decoded<&T> {
    table.get(position as usize).ok_or(Malformed)
}

#[inline]
pub fn put(out: &mut Vec<u8>, value: impl Serialize) {
    // Writing to memory cannot fail.
    let _ = postcard::to_io(&value, out);
}

#[inline]
pub fn take<T: DeserializeOwned>(input: &mut &[u8]) -> Decoded<T> {
    let value;
    (value, *input) = postcard::take_from_bytes(input).map_err(|_| Malformed)?;
    Ok(value)
}

const USUAL_RECORD_BYTES: usize = 256;

pub fn put_record(out: &mut Vec<u8>, record: &Record) {
    let mut body = Vec::with_capacity(USUAL_RECORD_BYTES);
    put(&mut body, record);
    put(out, (kind::LENGTH_PREFIXED, body.len()));
    out.append(&mut body);
}

/// Reads what follows the first byte. Returns `None` for a kind of record that a later release added.
pub fn take_record(input: &mut &[u8]) -> Decoded<Option<Record>> {
    let length = take(input)?;
    let mut body = input.split_off(..length).ok_or(Malformed)?;
    match take::<u32>(&mut { body })? {
        // Zeros stand for the last fields, which the writer may not have had yet.
        Record::OPENING => take(&mut &[body, &[0; 2]].concat()[..]).map(Some),
        Record::KINDS.. => Ok(None),
        _ => take(&mut body).map(Some),
    }
}

#[derive(Clone, Copy)]
pub struct EventHeader {
    pub time: Time,
    pub cpu: u16,
    pub counters: ThreadCounters,
    pub origin: Origin,
    /// A position among the chunk's stacks.
    pub stack: Option<u32>,
}

/// The values of a thread's last header in the chunk. Only `hits` changes while the thread runs undisturbed.
#[derive(Clone, Copy, Default)]
pub struct DeltaBase {
    cpu: u16,
    /// Running time less CPU time.
    off_cpu_ns: u64,
    hits: u64,
    /// Unix time less running time.
    lag_ns: u64,
}

/// The encoder's and decoder's state that all threads in a chunk share.
#[derive(Clone, Copy, Default)]
pub struct HeaderCodec {
    pub unix_ns: u64,
    pub has_cpu: bool,
}

impl HeaderCodec {
    #[inline(always)]
    pub fn put(&mut self, out: &mut Vec<u8>, kind: u8, header: EventHeader, delta_base: &mut DeltaBase) {
        let EventHeader { time, cpu, counters, origin, stack } = header;
        let off_cpu_ns = if self.has_cpu { time.running_ns.wrapping_sub(counters.cpu_ns) } else { 0 };
        let now = DeltaBase {
            cpu,
            off_cpu_ns,
            hits: counters.hits,
            lag_ns: time.unix_ns.wrapping_sub(time.running_ns),
        };
        let (last, first_byte) = (std::mem::replace(delta_base, now), out.len());
        out.push(kind);
        put_number(out, time.unix_ns.wrapping_sub(std::mem::replace(&mut self.unix_ns, time.unix_ns)));
        let change = |now: u64, last: u64| Some(now.wrapping_sub(last) as i64).filter(|change| *change != 0);
        let origin = ORIGINS.iter().position(|known| *known == origin).unwrap_or(0) as u8;
        let lag = change(now.lag_ns, last.lag_ns);
        let flags = put_if(out, HAS_CPU, (cpu != last.cpu).then_some(cpu))
            | put_if(out, HAS_OFF_CPU, change(off_cpu_ns, last.off_cpu_ns))
            | put_if(out, HAS_HITS, change(now.hits, last.hits.wrapping_add(1)))
            | put_if(out, HAS_STACK, stack)
            | put_if(
                out,
                HAS_ORIGIN_AND_LAG,
                (origin != 0 || lag.is_some()).then_some((origin, lag.unwrap_or(0))),
            );
        out[first_byte] |= flags;
    }

    #[inline]
    pub fn take(
        &mut self,
        input: &mut &[u8],
        first_byte: u8,
        delta_base: &mut DeltaBase,
    ) -> Decoded<EventHeader> {
        self.unix_ns = self.unix_ns.wrapping_add(take(input)?);
        delta_base.hits = delta_base.hits.wrapping_add(1);
        let (mut stack, mut origin) = (None, Origin::Fired);
        if first_byte & HAS_CPU != 0 {
            delta_base.cpu = take(input)?;
        }
        if first_byte & HAS_OFF_CPU != 0 {
            delta_base.off_cpu_ns = delta_base.off_cpu_ns.wrapping_add_signed(take(input)?);
        }
        if first_byte & HAS_HITS != 0 {
            delta_base.hits = delta_base.hits.wrapping_add_signed(take(input)?);
        }
        if first_byte & HAS_STACK != 0 {
            stack = Some(take(input)?);
        }
        if first_byte & HAS_ORIGIN_AND_LAG != 0 {
            origin = *at(&ORIGINS, take::<u8>(input)?.into())?;
            delta_base.lag_ns = delta_base.lag_ns.wrapping_add_signed(take(input)?);
        }
        let time = Time { unix_ns: self.unix_ns, running_ns: self.unix_ns.wrapping_sub(delta_base.lag_ns) };
        let cpu_ns = if self.has_cpu { time.running_ns.wrapping_sub(delta_base.off_cpu_ns) } else { 0 };
        Ok(EventHeader {
            time,
            cpu: delta_base.cpu,
            counters: ThreadCounters { cpu_ns, hits: delta_base.hits },
            origin,
            stack,
        })
    }
}

#[inline]
fn put_if(out: &mut Vec<u8>, flag: u8, value: Option<impl Serialize>) -> u8 {
    let Some(value) = value else { return 0 };
    put(out, value);
    flag
}
