//! A chunk's tables of strings, methods and stacks. Each is declared before its first use, and then referred to by
//! position.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::encoding::{Decoded, at, put_record};
use super::records::{self, Field, Record, StackFrame};
use crate::event::stack::{FrameKind, JavaFrame, Stack, StackElement, StackEnd};
use crate::event::{Method, Value};

pub const FRAME_KINDS: [FrameKind; 4] =
    [FrameKind::Interpreted, FrameKind::Compiled, FrameKind::Inlined, FrameKind::Native];

/// The writer's tables.
#[derive(Default)]
pub struct WriteTables {
    texts: FxHashMap<Rc<str>, u32>,
    methods: FxHashMap<Rc<Method>, u32>,
    stacks: FxHashMap<Stack, u32>,
    /// The texts of each frame, by its address. `stacks` keeps those frames alive.
    frames: FxHashMap<usize, ([u32; 3], Option<u32>)>,
}

impl WriteTables {
    pub fn text(&mut self, text: &str, out: &mut Vec<u8>) -> u32 {
        self.texts.get(text).copied().unwrap_or_else(|| {
            put_record(out, &Record::Text(text.into()));
            let position = self.texts.len() as u32;
            *self.texts.entry(text.into()).or_insert(position)
        })
    }

    #[inline]
    pub fn method(&mut self, method: &Rc<Method>, out: &mut Vec<u8>) -> u32 {
        self.methods.get(method).copied().unwrap_or_else(|| self.new_method(method, out))
    }

    #[cold]
    fn new_method(&mut self, method: &Rc<Method>, out: &mut Vec<u8>) -> u32 {
        let names = [&method.class, &method.name, &method.signature].map(|name| self.text(name, out));
        if method.loader.is_some() || !method.aliases.is_empty() {
            let loader = method.loader.as_ref().map(|loader| self.text(loader, out));
            let aliases = method.aliases.iter().map(|alias| self.text(alias, out)).collect();
            put_record(out, &Record::MethodDetails { loader, aliases });
        }
        put_record(out, &Record::Method(names));
        let position = self.methods.len() as u32;
        *self.methods.entry(method.clone()).or_insert(position)
    }

    pub fn field(&mut self, value: &Value, out: &mut Vec<u8>) -> Field {
        match value {
            Value::Int(number) => Field::Int(*number),
            Value::Text(text) => Field::Text(self.text(text, out)),
            Value::Unreadable => Field::Unreadable,
        }
    }

    fn texts_of(&mut self, frame: &Rc<JavaFrame>, out: &mut Vec<u8>) -> ([u32; 3], Option<u32>) {
        let address = Rc::as_ptr(frame).addr();
        self.frames.get(&address).copied().unwrap_or_else(|| {
            let names = [&frame.class, &frame.method, &frame.signature].map(|name| self.text(name, out));
            let file = frame.file.as_deref().map(|file| self.text(file, out));
            *self.frames.entry(address).or_insert((names, file))
        })
    }

    pub fn stack(&mut self, stack: &Stack, out: &mut Vec<u8>) -> u32 {
        if let Some(position) = self.stacks.get(stack) {
            return *position;
        }
        let frames = Vec::from_iter(stack.frames.iter().map(|frame| match frame {
            StackElement::Unknown { reason, pc } => {
                StackFrame::Unknown { reason: self.text(reason, out), pc: *pc }
            }
            StackElement::Java { frame, pc, interpreted } => {
                let (names, file) = self.texts_of(frame, out);
                let kind = FRAME_KINDS.iter().position(|kind| *kind == frame.kind).unwrap_or(0) as u8;
                StackFrame::Java { names, file, line: frame.line, kind, pc: *pc, interpreted: *interpreted }
            }
        }));
        let end = match &stack.end {
            StackEnd::Complete => records::StackEnd::Complete,
            StackEnd::Cut => records::StackEnd::Cut,
            StackEnd::Continuation => records::StackEnd::Continuation,
            StackEnd::Frozen => records::StackEnd::Frozen,
            StackEnd::Broken(reason) => records::StackEnd::Broken(self.text(reason, out)),
        };
        put_record(out, &Record::Stack(records::Stack { frames, end }));
        let position = self.stacks.len() as u32;
        self.stacks.insert(stack.clone(), position);
        position
    }
}

/// The reader's tables. A position that was never declared is an error.
#[derive(Default)]
pub struct ReadTables {
    pub texts: Vec<Rc<str>>,
    pub methods: Vec<Rc<Method>>,
    pub stacks: Vec<Rc<Stack>>,
    /// The loader and the aliases of the next method.
    pub method_details: (Option<Rc<str>>, Vec<String>),
}

impl ReadTables {
    pub fn text(&self, position: u32) -> Decoded<Rc<str>> {
        at(&self.texts, position).cloned()
    }

    pub fn optional_text(&self, position: Option<u32>) -> Decoded<Option<Rc<str>>> {
        position.map(|position| self.text(position)).transpose()
    }

    pub fn names(&self, [class, name, signature]: [u32; 3]) -> Decoded<[Rc<str>; 3]> {
        Ok([self.text(class)?, self.text(name)?, self.text(signature)?])
    }

    pub fn value(&self, field: Field) -> Decoded<Value> {
        Ok(match field {
            Field::Int(number) => Value::Int(number),
            Field::Text(position) => Value::Text(self.text(position)?),
            Field::Unreadable => Value::Unreadable,
        })
    }

    pub fn add_stack(&mut self, stack: records::Stack) -> Decoded<()> {
        let frames = stack.frames.into_iter().map(|frame| self.frame(frame)).collect::<Decoded<_>>()?;
        let end = match stack.end {
            records::StackEnd::Complete => StackEnd::Complete,
            records::StackEnd::Cut => StackEnd::Cut,
            records::StackEnd::Continuation => StackEnd::Continuation,
            records::StackEnd::Frozen => StackEnd::Frozen,
            records::StackEnd::Broken(reason) => StackEnd::Broken(self.text(reason)?.to_string().into()),
        };
        self.stacks.push(Rc::new(Stack { frames, end }));
        Ok(())
    }

    fn frame(&self, frame: StackFrame) -> Decoded<StackElement> {
        Ok(match frame {
            StackFrame::Unknown { reason, pc } => {
                StackElement::Unknown { reason: self.text(reason)?.to_string().into(), pc }
            }
            StackFrame::Java { names, file, line, kind, pc, interpreted } => {
                let ([class, method, signature], file) = (self.names(names)?, self.optional_text(file)?);
                let kind = *at(&FRAME_KINDS, kind.into())?;
                StackElement::Java {
                    frame: Rc::new(JavaFrame { class, method, signature, file, line, kind }),
                    pc,
                    interpreted,
                }
            }
        })
    }

    /// Returns the stack as a capture of at most `depth` frames would have given it. A depth of 0 gives none.
    #[inline]
    pub fn stack(&self, position: Option<u32>, depth: usize) -> Decoded<Option<Rc<Stack>>> {
        let Some(position) = position.filter(|_| depth > 0) else { return Ok(None) };
        let stack = at(&self.stacks, position)?;
        Ok(Some(stack.truncated(depth).map_or_else(|| stack.clone(), Rc::new)))
    }
}
