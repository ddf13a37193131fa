//! A profiler's sample: a whole stack, of Java, native, VM and kernel frames, with the code that was running.
//!
//! Frames are shared between samples. The types that derive `Serialize` are part of the recording format.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::stack::{End, Frame, FrameKind, JavaFrame, Stack};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Java,
    /// A Java method that `Throwable` leaves out.
    Hidden,
    Native,
    /// Of libc and its like, or of the launcher.
    System,
    /// Of libjvm.
    Vm,
    /// Code that the VM generated for itself.
    Stub,
    Interpreter,
    Kernel,
    /// It stands for frames that could not be had, and its name says why.
    Unknown,
}

impl Kind {
    pub fn is_java(self) -> bool {
        matches!(self, Self::Java | Self::Hidden)
    }

    pub fn name(self) -> &'static str {
        ["java", "hidden", "native", "system", "vm", "stub", "interpreter", "kernel", "unknown"]
            [self as usize]
    }
}

/// What a thread is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Java,
    Collector,
    Compiler,
    Vm,
    /// The program's own, outside Java.
    Native,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["java", "collector", "compiler", "vm", "native"][self as usize]
    }
}

/// A note that the run's one sink keeps on a shared value, so as to know it again without hashing it.
pub type Memo = Cell<Option<u64>>;

/// Its text is decoded, but not escaped.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Names {
    pub kind: Kind,
    /// A method's class, or a function's library.
    pub owner: Rc<str>,
    pub name: Rc<str>,
    pub signature: Rc<str>,
}

/// Bytecode or machine code.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub bytes: Vec<u8>,
    /// What the instruction at an offset refers to.
    pub notes: Vec<(u32, String)>,
    /// The file and line of the instructions from each offset on. A Java file has its package's folders.
    pub lines: Vec<(u32, Rc<str>, u32)>,
}

/// A method or a function.
#[derive(Debug, Serialize, Deserialize)]
pub struct Routine {
    pub names: Names,
    pub file: Option<Rc<str>>,
    pub bytecode: Option<Listing>,
    #[serde(skip)]
    pub memo: Memo,
}

/// One piece of machine code, such as one compiled version of a method.
#[derive(Debug, Serialize, Deserialize)]
pub struct Code {
    /// Such as `C2 #123`. Empty if its routine has no other.
    pub label: Rc<str>,
    pub address: u64,
    /// It is read once a sample has fallen in the code itself.
    #[serde(skip)]
    pub listing: OnceCell<Listing>,
    #[serde(skip)]
    pub memos: [Memo; 2],
}

/// One frame.
#[derive(Debug)]
pub struct Spot {
    pub routine: Rc<Routine>,
    pub kind: FrameKind,
    pub line: Option<u32>,
    pub bytecode_index: Option<u32>,
    /// With an offset within the instruction. An inlined frame has none.
    pub code: Option<(Rc<Code>, u32)>,
    pub memo: Memo,
}

impl Routine {
    pub fn new(kind: Kind, owner: &Rc<str>, name: &str, file: Option<Rc<str>>) -> Rc<Self> {
        let names = Names { kind, owner: owner.clone(), name: name.into(), signature: Rc::default() };
        Rc::new(Self { names, file, bytecode: None, memo: Memo::default() })
    }
}

impl Code {
    pub fn new(label: &str, address: u64) -> Rc<Self> {
        Rc::new(Self { label: label.into(), address, listing: OnceCell::new(), memos: Default::default() })
    }
}

impl Spot {
    pub fn of(routine: Rc<Routine>) -> Self {
        Self {
            routine,
            kind: FrameKind::Compiled,
            line: None,
            bytecode_index: None,
            code: None,
            memo: Memo::default(),
        }
    }

    /// For a frame of which only a name is known.
    pub fn named(kind: Kind, name: &str) -> Rc<Self> {
        Rc::new(Self::of(Routine::new(kind, &Rc::default(), name, None)))
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub role: Role,
    /// The time that it stands for.
    pub weight_ns: u64,
    pub is_blocked: bool,
    /// Innermost first.
    pub spots: Vec<Rc<Spot>>,
    pub end: End,
}

impl Sample {
    /// As `Throwable` would have it.
    pub fn java_stack(&self, depth: usize) -> Stack {
        let java = self.spots.iter().filter(|spot| spot.routine.names.kind == Kind::Java).map(|spot| {
            let Routine { names: Names { owner, name, signature, .. }, file, .. } = &*spot.routine;
            let (class, method, signature, file) =
                (owner.clone(), name.clone(), signature.clone(), file.clone());
            Frame::Java {
                frame: Rc::new(JavaFrame {
                    class,
                    method,
                    signature,
                    file,
                    line: spot.line,
                    kind: spot.kind,
                }),
                pc: spot
                    .code
                    .as_ref()
                    .map_or(0, |(code, offset)| code.address.wrapping_add((*offset).into())),
                interpreted: spot.kind == FrameKind::Interpreted,
            }
        });
        let mut frames = Vec::from_iter(java.take(depth + 1));
        let end = if frames.len() > depth { End::Cut } else { self.end.clone() };
        frames.truncate(depth);
        Stack { frames, end }
    }
}

pub fn java_source_path(class: &str, file: &str) -> Rc<str> {
    format!("{}{file}", &class[..class.rfind('/').map_or(0, |slash| slash + 1)]).into()
}
