//! `profile --nativemem`.
