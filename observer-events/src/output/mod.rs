//! The stream as text and as JSON.

pub mod json;
mod json_trace;
pub mod stack;
mod table;
mod text;
pub mod values;

pub use json_trace::JsonSink;
pub use table::{numeric_table, table};
pub use text::TextSink;

fn push_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}
