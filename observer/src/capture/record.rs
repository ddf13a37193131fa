//! Reads the fixed parts of the kernel's records.

use observer_ebpf::record::Header;

/// `None` if there are too few bytes.
#[inline]
pub fn read_pod<T: bytemuck::Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// The bytes after the header.
#[inline]
pub fn body_of(record: &[u8]) -> &[u8] {
    record.get(size_of::<Header>()..).unwrap_or_default()
}

/// `None` for a record that has no time of its own.
pub fn time_of(record: &[u8]) -> Option<u64> {
    read_pod::<Header>(record)
        .filter(|header| header.kind != Header::THREAD_COUNTERS)
        .map(|header| header.time_ns)
}
