//! Finds, launches and follows processes. Nothing that a target controls is trusted.

mod call_frame;
mod class_path;
mod container;
mod debug_file;
mod guard;
mod launch;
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
pub use class_path::ClassPath;
pub use guard::{SigcontPipe, close_all_but};
pub use launch::{Launch, LaunchControl, ignored_signals};
pub use library::{Arguments, LIBJVM, Library, MAX_SYMBOL_BYTES, Site};
pub use listing::{KernelThread, ThreadCpuTimes, sees_whole_host, threaded_processes, visible_scope};
pub use lookup::find_libraries;
pub use process::{Process, descriptor_info};
pub use temporary::{TargetDirectory, TemporaryFile};
pub use tree::ProcessTree;
pub use user::User;
