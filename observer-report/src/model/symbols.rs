//! A profile's functions, frames and versions of machine code, each kept once.

use std::rc::Rc;

use observer_events::event::sample::{self, Code, Function, FunctionKind, FunctionName, MemoKey, MemoSlot};
use observer_events::event::stack::{FrameKind, StackEnd};
use rustc_hash::FxHashMap;

use super::generated;
use super::names::{library_suffix, title};

/// One piece of a function's machine code.
pub struct Version {
    pub function: u32,
    pub code: Rc<Code>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: u32,
    pub kind: FrameKind,
    pub line: Option<u32>,
    pub bytecode_index: Option<u32>,
    /// A position in [`Symbols::real_names`].
    pub real_names: Option<u32>,
    /// A position in [`Symbols::versions`], and an offset in that code.
    pub version: Option<(u32, u32)>,
}

pub struct Symbols {
    pub functions: Vec<Rc<Function>>,
    pub versions: Vec<Version>,
    /// The first is that of the empty stack.
    pub frames: Vec<Frame>,
    /// What generated functions are called in their JVMs. `functions` has their stable names.
    pub real_names: Vec<FunctionName>,
    memo_key: MemoKey,
    function_ids: FxHashMap<FunctionName, u32>,
    version_ids: FxHashMap<(u32, Rc<str>, u64), u32>,
    frame_ids: FxHashMap<Frame, u32>,
    real_name_ids: FxHashMap<FunctionName, u32>,
}

impl Default for Symbols {
    fn default() -> Self {
        let (functions, versions, frames, real_names, function_ids, version_ids, frame_ids, real_name_ids) =
            Default::default();
        let mut symbols = Self {
            functions,
            versions,
            frames,
            real_names,
            memo_key: MemoKey::new(MemoSlot::Profile),
            function_ids,
            version_ids,
            frame_ids,
            real_name_ids,
        };
        symbols.placeholder("<all>");
        symbols
    }
}

fn push<T>(table: &mut Vec<T>, item: T) -> u32 {
    table.push(item);
    table.len() as u32 - 1
}

impl Symbols {
    pub fn names(&self, function: u32) -> &FunctionName {
        &self.functions[function as usize].names
    }

    /// Gives each function's title. Native functions of one name also get their libraries', as in `read [libc.so.6]`.
    pub fn titles(&self) -> Vec<String> {
        let mut uses = FxHashMap::<String, u32>::default();
        for function in self.functions.iter().filter(|function| !function.names.kind.is_java()) {
            *uses.entry(title(&function.names)).or_default() += 1;
        }
        let distinct = |names: &FunctionName| match title(names) {
            shared if uses.get(&shared) > Some(&1) => shared + &library_suffix(names),
            unique => unique,
        };
        self.functions.iter().map(|function| distinct(&function.names)).collect()
    }

    /// Finds or adds the frame of a function of which only the name is known.
    pub fn named(&mut self, names: FunctionName) -> u32 {
        let function = *self.function_ids.entry(names).or_insert_with_key(|names| {
            let function =
                Function { names: names.clone(), file: None, bytecode: None, memo: Default::default() };
            push(&mut self.functions, Rc::new(function))
        });
        let (line, bytecode_index, real_names, version) = Default::default();
        self.intern(Frame { function, kind: FrameKind::Compiled, line, bytecode_index, real_names, version })
    }

    /// Finds or adds a frame that is no function.
    pub fn placeholder(&mut self, name: &str) -> u32 {
        let (owner, signature) = Default::default();
        self.named(FunctionName { kind: FunctionKind::Unknown, owner, name: name.into(), signature })
    }

    /// Finds or adds the frame that ends a stack with the class of an object, a lock or an exception.
    pub fn class(&mut self, name: &str) -> u32 {
        let (owner, signature) = Default::default();
        self.named(FunctionName { kind: FunctionKind::Class, owner, name: name.into(), signature })
    }

    pub fn idle(&mut self) -> u32 {
        let (owner, signature) = Default::default();
        self.named(FunctionName { kind: FunctionKind::Idle, owner, name: "<idle>".into(), signature })
    }

    /// A stack that does not reach its thread's first frame gets a root that says why.
    pub fn root(&mut self, end: &StackEnd) -> Option<u32> {
        Some(match end {
            StackEnd::Complete => return None,
            StackEnd::Cut => self.placeholder("<truncated stack>"),
            StackEnd::Continuation => self.placeholder("<virtual thread>"),
            StackEnd::Frozen => self.placeholder("<virtual thread, older frames frozen>"),
            StackEnd::Broken(reason) => self.placeholder(&format!("<broken stack: {reason}>")),
        })
    }

