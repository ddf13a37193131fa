//! Finds, launches and follows processes. Nothing that a target controls is trusted.

mod census;
mod class_path;
mod code;
mod container;
mod debug_file;
mod guard;
mod launch;
mod library;
mod lookup;
mod memory_limit;
mod placed;
mod proc;
mod process;
mod returns;
mod tree;
mod user;

pub use census::{KernelThread, Runtimes, sees_whole_host, threaded_processes, visible_place};
pub use class_path::ClassPath;
pub use code::CallFrame;
pub use guard::{Lifeline, close_all_but};
pub use launch::{Launch, LaunchControl, ignored_signals};
pub use library::{Arguments, LIBJVM, Library, MAX_SYMBOL_BYTES, Site};
pub use lookup::find_libraries;
pub use placed::{Folder, Placed};
pub use process::{Process, descriptor_info};
pub use tree::Tree;
pub use user::User;
