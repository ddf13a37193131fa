//! `profile --live`.
