//! Finds, launches and follows processes. Nothing that a target controls is trusted.

mod call_frame;
mod call_sites;
mod class_path;
mod container;
mod data;
mod debug_file;
mod debug_package;
mod guard;
mod launch;
mod launcher;
mod library;
mod listing;
mod lookup;
mod memory_limit;
mod proc;
mod process;
mod returns;
mod root;
mod temporary;
mod tree;
mod user;

pub use call_frame::CallFrame;
pub use call_sites::CallSite;
pub use class_path::ClassPath;
pub use debug_package::debug_symbols_remedy;
pub use guard::{SigcontPipe, close_all_but};
pub use launch::{Launch, LaunchControl, ignored_signals};
pub use launcher::is_launcher_without_usdt;
pub use library::{Argument, Arguments, Computed, LIBJVM, Library, MAX_SYMBOL_BYTES, Site};
pub use listing::{KernelThread, ThreadCpuTimes, sees_whole_host, threaded_processes, visible_scope};
pub use lookup::find_libraries;
pub use process::{Process, descriptor_info};
pub use temporary::{TargetDirectory, TemporaryFile};
pub use tree::ProcessTree;
pub use user::User;
