//! The class rewriter. It hooks each selected method's entry, returns and exceptional exit, and copies all else byte
//! for byte. It never guesses: a method that it cannot be sure of is skipped, and the reason is reported.

mod assembler;
mod bytes;
mod class_file;
mod code;
mod constant_pool;
mod constructor;
pub mod descriptor;
pub mod dormant;
mod exempt;
pub mod flow;
pub mod hooks;
mod instruction;
mod lambdas;
pub mod opcode;
mod skip;
mod stack_map;
mod values;

use alloc::vec::Vec;

use self::bytes::{Reader, Write};
use self::class_file::MAGIC;
pub use self::class_file::access;
use self::constant_pool::{ConstantPool, PoolAdditions};
use self::dormant::{Marker, State};
pub use self::exempt::is_generated;
use self::hooks::point;
pub use self::instruction::{Instruction, instruction_at};
pub use self::skip::{Result, SkipReason};
use crate::capture::Wanted;
use crate::hierarchy::{Aliases, Member, Shape};
use crate::selection::{Selection, is_jdk_class};

struct Attribute<'a> {
    name_index: u16,
    name: &'a [u8],
    body: &'a [u8],
}

impl<'a> Attribute<'a> {
    fn read(reader: &mut Reader<'a>, constants: &ConstantPool<'a>) -> Result<Self> {
        let name_index = reader.u16()?;
        Ok(Self { name_index, name: constants.text(name_index)?, body: reader.length_prefixed()? })
    }
}

/// A `method_info`. A `field_info` has the same layout, so this reads fields too.
pub struct Method<'a> {
    pub name: &'a [u8],
    pub descriptor: &'a [u8],
    access: u16,
    /// The bytes that come before the attributes.
    head: &'a [u8],
    attributes: Vec<Attribute<'a>>,
}

impl<'a> Method<'a> {
    fn read(reader: &mut Reader<'a>, constants: &ConstantPool<'a>) -> Result<Self> {
        let start = reader.clone();
        let (access, name, descriptor) = (reader.u16()?, reader.u16()?, reader.u16()?);
        Ok(Self {
            name: constants.text(name)?,
            descriptor: constants.text(descriptor)?,
            access,
            head: reader.since(&start),
            attributes: reader.list(|reader| Attribute::read(reader, constants))?,
        })
    }

    pub fn signature(&self) -> [&'a [u8]; 2] {
        [self.name, self.descriptor]
    }

    fn attribute(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| attribute.body)
    }

    fn code(&self) -> Option<&'a [u8]> {
        self.attribute(b"Code")
    }

    fn bytecode(&self) -> Option<&'a [u8]> {
        let mut code = Reader(self.code()?);
        let (_max_stack, _max_locals) = (code.u16().ok()?, code.u16().ok()?);
        code.length_prefixed().ok()
    }

    /// Whether each call is over in nanoseconds, as a getter's is.
    pub fn is_trivial(&self) -> bool {
        self.access & access::SYNCHRONIZED == 0 && self.bytecode().is_some_and(flow::is_straight_line)
    }
}

pub enum Outcome {
    /// The method is not selected, or is abstract.
    NotSelected,
    Hooked {
        id: u32,
        is_intrinsic: bool,
    },
    Skipped(SkipReason),
}

/// The class that hooks call.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Agent(&'a [u8]),
    /// See [`dormant`].
    Switch {
        class: &'a [u8],
        key: &'a [u8],
    },
}

/// What one method's hooks pass.
pub struct Hook {
    pub id: u32,
    pub wanted: Option<Wanted>,
}

pub struct Class<'a> {
    pub name: &'a [u8],
    /// `None` for `Object`.
    pub parent: Option<&'a [u8]>,
    interfaces: Vec<&'a [u8]>,
    access: u16,
    /// The class's own constant. In a hidden class, no other constant of that name leads to it.
    this_class: u16,
    pub methods: Vec<Method<'a>>,
    constants: ConstantPool<'a>,
    version: u16,
    /// The bytes before the constant pool, between the pool and the methods, and after the methods.
    parts: [&'a [u8]; 3],
}

pub struct Rewritten {
    /// `None` if no method was hooked.
    pub bytes: Option<Vec<u8>>,
    /// There is one outcome for each of the class's methods.
    pub outcomes: Vec<Outcome>,
}

