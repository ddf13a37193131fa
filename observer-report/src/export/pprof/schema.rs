//! The messages that are written. Names and tags are those of pprof's `profile.proto`.

use prost::Message;

/// Messages that are joined read as one, so each of these has one part of the profile.
#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = 1)]
    pub sample_type: Vec<ValueType>,
    #[prost(message, optional, tag = 2)]
    pub sample: Option<Sample>,
    #[prost(message, optional, tag = 3)]
    pub mapping: Option<Mapping>,
    #[prost(message, optional, tag = 4)]
    pub location: Option<Location>,
    #[prost(message, optional, tag = 5)]
    pub function: Option<Function>,
    #[prost(string, repeated, tag = 6)]
    pub string_table: Vec<String>,
    #[prost(uint64, tag = 9)]
    pub time_nanos: u64,
    #[prost(uint64, tag = 10)]
    pub duration_nanos: u64,
    #[prost(message, optional, tag = 11)]
    pub period_type: Option<ValueType>,
    #[prost(uint64, tag = 12)]
    pub period: u64,
    #[prost(uint64, tag = 14)]
    pub default_sample_type: u64,
}

#[derive(Message)]
pub struct ValueType {
    #[prost(uint64, tag = 1)]
    pub kind: u64,
    #[prost(uint64, tag = 2)]
    pub unit: u64,
}

#[derive(Message)]
pub struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = 1)]
    pub location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    pub value: Vec<u64>,
    #[prost(message, optional, tag = 3)]
    pub label: Option<Label>,
}

#[derive(Message)]
pub struct Label {
    #[prost(uint64, tag = 1)]
    pub key: u64,
    #[prost(uint64, tag = 2)]
    pub str: u64,
}

/// It tells pprof not to look for symbols.
#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(bool, tag = 7)]
    pub has_functions: bool,
    #[prost(bool, tag = 8)]
    pub has_filenames: bool,
    #[prost(bool, tag = 9)]
    pub has_line_numbers: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub mapping_id: u64,
    #[prost(message, optional, tag = 4)]
    pub line: Option<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(uint64, tag = 1)]
    pub function_id: u64,
    #[prost(uint64, tag = 2)]
    pub line: u64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub name: u64,
    #[prost(uint64, tag = 3)]
    pub system_name: u64,
    #[prost(uint64, tag = 4)]
    pub filename: u64,
}
