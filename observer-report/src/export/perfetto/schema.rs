//! The few of Perfetto's messages that are written. Names and tags are those of its `perfetto_trace.proto`.

use prost::Message;

/// Traces that are joined read as one.
#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = 1)]
    pub packet: Option<TracePacket>,
}

#[derive(Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = 11)]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = 12)]
    pub interned_data: Option<InternedData>,
    #[prost(uint32, tag = 13)]
    pub sequence_flags: u32,
    #[prost(message, optional, tag = 60)]
    pub track_descriptor: Option<TrackDescriptor>,
}

pub const INCREMENTAL_STATE_CLEARED: u32 = 1;
pub const NEEDS_INCREMENTAL_STATE: u32 = 2;

#[derive(Clone, Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(uint32, tag = 9)]
    pub kind: u32,
    #[prost(uint64, optional, tag = 10)]
    pub name_iid: Option<u64>,
    #[prost(uint64, tag = 11)]
    pub track_uuid: u64,
    #[prost(uint64, optional, tag = 17)]
    pub thread_time_absolute_us: Option<u64>,
    #[prost(string, optional, tag = 23)]
    pub name: Option<String>,
    #[prost(int64, optional, tag = 30)]
    pub counter_value: Option<i64>,
}

pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const COUNTER: u32 = 4;

#[derive(Clone, Message)]
pub struct DebugAnnotation {
    #[prost(int64, optional, tag = 4)]
    pub int_value: Option<i64>,
    #[prost(string, optional, tag = 6)]
    pub string_value: Option<String>,
    #[prost(string, tag = 10)]
    pub name: String,
    #[prost(uint64, optional, tag = 17)]
    pub string_value_iid: Option<u64>,
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, optional, tag = 2)]
    pub event_names: Option<InternedString>,
    #[prost(message, optional, tag = 29)]
    pub debug_annotation_string_values: Option<InternedString>,
}

/// An `EventName` has the same tags.
#[derive(Message)]
pub struct InternedString {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    pub uuid: u64,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = 5)]
    pub parent_uuid: Option<u64>,
    #[prost(message, optional, tag = 8)]
    pub counter: Option<CounterDescriptor>,
}

#[derive(Message)]
pub struct CounterDescriptor {}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    #[prost(string, tag = 6)]
    pub process_name: String,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    #[prost(uint32, tag = 2)]
    pub tid: u32,
    #[prost(string, tag = 5)]
    pub thread_name: String,
}
