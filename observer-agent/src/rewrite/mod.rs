//! The class rewriter. It hooks each selected method's entry, returns and exceptional exit, and copies all else byte
//! for byte. It never guesses: a method that it cannot be sure of is left as it is, with the reason.

mod bytes;
mod code;
mod constants;
mod constructor;
mod descriptor;
mod exempt;
pub mod flow;
mod frames;
pub mod hooks;
mod instruction;

use alloc::vec::Vec;

use self::bytes::{Reader, Write};
use self::constants::{Additions, Constants};
pub use self::exempt::is_generated;
use self::hooks::point;
pub use self::instruction::{Instruction, instruction_at};
use crate::selection::Selection;

const SYNCHRONIZED: u16 = 0x20;
const NATIVE: u16 = 0x100;
/// The packages of the JDK's own classes.
pub const JDK_PACKAGES: [&[u8]; 3] = [b"java/", b"jdk/", b"sun/"];

pub fn is_of_jdk(class: &[u8]) -> bool {
    JDK_PACKAGES.iter().any(|package| class.starts_with(package))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Native,
    Exempt,
    TooLarge,
    TooManyConstants,
    TooManyMethods,
    OddConstructor,
    Malformed,
    /// Its class loader would not supply the classes that the hooks name.
    Unreachable,
    /// The JVM would not take the rewritten class.
    Rejected,
    /// With hooks it would pass `HugeMethodLimit`, and never be compiled.
    Huge,
    /// A frame of its class is busy in a loop, and would be interpreted for as long as it lasts.
    BusyLoop,
    /// Another agent has changed its class, and this JVM would forget that.
    Patched,
    /// A debugger has a breakpoint in its class.
    Debugged,
    /// The JVM is too near a limit on its memory.
    NoRoom,
}

impl Refusal {
    pub const ALL: [Self; 14] = [
        Self::Native,
        Self::Exempt,
        Self::TooLarge,
        Self::TooManyConstants,
        Self::TooManyMethods,
        Self::OddConstructor,
        Self::Malformed,
        Self::Unreachable,
        Self::Rejected,
        Self::Huge,
        Self::BusyLoop,
        Self::Patched,
        Self::Debugged,
        Self::NoRoom,
    ];
}

pub type Result<T> = core::result::Result<T, Refusal>;

struct Attribute<'a> {
    name_index: u16,
    name: &'a [u8],
    body: &'a [u8],
}

impl<'a> Attribute<'a> {
    fn read(reader: &mut Reader<'a>, constants: &Constants<'a>) -> Result<Self> {
        let name_index = reader.u16()?;
        Ok(Self { name_index, name: constants.text(name_index)?, body: reader.sized()? })
    }
}

/// Fields have the same form.
pub struct Method<'a> {
    pub name: &'a [u8],
    pub descriptor: &'a [u8],
    access: u16,
    /// Up to its attributes.
    head: &'a [u8],
    attributes: Vec<Attribute<'a>>,
}

impl<'a> Method<'a> {
    fn read(reader: &mut Reader<'a>, constants: &Constants<'a>) -> Result<Self> {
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

    fn attribute(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| attribute.body)
    }

    fn code(&self) -> Option<&'a [u8]> {
        self.attribute(b"Code")
    }

    /// Whether each call is over in nanoseconds, as a getter's is.
    pub fn is_trivial(&self) -> bool {
        let bytecode = self.code().and_then(|body| Reader(body.get(4..)?).sized().ok());
        self.access & SYNCHRONIZED == 0 && bytecode.is_some_and(flow::is_straight)
    }
}

pub enum Outcome {
    /// It is not selected, or is abstract.
    Passed,
    Hooked {
        id: u32,
        is_intrinsic: bool,
    },
    LeftAlone(Refusal),
}

