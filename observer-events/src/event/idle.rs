//! Tells a thread that is waiting for work from one whose work is stalled.

use super::stack::{Stack, StackElement};

pub fn is_in_jdk(class: &str) -> bool {
    ["java/", "jdk/", "sun/", "com/sun/"].iter().any(|package| class.starts_with(package))
}

/// A pool's thread asks for its next task in these methods, through whatever queue it was given.
const TAKES_TASK: [(&str, &str); 5] = [
    ("java/util/concurrent/ThreadPoolExecutor", "getTask"),
    ("org/apache/tomcat/util/threads/ThreadPoolExecutor", "getTask"),
    ("org/eclipse/jetty/util/thread/QueuedThreadPool$Runner", "idleJobPoll"),
    ("io/netty/util/concurrent/SingleThreadEventExecutor", "takeTask"),
    ("io/netty/util/HashedWheelTimer$Worker", "waitForNextTick"),
];

/// These methods wait for work, if only the JDK's own code lies between them and the wait. A class is a prefix.
const AWAITS_WORK: [(&str, &str); 22] = [
    ("java/util/concurrent/ForkJoinPool", "awaitWork"),
    ("java/util/concurrent/DelayScheduler", "loop"),
    ("java/util/TimerThread", "mainLoop"),
    ("java/lang/ref/ReferenceQueue", "remove"),
    ("java/lang/ref/NativeReferenceQueue", "remove"),
    ("java/lang/ref/Reference", "waitForReferencePendingList"),
    ("java/lang/ref/Reference", "tryHandlePending"),
    ("java/lang/VirtualThread", "takeVirtualThreadListToUnblock"),
    ("java/lang/ProcessHandleImpl", "waitForProcessExit0"),
    ("sun/nio/ch/SelectorImpl", "lockAndDoSelect"),
    ("sun/nio/ch/Poller", "pollLoop"),
    ("sun/nio/ch/Poller", "subPollerLoop"),
    ("sun/nio/ch/Poller", "pollerLoop"),
    ("sun/nio/ch/Poller", "updateLoop"),
    ("sun/nio/ch/EPollPort$EventHandlerTask", "run"),
    ("sun/nio/ch/ServerSocketChannelImpl", "accept"),
    ("sun/nio/fs/LinuxWatchService$Poller", "run"),
    ("java/net/ServerSocket", "accept"),
    ("io/netty/channel/epoll/Native", "epollWait"),
    ("io/netty/channel/epoll/Native", "epollWait0"),
    ("org/apache/catalina/core/StandardServer", "await"),
    ("org/eclipse/jetty/util/thread/ReservedThreadExecutor$ReservedThread", "reservedWait"),
];

/// Takes a waiting thread's Java frames, innermost first, as classes and methods. The VM's service threads have none.
///
/// The thread must not be waiting for a monitor, which is never idle.
pub fn is_idle<'a>(frames: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
    let (mut is_only_jdk, mut has_frames) = (true, false);
    for (class, method) in frames {
        let awaits_work = |(prefix, name): &(&str, &str)| method == *name && class.starts_with(prefix);
        if TAKES_TASK.contains(&(class, method)) || is_only_jdk && AWAITS_WORK.iter().any(awaits_work) {
            return true;
        }
        is_only_jdk &= is_in_jdk(class);
        has_frames = true;
    }
    !has_frames
}

impl Stack {
    /// See [`is_idle`]. A stack that could not be read is not idle.
    pub fn is_idle(&self) -> bool {
        let frames = self.frames.iter().map(|element| match element {
            StackElement::Java { frame, .. } => (&*frame.class, &*frame.method),
            StackElement::Unknown { .. } => ("", ""),
        });
        !self.frames.is_empty() && is_idle(frames)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_idle_in(frames: &[&str]) -> bool {
        is_idle(frames.iter().map(|frame| frame.split_once('.').unwrap()))
    }

    #[test]
    fn a_pools_thread_is_idle_only_between_tasks() {
        let (park, take) = ("jdk/internal/misc/Unsafe.park", "com/acme/Queue.take");
        let [get_task, run] =
            ["getTask", "runWorker"].map(|name| format!("java/util/concurrent/ThreadPoolExecutor.{name}"));
        assert!(is_idle_in(&[park, take, &get_task, &run]));
        assert!(!is_idle_in(&[park, take, "com/acme/Task.run", &run]));
    }

    #[test]
    fn a_virtual_thread_that_waits_for_a_socket_is_not_idle() {
        assert!(!is_idle_in(&[
            "java/lang/VirtualThread.park",
            "sun/nio/ch/Poller.poll",
            "sun/nio/ch/NioSocketImpl.park"
        ]));
        assert!(is_idle_in(&[
            "sun/nio/ch/EPoll.wait",
            "sun/nio/ch/EPollPoller.poll",
            "sun/nio/ch/Poller.pollerLoop"
        ]));
    }

    #[test]
    fn a_timers_task_is_not_its_wait_for_work() {
        assert!(is_idle_in(&["java/lang/Object.wait", "java/util/TimerThread.mainLoop"]));
        assert!(!is_idle_in(&[
            "java/lang/Object.wait",
            "com/acme/Task.run",
            "java/util/TimerThread.mainLoop"
        ]));
    }
}
