//! The stream as text and as JSON, and the place that it is written to.

pub mod json;
pub mod stack;
mod table;
mod text;
mod writer;

pub use json::JsonSink;
pub use table::{numeric_table, table};
pub use text::TextSink;
pub use writer::Writer;

fn push_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}
