//! What the agent keeps in the JVM for good: its JVMTI environment, and the hooks' class.
//!
//! A call that began while it was hooked goes on calling that class, whenever it ends.

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::c::Mutex;
use super::jni::{Handle, Jni, Vm};
use super::jvmti::{Callbacks, Event, Jvmti};
use super::{calls, probes};
use crate::rewrite::hooks;

const MODULES_SINCE: u32 = 9;
const VIRTUAL_THREADS_SINCE: u32 = 19;

/// Set at most once, by one thread at a time, and never freed.
struct Once<T>(AtomicPtr<T>);

impl<T> Once<T> {
    const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    fn get(&self) -> Option<&'static T> {
        // SAFETY: it is null, or a leaked box.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn get_or(&self, make: impl FnOnce() -> Option<T>) -> Option<&'static T> {
        if self.get().is_none() {
            self.0.store(Box::into_raw(Box::new(make()?)), Release);
        }
        self.get()
    }
}

static JAVA: Once<Java> = Once::new();
static HOOKS: Once<Handle> = Once::new();
static MEMBERS: Once<Members> = Once::new();

pub struct Java {
    pub vm: Vm,
    pub jvmti: Jvmti,
    /// The JDK's, or 1 for JDK 8.
    pub release: u32,
    /// Each copy of the agent in a JVM has its own.
    pub hooks_class: String,
}

struct Members {
    class_class: Handle,
    for_name: Handle,
    thread_id: Handle,
    redefined_count: Option<Handle>,
    /// Early builds of JDK 8 keep characters there.
    thread_name: Option<Handle>,
}

/// The hooks' class until its native is registered, and the thread that is to do that.
static UNBOUND: Mutex<Option<(Jni, Handle)>> = Mutex::new(None);

fn bind(jni: Jni) -> Option<()> {
    let Some((_, class)) = UNBOUND.with(|unbound| unbound.filter(|(binder, _)| *binder == jni)) else {
        return Some(());
    };
    jni.register(class, hooks::RECORD, calls::record as *const ())
        .map(|()| UNBOUND.with(|unbound| *unbound = None))
}

pub extern "C" fn on_class_prepare(_: Jvmti, jni: Jni, _thread: usize, _class: usize) {
    bind(jni);
}

impl Java {
    pub fn of(vm: Vm, callbacks: &Callbacks) -> Option<&'static Self> {
        JAVA.get_or(|| {
            let hooks_class = format!("{}{:x}", hooks::CLASS_PREFIX, (&raw const JAVA).addr() >> 12);
            let jvmti = Jvmti::new(vm, callbacks)?;
            Some(Self { vm, jvmti, release: jvmti.major_version(), hooks_class })
        })
    }

    pub fn get() -> Option<&'static Self> {
        JAVA.get()
    }

    /// It runs none of the JDK's code, so it can come before any has run.
    ///
    /// From JDK 17, registering a native of `java.lang` prints a warning, unless two frames of the JDK's own are on
    /// the stack. So the class links a twin of itself from two calls deep, and the event for that registers it.
    pub fn define_hooks(&self, jni: Jni) -> Option<Handle> {
        let define = |name: &[u8]| jni.define_boot_class(&hooks::class(name).ok()?);
        let define_and_bind = || {
            let name = self.hooks_class.as_bytes();
            let class = jni.keep(define(&hooks::twin(name)).and_then(|_| define(name))?)?;
            let link_twin = jni.static_method(class, hooks::LINK_TWIN)?;
            UNBOUND.with(|unbound| *unbound = Some((jni, class)));
            self.jvmti.notify(Event::ClassPrepare, true);
            jni.run_static(class, link_twin, &[]);
            bind(jni).map(|()| class)
        };
        HOOKS.get_or(define_and_bind).copied()
    }

    /// For a JVM that is up.
    pub fn prepare(&self, jni: Jni) -> Option<()> {
        let hooks = self.define_hooks(jni);
        self.jvmti.notify(Event::ClassPrepare, false);
        let hooks = hooks?;
        let find = || {
            // Looking for a class that is not there throws, and a debugger may suspend the JVM for that.
            if self.release >= VIRTUAL_THREADS_SINCE && jni.class(hooks::VIRTUAL_THREAD_CLASS).is_some() {
                jni.switch_on(hooks, hooks::VIRTUAL_THREADS)?;
            }
            let (class, thread) = (jni.class(c"java/lang/Class")?, jni.class(c"java/lang/Thread")?);
            let for_name = [c"forName", c"(Ljava/lang/String;ZLjava/lang/ClassLoader;)Ljava/lang/Class;"];
            Some(Members {
                class_class: jni.keep(class)?,
                for_name: jni.static_method(class, for_name)?,
                thread_id: jni.field(thread, [c"tid", c"J"])?,
                redefined_count: jni.field(class, [c"classRedefinedCount", c"I"]),
                thread_name: jni.field(thread, [c"name", c"Ljava/lang/String;"]),
            })
        };
        MEMBERS.get_or(find).map(drop)
    }

    /// From JDK 9, the JVM runs Java code when a module's first class is changed. If that code has to load a class
    /// that is `java.base`'s first, it calls itself, and `Module` is left with a `ClassCircularityError` for good.
    /// So it runs once before anything is changed.
    pub fn rehearse_module_change(&self, jni: Jni) {
        if self.release < MODULES_SINCE {
            return;
        }
        jni.framed(|| {
            let modules = jni.class(c"jdk/internal/module/Modules")?;
            let changed = jni.static_method(modules, [c"transformedByAgent", c"(Ljava/lang/Module;)V"])?;
            jni.run_static(modules, changed, &[Some(jni.module(modules)?)])
        });
    }

    /// Asks a loader for each class that hooked code names. The JVM remembers the answers, so no hook has to ask.
    pub fn introduce_hooks(&self, jni: Jni, loader: Handle) -> bool {
        // No loader of the program's own exists before the JVM is up.
        let Some(members) = MEMBERS.get() else { return true };
        let load = |name: &[u8]| {
            let dotted = Vec::from_iter(name.iter().map(|byte| if *byte == b'/' { b'.' } else { *byte }));
            let name = jni.string(&CString::new(dotted).ok()?)?;
            jni.call_static(members.class_class, members.for_name, &[Some(name), None, Some(loader)])
                .map(drop)
        };
        let names = [self.hooks_class.as_bytes(), hooks::THROWABLE, hooks::OVERFLOW];
        // The references to the classes that are being retransformed count against this event's own frame.
        jni.expect_references(64);
        jni.framed(|| names.into_iter().try_for_each(load)).is_some()
    }

    /// It grows whenever any agent changes the class, or on some JDKs one of its parents.
    pub fn times_redefined(&self, jni: Jni, class: Handle) -> Option<i32> {
        Some(jni.int_field(class, MEMBERS.get()?.redefined_count?))
    }

    pub fn thread_id(jni: Jni, thread: Handle) -> Option<u64> {
        Some(jni.long_field(thread, MEMBERS.get()?.thread_id) as u64)
    }

    /// Tells jvmscope of this thread, with its name if `jni` can give that.
    pub fn announce_thread(&self, jni: Option<Jni>) {
        let named = |(jni, members): (Jni, &Members)| {
            jni.framed(|| {
                let thread = self.jvmti.current_thread()?;
                let id = jni.long_field(thread, members.thread_id);
                jni.with_text(jni.object_field(thread, members.thread_name?)?, |name| {
                    probes::thread(name, id)
                })
            })
        };
        if jni.zip(MEMBERS.get()).and_then(named).is_none() {
            probes::thread(null(), 0);
        }
    }
}