pub struct Class<'a> {
    pub name: &'a [u8],
    /// `None` for `Object`.
    pub parent: Option<&'a [u8]>,
    pub methods: Vec<Method<'a>>,
    constants: Constants<'a>,
    version: u16,
    /// What comes before the constants, between them and the methods, and after those.
    parts: [&'a [u8]; 3],
}

pub struct Rewritten {
    /// `None` if no method was hooked.
    pub bytes: Option<Vec<u8>>,
    /// One for each of the class's methods.
    pub outcomes: Vec<Outcome>,
}

impl<'a> Class<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let opening = reader.take(8)?;
        let [0xca, 0xfe, 0xba, 0xbe, _, _, high, low] = *opening else { return Err(Refusal::Malformed) };
        let constants = Constants::read(&mut reader)?;
        let start = reader.clone();
        let (_access, name, parent) = (reader.u16()?, reader.u16()?, reader.u16()?);
        let _interfaces = reader.list(Reader::u16)?;
        let _fields = reader.list(|reader| Method::read(reader, &constants))?;
        let middle = reader.since(&start);
        Ok(Self {
            name: constants.class(name)?,
            parent: constants.class(parent).ok(),
            methods: reader.list(|reader| Method::read(reader, &constants))?,
            version: u16::from_be_bytes([high, low]),
            parts: [opening, middle, reader.0],
            constants,
        })
    }

    /// `id_of` gives a selected method its number, or `None` to pass it over.
    pub fn rewrite(
        &self,
        selection: &Selection,
        hooks_class: &[u8],
        mut id_of: impl FnMut(&Method<'_>) -> Option<Result<u32>>,
    ) -> Result<Rewritten> {
        // The check that goes with an unseen call walks the stack, which the JDK's own code cannot always allow.
        let is_of_jdk = is_of_jdk(self.name);
        let delegation_hook = |class: &[u8]| match class {
            b"java/lang/Object" => None,
            _ if selection.selects(class, Some(b"<init>")) => Some(point::DELEGATES),
            _ => (!is_of_jdk).then_some(point::DELEGATES_UNSEEN),
        };
        let context = code::Context {
            constants: &self.constants,
            version: self.version,
            hooks_class,
            delegation_hook: &delegation_hook,
        };
        let (mut pool, mut methods, mut outcomes) = (Additions::to(&self.constants), Vec::new(), Vec::new());
        let mut changed = false;
        methods.fitted(self.methods.len())?;
        for method in &self.methods {
            let hooked = match method.code() {
                _ if !selection.selects(self.name, Some(method.name)) => None,
                None => (method.access & NATIVE != 0).then_some(Err(Refusal::Native)),
                Some(_) if exempt::is_exempt(self.name, method, &self.constants) => {
                    Some(Err(Refusal::Exempt))
                }
                Some(body) => id_of(method)
                    .map(|id| id.and_then(|id| Ok((id, code::hook(&context, method, body, id, &mut pool)?)))),
            };
            methods.extend_from_slice(method.head);
            methods.fitted(method.attributes.len())?;
            for attribute in &method.attributes {
                methods.u16(attribute.name_index);
                methods.sized(match &hooked {
                    Some(Ok((_, code))) if attribute.name == b"Code" => code,
                    _ => attribute.body,
                });
            }
            changed |= matches!(hooked, Some(Ok(_)));
            outcomes.push(match hooked {
                None => Outcome::Passed,
                Some(Ok((id, _))) => {
                    Outcome::Hooked { id, is_intrinsic: exempt::is_intrinsic(method, &self.constants) }
                }
                Some(Err(refusal)) => Outcome::LeftAlone(refusal),
            });
        }
        let [opening, middle, closing] = self.parts;
        let mut bytes = Vec::from(opening);
        pool.write(&mut bytes)?;
        [middle, &methods, closing].into_iter().for_each(|part| bytes.extend_from_slice(part));
        Ok(Rewritten { bytes: changed.then_some(bytes), outcomes })
    }
}
