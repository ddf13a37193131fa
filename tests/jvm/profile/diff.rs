//! `jvmscope diff`.