    /// Finds or adds a frame of another profile's symbols.
    pub fn import(&mut self, frame: &Frame, other: &Self) -> u32 {
        let stable = &other.functions[frame.function as usize];
        let with_real_names = |real: u32| {
            let (names, file, bytecode) =
                (other.real_names[real as usize].clone(), stable.file.clone(), stable.bytecode.clone());
            Rc::new(Function { names, file, bytecode, memo: Default::default() })
        };
        let code =
            frame.version.map(|(version, offset)| (other.versions[version as usize].code.clone(), offset));
        let Frame { kind, line, bytecode_index, .. } = *frame;
        let function = frame.real_names.map_or_else(|| stable.clone(), with_real_names);
        self.add_sampled(&sample::Frame { kind, line, bytecode_index, code, ..sample::Frame::of(function) })
    }

    #[inline]
    pub fn sampled(&mut self, frame: &sample::Frame) -> u32 {
        frame.memo.lookup(self.memo_key).map_or_else(|| self.add_sampled(frame), |id| id as u32)
    }

    #[cold]
    fn add_sampled(&mut self, sampled: &sample::Frame) -> u32 {
        let (function, real_names) = self.function(&sampled.function);
        // Functions of one name are one, with the first one's file and bytecode.
        let (first, own) = (&self.functions[function as usize], &sampled.function);
        let bytes = |function: &Function| function.bytecode.as_ref().map(|listing| listing.bytes.clone());
        let frame = Frame {
            function,
            kind: sampled.kind,
            line: sampled.line.filter(|_| first.file == own.file),
            bytecode_index: sampled
                .bytecode_index
                .filter(|_| real_names.is_none() || bytes(first) == bytes(own)),
            real_names,
            version: sampled.code.as_ref().map(|(code, offset)| (self.version(function, code), *offset)),
        };
        let id = self.intern(frame);
        sampled.memo.store(self.memo_key, id.into());
        id
    }

    fn intern(&mut self, frame: Frame) -> u32 {
        *self.frame_ids.entry(frame).or_insert_with(|| push(&mut self.frames, frame))
    }

    /// Gives its id, and that of its real names if it is generated. Functions that differ only in those are one.
    fn function(&mut self, function: &Rc<Function>) -> (u32, Option<u32>) {
        if let Some(memo) = function.memo.lookup(self.memo_key) {
            return (memo as u32, ((memo >> u32::BITS) as u32).checked_sub(1));
        }
        let stable = generated::stable_names(&function.names);
        let real = stable.is_some().then(|| {
            let ids = self.real_name_ids.entry(function.names.clone());
            *ids.or_insert_with_key(|names| push(&mut self.real_names, names.clone()))
        });
        let id = *self
            .function_ids
            .entry(stable.unwrap_or_else(|| function.names.clone()))
            .or_insert_with_key(|names| {
                let renamed = || {
                    let (file, bytecode) = (function.file.clone(), function.bytecode.clone());
                    Rc::new(Function { names: names.clone(), file, bytecode, memo: Default::default() })
                };
                push(&mut self.functions, if real.is_some() { renamed() } else { function.clone() })
            });
        // The frames of an unmounted virtual thread come without their bytecode.
        let known = &mut self.functions[id as usize];
        if real.is_none()
            && known.bytecode.is_none()
            && function.bytecode.is_some()
            && known.file == function.file
        {
            *known = function.clone();
        }
        function
            .memo
            .store(self.memo_key, u64::from(id) | real.map_or(0, |real| u64::from(real) + 1) << u32::BITS);
        (id, real)
    }

    fn version(&mut self, function: u32, code: &Rc<Code>) -> u32 {
        let (key, version) =
            ((function, code.label.clone(), code.address), || Version { function, code: code.clone() });
        let id = *self.version_ids.entry(key).or_insert_with(|| push(&mut self.versions, version()));
        if self.versions[id as usize].code.listing.get().is_none() {
            self.versions[id as usize] = version();
        }
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_not_charged_to_the_file_of_a_namesake() {
        let mut symbols = Symbols::default();
        let lines = [("a.c", 10), ("b.c", 20), ("a.c", 30)].map(|(file, line)| {
            let function =
                Function::new(FunctionKind::Native, &"libapp.so".into(), "helper", Some(file.into()));
            let id = symbols.sampled(&sample::Frame { line: Some(line), ..sample::Frame::of(function) });
            symbols.frames[id as usize].line
        });
        assert_eq!(lines, [Some(10), None, Some(30)]);
    }
}
