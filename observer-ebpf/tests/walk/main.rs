//! The stack walker on the host, over memory that the tests lay out.

mod arbitrary;
mod frames;
mod jvm;
