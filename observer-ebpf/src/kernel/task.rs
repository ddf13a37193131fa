//! Reads the kernel's structures by offset.
//!
//! The pid namespace helper answers only for a task in exactly that namespace, so ids are read here.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use bytemuck::Pod;

use crate::maps::config;
use crate::sys::read_kernel;

/// The kernel nests pid namespaces at most 32 deep.
const NAMESPACE_LEVELS: u32 = 33;
/// The kernel's `PROC_PID_INIT_INO`.
const FIRST_PID_NAMESPACE: u32 = 0xefff_fffc;

pub fn field<T: Pod>(object: u64, offset: u32) -> T {
    read_kernel(object + u64::from(offset))
}

/// A `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    pub fn current() -> Self {
        Self(crate::sys::current_task())
    }

    /// The process id in jvmscope's namespace, or 0 outside it.
    pub fn pid(self) -> u32 {
        self.leader().tid()
    }

    /// Gives what [`Task::pid`] does for the current task. That is far quicker in the first pid namespace.
    #[inline(always)]
    pub fn current_pid() -> u32 {
        if config!(pid_namespace) == FIRST_PID_NAMESPACE {
            (bpf_get_current_pid_tgid() >> 32) as u32
        } else {
            Self::current().pid()
        }
    }

    pub fn leader(self) -> Self {
        Self(field(self.0, config!(kernel.task_leader)))
    }

    /// Counts the pages that are executable and not writable, which leaves out a JVM's own code cache.
    pub fn code_pages(self) -> u32 {
        field::<u64>(field(self.0, config!(kernel.task_memory)), config!(kernel.memory_code_pages)) as u32
    }

    pub fn thread_pointer(self) -> u64 {
        field(self.0, config!(kernel.task_thread_pointer))
    }

    /// Returns the status as `wait` reports it. It is valid once the task is exiting.
    pub fn exit_status(self) -> u32 {
        field(self.0, config!(kernel.task_exit_code))
    }

    pub fn runtime_ns(self) -> u64 {
        field(self.0, config!(kernel.task_runtime))
    }

    /// The thread id in jvmscope's namespace, or 0 outside it.
    #[inline(never)]
    pub fn tid(self) -> u32 {
        let (ids, innermost) = self.ids();
        for level in 0..NAMESPACE_LEVELS {
            if level > innermost {
                break;
            }
            let id = ids + u64::from(level * config!(kernel.upid_size));
            let namespace = field(id, config!(kernel.upid_namespace));
            if field::<u32>(namespace, config!(kernel.namespace_inode)) == config!(pid_namespace) {
                return field(id, config!(kernel.upid_number));
            }
        }
        0
    }

    /// The thread id that the task itself sees.
    pub fn inner_tid(self) -> u32 {
        let (ids, innermost) = self.ids();
        field(ids + u64::from(innermost * config!(kernel.upid_size)), config!(kernel.upid_number))
    }

    /// Returns the task's array of ids, one for each namespace, and the index of the last.
    fn ids(self) -> (u64, u32) {
        let pid: u64 = field(self.0, config!(kernel.task_pid));
        (pid + u64::from(config!(kernel.pid_numbers)), field(pid, config!(kernel.pid_level)))
    }

    /// For an exiting task: whether no thread of its process remains.
    pub fn is_last_thread(self) -> bool {
        field::<u32>(field(self.0, config!(kernel.task_signal)), config!(kernel.signal_live)) == 0
    }

    /// The `struct file` that a descriptor is open on, or 0.
    pub fn file(self, descriptor: u32) -> u64 {
        let table = field(field(self.0, config!(kernel.task_files)), config!(kernel.files_table));
        if descriptor >= field(table, config!(kernel.table_length)) {
            return 0;
        }
        read_kernel(field::<u64>(table, config!(kernel.table_files)) + u64::from(descriptor) * 8)
    }

    /// The `vfsmount` and the dentry of the task's root folder.
    pub fn root(self) -> [u64; 2] {
        field(field(self.0, config!(kernel.task_fs)), config!(kernel.fs_root))
    }

    /// Whether `descriptor` is open on a file named `libjvm.so`.
    pub fn has_libjvm_open(self, descriptor: u32) -> bool {
        let name =
            field(field(self.file(descriptor), config!(kernel.file_dentry)), config!(kernel.dentry_name));
        read_kernel::<u64>(name) == u64::from_le_bytes(*b"libjvm.s")
            && field::<u16>(name, 8) == u16::from_le_bytes(*b"o\0")
    }
}
