//! The fields of each class that a value has had. The class's JVMTI tag leads to them.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::c_void;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use super::collections::Collection;
use crate::agent::jni::{Handle, Jni, Vm};
use crate::agent::jvm::Jvm;
use crate::agent::jvmti::Jvmti;
use crate::agent::sys::Mutex;
use crate::rewrite::access;

/// Objects of further classes are left out.
const MAX_CLASSES: usize = 1 << 16;
const BOXES: [&[u8]; 8] =
    [b"Boolean", b"Byte", b"Character", b"Short", b"Integer", b"Long", b"Float", b"Double"];

#[derive(Clone, Copy)]
pub enum Kind {
    Plain,
    String,
    StringBuilder,
    Box,
    Enum,
    Class,
    /// Tomcat keeps a request's URL and headers in a `MessageBytes`, as a string or as a chunk of a buffer.
    MessageBytes,
    Chunk,
    /// This has the first byte of the elements' descriptor.
    Array(u8),
    Collection(Collection),
}

impl Kind {
    fn of(class: &[u8]) -> Option<Self> {
        Some(match (class, class.strip_prefix(b"java/lang/")) {
            ([b'[', element, ..], _) => Self::Array(*element),
            (_, Some(b"String")) => Self::String,
            (_, Some(b"AbstractStringBuilder")) => Self::StringBuilder,
            (_, Some(b"Enum")) => Self::Enum,
            (_, Some(b"Class")) => Self::Class,
            (_, Some(name)) if BOXES.contains(&name) => Self::Box,
            (b"org/apache/tomcat/util/buf/MessageBytes", _) => Self::MessageBytes,
            (b"org/apache/tomcat/util/buf/ByteChunk" | b"org/apache/tomcat/util/buf/CharChunk", _) => {
                Self::Chunk
            }
            _ => Self::Collection(Collection::of(class)?),
        })
    }
}

pub struct Field {
    pub name: Vec<u8>,
    pub id: Handle,
    /// The first byte of its descriptor.
    pub kind: u8,
}

pub struct Layout {
    pub name: Vec<u8>,
    pub kind: Kind,
    /// The instance fields, from the class's own to those of its furthest superclass.
    pub fields: Vec<Field>,
}

impl Layout {
    fn read(jvmti: Jvmti, jni: Jni, class: Handle) -> Option<Self> {
        let (name, mut kind, mut fields) = (jvmti.type_name(class)?, None, Vec::new());
        let mut next = Some(class);
        while let Some(declaring) = next {
            let name = jvmti.type_name(declaring)?;
            kind = kind.or(Kind::of(&name));
            // To read a referent would keep it alive through a concurrent collection.
            if name != b"java/lang/ref/Reference" {
                for id in jvmti.fields(declaring)? {
                    let (name, descriptor, modifiers) = jvmti.describe_field(declaring, id)?;
                    fields.extend((modifiers & access::STATIC == 0).then_some(Field {
                        name,
                        id,
                        kind: *descriptor.first()?,
                    }));
                }
            }
            next = jni.superclass(declaring);
            if declaring != class {
                jni.delete_local_ref(declaring);
            }
        }
        Some(Self { name, kind: kind.unwrap_or(Kind::Plain), fields })
    }

    /// Finds a field of a JDK class, which a subclass's field of that name must not hide.
    pub fn inherited(&self, name: &str) -> Option<&Field> {
        self.fields.iter().rfind(|field| field.name == name.as_bytes())
    }
}

pub struct Layouts {
    /// The environment for tags, or null. An even tag is the address of a layout, and an odd one is an identity.
    tags: AtomicPtr<*const *const c_void>,
    #[allow(clippy::vec_box, reason = "tags hold the addresses")]
    all: Mutex<Vec<Box<Layout>>>,
    identities: AtomicU64,
}

impl Layouts {
    pub const fn new() -> Self {
        Self {
            tags: AtomicPtr::new(core::ptr::null_mut()),
            all: Mutex::new(Vec::new()),
            identities: AtomicU64::new(1),
        }
    }

    pub fn start(&self, vm: Vm) -> bool {
        Jvmti::for_tags(vm).map(|tags| self.tags.store(tags.0, Release)).is_some()
    }

    pub fn jvmti(&self) -> Option<Jvmti> {
        Some(self.tags.load(Acquire)).filter(|table| !table.is_null()).map(Jvmti)
    }

    pub fn of(&self, jni: Jni, object: Handle) -> Option<&Layout> {
        let (jvmti, class) = (self.jvmti()?, jni.class_of(object)?);
        let tag = match jvmti.tag(class) {
            tag if tag != 0 && tag % 2 == 0 => Some(tag as usize),
            _ => self.add(jvmti, jni, class),
        };
        jni.delete_local_ref(class);
        // SAFETY: only `add` sets an even tag, to a layout that lives as long as `self`.
        tag.map(|address| unsafe { &*core::ptr::with_exposed_provenance::<Layout>(address) })
    }

    #[cold]
    fn add(&self, jvmti: Jvmti, jni: Jni, class: Handle) -> Option<usize> {
        let layout = Box::new(Layout::read(jvmti, jni, class)?);
        let address = self.all.with(|all| {
            (all.len() < MAX_CLASSES).then(|| (&raw const **all.push_mut(layout)).expose_provenance())
        })?;
        jvmti.set_tag(class, address as u64);
        Some(address)
    }

    /// Returns a number that no other object gets in this session.
    pub fn identity(&self, object: Handle) -> Option<u64> {
        let jvmti = self.jvmti()?;
        let known = || Some(jvmti.tag(object)).filter(|tag| *tag != 0);
        known().or_else(|| {
            // Two threads may meet the object at once.
            self.all.with(|_| {
                known().or_else(|| {
                    Some(self.identities.fetch_add(2, Relaxed)).inspect(|tag| jvmti.set_tag(object, *tag))
                })
            })
        })
    }
}

impl Drop for Layouts {
    fn drop(&mut self) {
        if let Some((jvm, tags)) = Jvm::get().zip(self.jvmti()) {
            jvm.vm.with_attached_thread(|_| tags.dispose());
        }
    }
}
