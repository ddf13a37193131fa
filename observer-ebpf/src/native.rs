//! What the kernel programs and user space share in order to follow native memory.

use bytemuck::{Pod, Zeroable};

use crate::record::Header;

/// The most sampled blocks that can be unfreed at one time, in all JVMs together.
pub const MAX_BLOCKS: u32 = 1 << 18;
/// A block of this size is always sampled.
pub const LARGE_BLOCK_BYTES: u64 = 1 << 20;
/// The calls are counted in this many groups, each of which is sampled at its own rate.
pub const STRATA: usize = 1 << 12;

/// The instance of a JVM, and the address of a block.
pub type BlockKey = [u64; 2];

/// What a site on a function of an allocator does. Registers are numbered as in an [`Operand`](crate::spec::Operand).
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct NativeSite {
    /// This is 0 at any other site.
    pub action: u8,
    /// The block's size is the product of these two registers. The zero register stands for a `count` of 1.
    pub size: u8,
    pub count: u8,
    /// At an entry, this register points to where the result is stored, or is the zero register if that is returned.
    /// At a return, it has the result.
    pub result_at: u8,
    /// What a hit costs beyond one trap, in traps, because the kernel has to single-step its instruction.
    pub extra_traps: u8,
    pub padding: [u8; 3],
}

impl NativeSite {
    /// The entry of `malloc` or of one of its kin, and a return instruction of one.
    pub const ALLOCATE: u8 = 1;
    pub const ALLOCATED: u8 = 2;
    /// The entry of a function that frees its first argument.
    pub const FREE: u8 = 3;
    /// The entries of `mmap`, `mremap` and `munmap`, and a return instruction of one of the first two.
    pub const MAP: u8 = 4;
    pub const REMAP: u8 = 5;
    pub const UNMAP: u8 = 6;
    pub const MAPPED: u8 = 7;
}

/// A call of an allocator's function.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct NativeCall {
    pub address: u64,
    pub bytes: u64,
    /// The number of calls that this one stands for. If it is not 0, the thread's sample came just before the record.
    pub weight: u64,
    /// The function's entry, and its return address.
    pub entry: u64,
    pub caller: u64,
    /// The flags of `mmap`.
    pub flags: u64,
    /// The count of gaps in the probes that would see the memory freed. It is followed only while that count stands.
    pub gaps: u64,
}

/// The header's `probe` is the site's action.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct NativeRecord {
    pub header: Header,
    pub instance: u64,
    pub call: NativeCall,
}

/// Spreads the bits of a number over the high half of the result.
#[inline(always)]
pub fn mix(number: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let once = number.wrapping_mul(GOLDEN_RATIO);
    (once ^ once >> 32).wrapping_mul(GOLDEN_RATIO)
}

/// The weight of a stratum's call with this `number` in the current second, or 0 if it is not sampled.
///
/// The first calls are all sampled, and more of them for larger blocks. After that, one call is drawn from each run
/// of 2, 4, 8 and so on, and stands for its run. So sums are unbiased, and one stack's storm does not hide another's
/// leak. `thinning` doubles the runs that many times.
#[inline(always)]
pub fn sample_weight(bytes: u64, number: u32, thinning: u64, seed: u64) -> u64 {
    if bytes >= LARGE_BLOCK_BYTES {
        return 1;
    }
    let exact_calls = bytes.clamp(1 << 10, 1 << 13) >> 4;
    let mut mask = u64::from(number).checked_div(exact_calls).unwrap_or(0);
    for shift in [1, 2, 4, 8, 16] {
        mask |= mask >> shift;
    }
    let run = (mask + 1) << (thinning & 15);
    let (first, drawn) = (u64::from(number) & !(run - 1), u64::from(number) & (run - 1));
    if mix(seed ^ first) >> 32 & (run - 1) == drawn { run } else { 0 }
}
