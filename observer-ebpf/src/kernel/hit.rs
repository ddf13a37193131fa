//! One hit of a probe: evaluates its operands, and builds its record.

use core::ffi::c_void;

use observer_ebpf::record::{Header, MAX_RECORD_BYTES, MAX_TEXT_BYTES, TextHeader};
use observer_ebpf::spec::{
    ARM64_REGISTERS, FIRST_OPERAND_REGISTER, MAX_OPERANDS, MAX_TEXTS, Operand, Spec, TextSpec, ZERO_REGISTER,
};

use crate::maps::config;
use crate::sys::{self, opaque};
use crate::thread::ThreadState;

/// A string may begin no later than this in a record.
const LAST_TEXT_START: usize = 1023;
/// The two extra bytes show whether a NUL-terminated string goes on past the limit.
const TEXT_BUFFER_BYTES: usize = MAX_TEXT_BYTES + 2;
const _: () = assert!(LAST_TEXT_START + size_of::<TextHeader>() + TEXT_BUFFER_BYTES + 7 <= MAX_RECORD_BYTES);

/// The context can be read only at constant offsets, so it is copied to where an index works.
#[inline(always)]
pub fn save_registers(context: *mut c_void, thread: &mut ThreadState) {
    macro_rules! save {
        ($($word:literal)+) => { $(thread.registers[$word] = sys::context_word::<$word>(context);)+ };
    }
    save!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
    if config!(abi.registers) == ARM64_REGISTERS {
        save!(20 21 22 23 24 25 26 27 28 29 30 31 32);
    }
}

pub fn register(thread: &ThreadState, number: u8) -> u64 {
    thread.registers[usize::from(number & ZERO_REGISTER)]
}

/// Computes operand `position` into the thread's array.
#[inline(always)]
pub fn evaluate(spec: &Spec, thread: &mut ThreadState, position: usize) {
    thread.registers[usize::from(FIRST_OPERAND_REGISTER) + position] =
        value_of(&spec.operands[position], thread, position);
}

/// If memory cannot be read, the value is 0, and bit `position` of the thread's faults is set.
#[inline(always)]
pub fn value_of(operand: &Operand, thread: &mut ThreadState, position: usize) -> u64 {
    let mut value = register(thread, operand.base)
        .wrapping_add(register(thread, operand.index) << (operand.scale & 3))
        .wrapping_add_signed(operand.displacement);
    if operand.load_bytes != 0 {
        value = load(thread, value, &operand.load_bytes, position);
    }
    value <<= operand.shift_left & 63;
    let unsigned = value >> (operand.shift_right & 63);
    let signed = (value as i64 >> (operand.shift_right & 63)) as u64;
    // This uses arithmetic, because a branch would double the verifier's work.
    unsigned | signed & 0u64.wrapping_sub(operand.signed.into())
}

#[inline(never)]
fn load(thread: &mut ThreadState, address: u64, bytes: &u8, position: usize) -> u64 {
    let mut word = [0; 8];
    if !sys::read_user(&mut word[..=usize::from(bytes.wrapping_sub(1) & 7)], address) {
        thread.faults |= 1 << position;
    }
    u64::from_le_bytes(word)
}

/// Sends the event with all its operands and strings, under the thread's prepared header.
#[inline(never)]
pub fn send_full_event(spec: &Spec, thread: &mut ThreadState, slot_version: u64) -> bool {
    put(thread, size_of::<Header>(), slot_version);
    let mut at = size_of::<Header>() + 8;
    thread.faults = spec.unknown_operands.into();
    for position in 0..MAX_OPERANDS {
        if position >= opaque(&spec.operand_count).into() {
            break;
        }
        evaluate(spec, thread, position);
        at += 8;
        put(thread, at, thread.operand(position));
    }
    put(thread, size_of::<Header>() + 8, thread.faults);
    thread.record_bytes = at as u64 + 8;
    for position in 0..MAX_TEXTS {
        if position >= opaque(&spec.text_count).into() {
            break;
        }
        if opaque(&thread.record_bytes) > LAST_TEXT_START as u64 && !send_part(thread, Header::MORE) {
            return false;
        }
        append_text(thread, &spec.texts[position]);
    }
    send_part(thread, 0)
}

#[inline(always)]
pub fn put<T: bytemuck::Pod>(thread: &mut ThreadState, at: usize, value: T) {
    thread.record[at..at + size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
}

#[inline(never)]
pub fn send_part(thread: &mut ThreadState, more: u8) -> bool {
    put(thread, 0, Header { flags: thread.header.flags | more, ..thread.header });
    let bytes = opaque(&thread.record_bytes) as usize;
    let sent = thread.record.get(..bytes).is_some_and(sys::send);
    thread.header.flags |= Header::CONTINUES;
    thread.record_bytes = size_of::<Header>() as u64;
    sent
}

#[inline(never)]
fn append_text(thread: &mut ThreadState, text: &TextSpec) {
    let (address, length) = (thread.operand(text.pointer.into()), thread.operand(text.length.into()));
    let at = opaque(&thread.record_bytes) as usize & LAST_TEXT_START;
    let buffer = &mut thread.record[at + size_of::<TextHeader>()..][..TEXT_BUFFER_BYTES];
    let length = if text.length == TextSpec::KEY {
        TextHeader::KEY
    } else if address == 0 {
        0
    } else if text.length == TextSpec::NUL_TERMINATED {
        // The string helper cannot fault a page in, but this read can.
        sys::read_user(&mut buffer[..1], address);
        match sys::read_user_string(buffer, address) {
            ..=0 => TextHeader::UNREADABLE,
            written if written as usize == TEXT_BUFFER_BYTES => TextHeader::UNBOUNDED,
            written => written as u32 - 1,
        }
    } else {
        thread.text_bytes = length.min(MAX_TEXT_BYTES as u64);
        let wanted = buffer.get_mut(..opaque(&thread.text_bytes) as usize);
        let read = wanted.is_some_and(|wanted| sys::read_user(wanted, address));
        let length_fault = thread.faults >> (text.length & 63) & 1;
        if read && length | length_fault << 63 <= i32::MAX as u64 {
            length as u32
        } else {
            TextHeader::UNREADABLE
        }
    };
    let copied = match length {
        TextHeader::UNREADABLE | TextHeader::KEY => 0,
        _ => length.min(MAX_TEXT_BYTES as u32) as u16,
    };
    let encoding = register(thread, text.encoding) as u16;
    put(thread, at, TextHeader { length, copied, encoding });
    thread.record_bytes = (at + size_of::<TextHeader>() + ((copied as usize + 7) & !7)) as u64;
}