impl<'a> Class<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let file_start = reader.clone();
        if reader.take(MAGIC.len())? != MAGIC {
            return Err(SkipReason::Malformed);
        }
        let (_minor_version, version) = (reader.u16()?, reader.u16()?);
        let opening = reader.since(&file_start);
        let constants = ConstantPool::read(&mut reader)?;
        let start = reader.clone();
        let (access, name, parent) = (reader.u16()?, reader.u16()?, reader.u16()?);
        let interfaces = reader.list(|reader| constants.class(reader.u16()?))?;
        let _fields = reader.list(|reader| Method::read(reader, &constants))?;
        let middle = reader.since(&start);
        Ok(Self {
            name: constants.class(name)?,
            parent: constants.class(parent).ok(),
            methods: reader.list(|reader| Method::read(reader, &constants))?,
            interfaces,
            access,
            this_class: name,
            version,
            parts: [opening, middle, reader.0],
            constants,
        })
    }

    pub fn shape(&self) -> Shape {
        let declared = |method: &Method<'_>| Member {
            signature: method.signature().map(Vec::from),
            access: method.access,
        };
        Shape {
            name: self.name.into(),
            supertypes: self.parent.iter().chain(&self.interfaces).map(|name| name.to_vec()).collect(),
            is_interface: self.access & access::INTERFACE != 0,
            is_abstract: self.access & access::ABSTRACT != 0,
            methods: Some(self.methods.iter().map(declared).collect()),
            lambdas: Some(self.lambdas()),
        }
    }

    pub fn markers(&self) -> Vec<Marker<'a>> {
        Marker::all_in(&self.constants)
    }

    /// `hook_of` returns a selected method's hook, or `None` to treat the method as not selected.
    pub fn rewrite(
        &self,
        selection: &Selection,
        aliases: &Aliases,
        target: Target<'_>,
        mut hook_of: impl FnMut(&Method<'_>) -> Option<Result<Hook>>,
    ) -> Result<Rewritten> {
        // Tracking a call of an unhooked constructor takes a stack walk, which is not always safe in the JDK's code.
        let is_jdk_class = is_jdk_class(self.name);
        let delegation_hook = |class: &[u8]| match class {
            b"java/lang/Object" => None,
            _ if selection.selects(class, Some(b"<init>")) => Some(point::DELEGATES),
            _ => (!is_jdk_class).then_some(point::DELEGATES_TO_UNHOOKED),
        };
        let (mut pool, mut methods, mut outcomes) =
            (PoolAdditions::to(&self.constants), Vec::new(), Vec::new());
        let relay = match target {
            Target::Switch { class, .. } => dormant::relay(self, class, &mut pool)?,
            Target::Agent(_) => None,
        };
        let context = code::Context {
            constants: &self.constants,
            version: self.version,
            target,
            relay: relay.as_ref().map(|relay| relay.constant),
            delegation_hook: &delegation_hook,
        };
        let mut changed = false;
        methods.checked_u16(self.methods.len() + usize::from(relay.is_some()))?;
        for method in &self.methods {
            let hooked = match method.code() {
                _ if method.name == dormant::RELAY_NAME => None,
                _ if !selection.selects_as(self.name, &aliases.of(method.signature()), Some(method.name)) => {
                    None
                }
                None => (method.access & access::NATIVE != 0).then_some(Err(SkipReason::Native)),
                Some(_) if exempt::is_exempt(self.name, method, &self.constants) => {
                    Some(Err(SkipReason::Exempt))
                }
                Some(body) => hook_of(method).map(|hook| {
                    hook.and_then(|hook| Ok((hook.id, code::hook(&context, method, body, &hook, &mut pool)?)))
                }),
            };
            methods.extend_from_slice(method.head);
            methods.checked_u16(method.attributes.len())?;
            for attribute in &method.attributes {
                methods.u16(attribute.name_index);
                methods.length_prefixed(match &hooked {
                    Some(Ok((_, code))) if attribute.name == b"Code" => code,
                    _ => attribute.body,
                });
            }
            changed |= matches!(hooked, Some(Ok(_)));
            outcomes.push(match hooked {
                None => Outcome::NotSelected,
                Some(Ok((id, _))) => {
                    Outcome::Hooked { id, is_intrinsic: exempt::is_intrinsic(method, &self.constants) }
                }
                Some(Err(reason)) => Outcome::Skipped(reason),
            });
        }
        methods.extend(relay.into_iter().flat_map(|relay| relay.method));
        if let Target::Switch { key, .. } = target {
            self.add_markers(key, &outcomes, &mut pool)?;
        }
        let [opening, middle, closing] = self.parts;
        let mut bytes = Vec::from(opening);
        pool.write(&mut bytes)?;
        for part in [middle, &methods, closing] {
            bytes.extend_from_slice(part);
        }
        Ok(Rewritten { bytes: changed.then_some(bytes), outcomes })
    }

    fn add_markers(&self, key: &[u8], outcomes: &[Outcome], pool: &mut PoolAdditions<'_>) -> Result<()> {
        for (&Method { name, descriptor, access, .. }, outcome) in self.methods.iter().zip(outcomes) {
            let state = match *outcome {
                _ if access & access::ABSTRACT != 0 => continue,
                Outcome::Hooked { id, .. } => State::Hooked(id as u16),
                Outcome::Skipped(reason) => State::Skipped(reason),
                Outcome::NotSelected => State::NotSelected,
            };
            pool.text(&Marker { key, state, name, descriptor }.text())?;
        }
        Ok(())
    }
}

/// Reads a constant pool in class file format, count first. Returns its markers, or `None` if no method of its class has code.
pub fn markers_of_pool(pool: &[u8]) -> Option<Vec<Marker<'_>>> {
    let Ok(constants) = ConstantPool::read(&mut Reader(pool)) else { return Some(Vec::new()) };
    constants.texts().any(|text| text == b"Code").then(|| Marker::all_in(&constants))
}
