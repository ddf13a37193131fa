//! `profile --alloc`, `--lock` and `--exceptions`.
