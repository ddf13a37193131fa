//! The messages that are sent and received. Names and tags are those of OTLP 1.10's `profiles/v1development`.
//!
//! Indices are `int32` there, which has the same encoding as `uint64` for all that is not negative.

use prost::{Message, Oneof};

pub use crate::export::pprof::ValueType;

#[derive(Message)]
pub struct ExportProfilesServiceRequest {
    #[prost(message, repeated, tag = 1)]
    pub resource_profiles: Vec<ResourceProfiles>,
    #[prost(message, optional, tag = 2)]
    pub dictionary: Option<ProfilesDictionary>,
}

/// Each table begins with its zero value.
#[derive(Message)]
pub struct ProfilesDictionary {
    #[prost(message, repeated, tag = 1)]
    pub mapping_table: Vec<()>,
    #[prost(message, repeated, tag = 2)]
    pub location_table: Vec<Location>,
    #[prost(message, repeated, tag = 3)]
    pub function_table: Vec<Function>,
    #[prost(message, repeated, tag = 4)]
    pub link_table: Vec<()>,
    #[prost(string, repeated, tag = 5)]
    pub string_table: Vec<String>,
    #[prost(message, repeated, tag = 6)]
    pub attribute_table: Vec<KeyValueAndUnit>,
    #[prost(message, repeated, tag = 7)]
    pub stack_table: Vec<Stack>,
}

#[derive(Message)]
pub struct ResourceProfiles {
    #[prost(message, required, tag = 1)]
    pub resource: Resource,
    #[prost(message, required, tag = 2)]
    pub scope_profiles: ScopeProfiles,
}

#[derive(Message)]
pub struct Resource {
    #[prost(message, repeated, tag = 1)]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub struct ScopeProfiles {
    #[prost(message, required, tag = 1)]
    pub scope: InstrumentationScope,
    #[prost(message, repeated, tag = 2)]
    pub profiles: Vec<Profile>,
}

#[derive(Message)]
pub struct InstrumentationScope {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub version: String,
}

#[derive(Message)]
pub struct Profile {
    #[prost(message, required, tag = 1)]
    pub sample_type: ValueType,
    #[prost(message, repeated, tag = 2)]
    pub samples: Vec<Sample>,
    #[prost(fixed64, tag = 3)]
    pub time_unix_nano: u64,
    #[prost(uint64, tag = 4)]
    pub duration_nano: u64,
    #[prost(message, required, tag = 5)]
    pub period_type: ValueType,
    #[prost(uint64, tag = 6)]
    pub period: u64,
    #[prost(bytes = "vec", tag = 7)]
    pub profile_id: Vec<u8>,
    #[prost(uint64, repeated, tag = 11)]
    pub attribute_indices: Vec<u64>,
}

#[derive(Message)]
pub struct Sample {
    #[prost(uint64, tag = 1)]
    pub stack_index: u64,
    #[prost(uint64, repeated, tag = 2)]
    pub attribute_indices: Vec<u64>,
    #[prost(int64, repeated, tag = 4)]
    pub values: Vec<i64>,
}

#[derive(Message, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Innermost first.
    #[prost(uint32, repeated, tag = 1)]
    pub location_indices: Vec<u32>,
}

#[derive(Message, PartialEq, Eq, Hash)]
pub struct Location {
    #[prost(message, optional, tag = 3)]
    pub lines: Option<Line>,
    #[prost(uint64, optional, tag = 4)]
    pub attribute_indices: Option<u64>,
}

#[derive(Message, PartialEq, Eq, Hash)]
pub struct Line {
    #[prost(uint64, tag = 1)]
    pub function_index: u64,
    #[prost(uint32, tag = 2)]
    pub line: u32,
}

#[derive(Message, PartialEq, Eq, Hash)]
pub struct Function {
    #[prost(uint64, tag = 1)]
    pub name_strindex: u64,
    #[prost(uint64, tag = 2)]
    pub system_name_strindex: u64,
    #[prost(uint64, tag = 3)]
    pub filename_strindex: u64,
}

#[derive(Message, PartialEq, Eq, Hash)]
pub struct KeyValueAndUnit {
    #[prost(uint64, tag = 1)]
    pub key_strindex: u64,
    #[prost(message, optional, tag = 2)]
    pub value: Option<AnyValue>,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(message, required, tag = 2)]
    pub value: AnyValue,
}

#[derive(Message, PartialEq, Eq, Hash)]
pub struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3")]
    pub value: Option<Value>,
}

/// An attribute's value.
#[derive(Oneof, Clone, PartialEq, Eq, Hash)]
pub enum Value {
    #[prost(string, tag = 1)]
    Text(String),
    #[prost(bool, tag = 2)]
    Flag(bool),
    #[prost(int64, tag = 3)]
    Number(i64),
}

#[derive(Message)]
pub struct ExportProfilesServiceResponse {
    #[prost(message, optional, tag = 1)]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
pub struct PartialSuccess {
    #[prost(int64, tag = 1)]
    pub rejected_profiles: i64,
    #[prost(string, tag = 2)]
    pub error_message: String,
}

/// `google.rpc.Status`, the body of a failure.
#[derive(Message)]
pub struct Status {
    #[prost(string, tag = 2)]
    pub message: String,
}
