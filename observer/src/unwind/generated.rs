//! The code that the JVM generates, and the methods that it stands for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use observer_ebpf::walk::Layout;
use observer_events::event::sample::{Code, Frame, Function, FunctionKind, FunctionName, Listing, Memo};
use observer_events::event::stack::{FrameKind, StackEnd};
use rustc_hash::FxHashMap;

use super::Site;
use super::kotlin::KotlinLines;
use super::native::NativeCode;
use crate::arch::x86_64::decode::{self, LEAVE, MAX_CALL_BYTES, MAX_INSTRUCTION_BYTES};
use crate::arch::x86_64::frame::UnwindRule;
use crate::arch::x86_64::simulate::Simulation;
use crate::hotspot::{Address, Blob, Compiled, Memory, Method, Piece, Vm};
use crate::recent::SWEEP_INTERVAL_NS;

/// What has been in use this recently has not been freed and replaced, which takes a collection.
const TRUSTED_NS: u64 = 25_000_000;
/// Of blobs, methods and sites together. The caches start again once this many have been read.
const MAX_CACHED: usize = 1 << 17;
const MAX_LISTING_BYTES: u64 = 256 << 10;
const SIMULATED_BYTES: u64 = 8192;
const STUBS_REREAD_NS: u64 = 1_000_000_000;
/// An epilogue is no longer.
const EPILOGUE_STEPS: usize = 10;

struct KnownBlob {
    blob: Rc<Blob>,
    checked_ns: u64,
    sites: FxHashMap<(u64, bool), Rc<Site>>,
    /// By where each starts: a blob of stubs has several.
    codes: FxHashMap<u64, (Rc<Code>, Option<Rc<Function>>)>,
}

pub struct KnownMethod {
    pub method: Method,
    identity: (Address, Vec<u8>),
    checked_ns: u64,
    routine: Rc<Function>,
    /// By bytecode index.
    interpreted: FxHashMap<Option<u32>, Rc<Frame>>,
}

/// The interpreter's code for one bytecode or other task.
type Codelet = (Piece, Rc<Code>);

pub struct Generated {
    layout: Layout,
    /// By where their code starts.
    blobs: BTreeMap<u64, KnownBlob>,
    methods: FxHashMap<u64, KnownMethod>,
    cached: usize,
    swept_ns: u64,
    interpreter: Option<(Rc<Function>, Vec<Codelet>)>,
    in_interpreter: FxHashMap<u64, Rc<InInterpreter>>,
    stubs: (Vec<Piece>, u64),
}

/// Where in the interpreter a thread was stopped.
pub struct InInterpreter {
    pub spot: Rc<Frame>,
    /// It is entering a method, and the frame pointer is still the caller's.
    pub is_before_frame: bool,
    /// It is leaving one, and that is so again.
    pub is_after_leave: bool,
    /// A callee has just returned, and the registers still hold what that callee left in them.
    pub is_after_return: bool,
}

/// The caches, for the length of one sample.
pub struct Lookup<'a> {
    known: &'a mut Generated,
    kotlin: &'a mut KotlinLines,
    vm: &'a Vm,
    now_ns: u64,
}

impl Generated {
    pub fn new(layout: Layout) -> Self {
        let (blobs, methods, in_interpreter, stubs) = Default::default();
        Self { layout, blobs, methods, cached: 0, swept_ns: 0, interpreter: None, in_interpreter, stubs }
    }

    pub fn at<'a>(&'a mut self, kotlin: &'a mut KotlinLines, vm: &'a Vm, now_ns: u64) -> Lookup<'a> {
        // Once the JVM has gone, nothing could be read again.
        if self.cached > MAX_CACHED && vm.has_heap() {
            *self = Self::new(self.layout);
        }
        if now_ns >= self.swept_ns + SWEEP_INTERVAL_NS && vm.has_heap() {
            let since_ns = std::mem::replace(&mut self.swept_ns, now_ns);
            self.blobs.retain(|_, known| known.checked_ns >= since_ns);
            self.methods.retain(|_, known| known.checked_ns >= since_ns);
        }
        Lookup { known: self, kotlin, vm, now_ns }
    }
}

impl KnownMethod {
    fn read(vm: &Vm, address: Address, kotlin: &mut KotlinLines, now_ns: u64) -> Option<Self> {
        let (identity, mut method) = (Method::identity(vm, address).ok()?, Method::read(vm, address).ok()?);
        kotlin.mend(&mut method, vm, now_ns);
        let kind = if method.is_hidden { FunctionKind::Hidden } else { FunctionKind::Java };
        let names = FunctionName {
            kind,
            owner: method.class.clone(),
            name: method.name.clone(),
            signature: method.signature.clone(),
        };
        names.signature.starts_with('(').then_some(())?;
        let bytecode = method.bytecode(vm).ok().filter(|listing| !listing.bytes.is_empty());
        let routine = Rc::new(Function { names, file: method.file.clone(), bytecode, memo: Memo::default() });
        Some(Self { method, identity, checked_ns: 0, routine, interpreted: FxHashMap::default() })
    }

    fn spot(&self, index: Option<u32>, kind: FrameKind) -> Frame {
        let frame = self.method.frame(index, kind);
        Frame { kind: frame.kind, line: frame.line, bytecode_index: index, ..Frame::of(self.routine.clone()) }
    }

    /// The bytecode index that an interpreter's pointer stands for.
    pub fn index(&self, pointer: u64) -> Option<u32> {
        self.method.index_at(pointer.wrapping_sub(self.method.const_method.0).try_into().ok()?)
    }

    pub fn interpreted(&mut self, index: Option<u32>) -> Rc<Frame> {
        let spot = self
            .interpreted
            .get(&index)
            .cloned()
            .unwrap_or_else(|| Rc::new(self.spot(index, FrameKind::Interpreted)));
        self.interpreted.entry(index).or_insert(spot).clone()
    }
}

impl Lookup<'_> {
    pub fn layout(&self) -> &Layout {
        &self.known.layout
    }

    fn bytes(&self, code: &Range<u64>) -> Vec<u8> {
        let length = code.end.saturating_sub(code.start).min(MAX_LISTING_BYTES);
        self.vm.memory.bytes(Address(code.start), length as usize).unwrap_or_default()
    }

    /// Once the JVM has gone, nothing is replaced, and what is cached holds.
    pub fn method(&mut self, address: u64) -> Option<&mut KnownMethod> {
        let (vm, now_ns, methods) = (self.vm, self.now_ns, &mut self.known.methods);
        let holds = |known: &KnownMethod| {
            known.checked_ns + TRUSTED_NS > now_ns
                || Method::identity(vm, Address(address))
                    .map_or_else(|_| !vm.has_heap(), |identity| identity == known.identity)
        };
        if !methods.get(&address).is_some_and(holds) {
            methods.remove(&address);
            methods.insert(address, KnownMethod::read(vm, Address(address), self.kotlin, now_ns)?);
            self.known.cached += 4;
        }
        let known = methods.get_mut(&address)?;
        if known.checked_ns + TRUSTED_NS <= now_ns {
            known.checked_ns = now_ns;
        }
        Some(known)
    }

    pub fn blob(&mut self, pc: u64) -> Option<Rc<Blob>> {
        let (vm, now_ns, Generated { blobs, layout, cached, .. }) = (self.vm, self.now_ns, &mut *self.known);
        if let Some((_, known)) =
            blobs.range_mut(..=pc).next_back().filter(|(_, known)| known.blob.code.contains(&pc))
        {
            if known.checked_ns + TRUSTED_NS > now_ns {
                return Some(known.blob.clone());
            }
            if vm
                .blob_identity(layout, known.blob.address)
                .map_or_else(|| !vm.has_heap(), |identity| identity == known.blob.identity)
            {
                known.checked_ns = now_ns;
                return Some(known.blob.clone());
            }
        }
        let blob = Rc::new(vm.blob_at(layout, pc).ok()?);
        while let Some((&start, _)) =
            blobs.range(..blob.code.end).next_back().filter(|(_, old)| old.blob.code.end > blob.code.start)
        {
            blobs.remove(&start);
        }
        *cached += 1 + blob.compiled.as_ref().map_or(0, |compiled| compiled.pcs.len() / 32);
        let (sites, codes) = Default::default();
        blobs.insert(blob.code.start, KnownBlob { blob: blob.clone(), checked_ns: now_ns, sites, codes });
        Some(blob)
    }

    pub fn site(
        &mut self,
        blob: &Blob,
        pc: u64,
        is_top: bool,
        natives: &mut dyn NativeCode,
    ) -> Option<Rc<Site>> {
        if let Some(site) = self.known.blobs.get(&blob.code.start)?.sites.get(&(pc, is_top)) {
            return Some(site.clone());
        }
        let before = pc.saturating_sub(MAX_CALL_BYTES).max(blob.code.start)..pc;
        let call = decode::call_before(&self.bytes(&before), pc);
        let mut site = match &blob.compiled {
            Some(compiled) => self.compiled_site(blob, compiled, pc, is_top, natives)?,
            None => self.stub_site(blob, pc, is_top, natives)?,
        };
        site.is_return_address |= call.is_some();
        let site = Rc::new(site);
        self.known.cached += 1;
        self.known.blobs.get_mut(&blob.code.start)?.sites.insert((pc, is_top), site.clone());
        Some(site)
    }

    fn simulate(
        &self,
        function: &Range<u64>,
        pc: u64,
        whole_at: Option<(u64, u32)>,
        most_steps: usize,
    ) -> Option<UnwindRule> {
        let is_stub = most_steps > 100;
        let reach = if is_stub { SIMULATED_BYTES } else { MAX_INSTRUCTION_BYTES * most_steps as u64 };
        let window = pc.saturating_sub(if is_stub { reach } else { 0 }).max(function.start)
            ..pc.saturating_add(reach).min(function.end);
        Simulation {
            code: &self.bytes(&window),
            start: window.start,
            function: function.clone(),
            whole_at,
            is_stub,
            most_steps,
        }
        .rule_from(pc)
    }

    fn compiled_site(
        &mut self,
        blob: &Blob,
        compiled: &Compiled,
        pc: u64,
        is_top: bool,
        natives: &mut dyn NativeCode,
    ) -> Option<Site> {
        let offset = (pc - blob.code.start) as u32;
        // A scope is recorded at the end of the instructions that it covers.
        let next = compiled
            .pcs
            .get(compiled.pcs.partition_point(|(recorded, _)| *recorded < offset + u32::from(is_top)));
        let in_prologue = is_top && blob.frame_complete.is_some_and(|complete| pc < complete);
        let scopes =
            next.filter(|_| !in_prologue).and_then(|(_, key)| self.vm.scopes_at(compiled, *key).ok());
        let scopes = scopes.unwrap_or_else(|| vec![(compiled.method, in_prologue.then_some(0))]);
        let known = self.known.blobs.get_mut(&blob.code.start)?;
        let (code, _) = known
            .codes
            .entry(0)
            .or_insert_with(|| (Code::new(&compiled.label, blob.code.start), None))
            .clone();
        if is_top && code.listing.get().is_none() {
            let _ = code
                .listing
                .set(Listing { lines: self.lines(compiled), ..self.listing(&blob.code, natives) });
        }

        let mut site = Site { is_java: true, ..Site::default() };
        // The method has called one of its own stubs, so the return address on top of the stack leads to its frame.
        if is_top && compiled.call_stubs.contains(&pc) {
            let function = Function::new(FunctionKind::Stub, &Rc::default(), "call stub", None);
            return Some(Site {
                spots: vec![Rc::new(Frame::of(function))],
                rules: vec![UnwindRule::FRAMELESS],
                ..site
            });
        }
        for (position, (method, index)) in scopes.iter().enumerate() {
            let (known, is_outermost) = (self.method(method.0)?, position + 1 == scopes.len());
            let spot =
                known.spot(*index, if is_outermost { FrameKind::Compiled } else { FrameKind::Inlined });
            if (&*known.method.class, &*known.method.name) == ("jdk/internal/vm/Continuation", "enterSpecial")
            {
                site.end = Some(StackEnd::Continuation);
            }
            let code = is_outermost.then(|| (code.clone(), offset.saturating_sub((!is_top).into())));
            site.spots.push(Rc::new(Frame { code, ..spot }));
        }
        site.is_sure = !is_top && next.is_some_and(|(recorded, _)| *recorded == offset);
        site.is_return_address = site.is_sure;
        site.rules.extend(match blob.frame_complete {
            _ if blob.frame_bytes == 0 => self.simulate(&blob.code, pc, None, 200),
            Some(complete) if in_prologue => {
                self.simulate(&blob.code, pc, Some((complete, blob.frame_bytes)), 100)
            }
            _ if is_top => self.simulate(&blob.code, pc, None, EPILOGUE_STEPS),
            _ => None,
        });
        site.rules.extend(whole_frame(blob));
        // A wrapper keeps a frame pointer, and moves the stack pointer for its slow paths.
        site.rules.extend(compiled.pcs.is_empty().then_some(UnwindRule::FRAME_POINTER));
        Some(site)
    }

    fn stub_site(
        &mut self,
        blob: &Blob,
        pc: u64,
        is_top: bool,
        natives: &mut dyn NativeCode,
    ) -> Option<Site> {
        let (function, name) = self.stub(blob, pc);
        let known = self.known.blobs.get_mut(&blob.code.start)?;
        let new = || {
            (
                Code::new("", function.start),
                Some(Function::new(FunctionKind::Stub, &Rc::default(), &name, None)),
            )
        };
        let (code, routine) = known.codes.entry(function.start).or_insert_with(new).clone();
        if is_top && code.listing.get().is_none() {
            let _ = code.listing.set(self.listing(&function, natives));
        }
        let offset = ((pc - function.start) as u32).saturating_sub((!is_top).into());
        let (simulated, whole) = (self.simulate(&function, pc, None, 2000), whole_frame(blob));
        let rules = if is_top { [simulated, whole] } else { [whole, simulated] };
        // An adapter builds no frame, so the frame pointer is its caller's, and following it would skip that caller.
        let by_frame_pointer =
            (!blob.name.starts_with("I2C/C2I adapters")).then_some(UnwindRule::FRAME_POINTER);
        // A virtual thread's last thawed frame returns to this one.
        let is_barrier = !is_top && pc == function.start && blob.name.contains("ontinuation");
        Some(Site {
            spots: Vec::from_iter(
                (!is_barrier).then_some(Rc::new(Frame { code: Some((code, offset)), ..Frame::of(routine?) })),
            ),
            rules: rules.into_iter().chain([by_frame_pointer]).flatten().collect(),
            is_return_address: is_barrier,
            end: is_barrier.then_some(StackEnd::Frozen),
            ..Site::default()
        })
    }

    /// The piece of the blob that holds `pc`, and its name. JDK 21 generates some stubs late.
    fn stub(&mut self, blob: &Blob, pc: u64) -> (Range<u64>, String) {
        let find = |pieces: &[Piece]| {
            let piece = pieces[..pieces.partition_point(|piece| piece.code.start <= pc)].last()?;
            piece.code.contains(&pc).then(|| (piece.code.clone(), piece.name.clone()))
        };
        let (pieces, read_ns) = &mut self.known.stubs;
        if blob.name.starts_with("StubRoutines")
            && find(pieces).is_none()
            && *read_ns + STUBS_REREAD_NS <= self.now_ns
        {
            (*pieces, *read_ns) = (self.vm.stub_pieces(&self.known.layout), self.now_ns);
        }
        find(pieces).unwrap_or_else(|| (blob.code.clone(), blob.name.clone()))
    }

    fn listing(&mut self, code: &Range<u64>, natives: &mut dyn NativeCode) -> Listing {
        let (bytes, mut notes) = (self.bytes(code), Vec::new());
        for (at, target) in
            decode::direct_calls(&bytes, code.start).filter(|(_, target)| !code.contains(target))
        {
            let name = match self.layout().is_generated(target).then(|| self.blob(target)).flatten() {
                Some(blob) => match &blob.compiled {
                    Some(compiled) => self
                        .method(compiled.method.0)
                        .map(|known| format!("{}.{}", known.method.class, known.method.name)),
                    None => Some(self.stub(&blob, target).1),
                },
                None => natives.name(target).map(|name| name.to_string()),
            };
            notes.extend(name.map(|name| (at, name)));
        }
        self.known.cached += bytes.len() / 256;
        Listing { bytes, notes, lines: Vec::new() }
    }

    fn lines(&mut self, compiled: &Compiled) -> Vec<(u32, Rc<str>, u32)> {
        let (mut lines, mut start) = (Vec::<(u32, Rc<str>, u32)>::new(), 0);
        let mut paths = FxHashMap::default();
        for (end, key) in &compiled.pcs {
            let scope = self.vm.innermost_scope(compiled, *key).ok();
            let place = scope.and_then(|(address, index)| {
                let method = &self.method(address.0)?.method;
                Some((
                    paths.entry(address.0).or_insert_with(|| method.source_path()).clone()?,
                    method.frame(index, FrameKind::Compiled).line?,
                ))
            });
            let is_new = |(path, line): &(Rc<str>, u32)| {
                lines.last().is_none_or(|last| (&last.1, &last.2) != (path, line))
            };
            let new = place.filter(is_new);
            lines.extend(new.map(|(path, line)| (start, path, line)));
            start = *end;
        }
        lines
    }

    pub fn in_interpreter(&mut self, pc: u64, natives: &mut dyn NativeCode) -> Rc<InInterpreter> {
        if let Some(known) = self.known.in_interpreter.get(&pc) {
            return known.clone();
        }
        let (routine, pieces) = self.known.interpreter.get_or_insert_with(|| {
            let pieces = self.vm.interpreter_pieces(&self.known.layout).unwrap_or_default().into_iter();
            let with_code = |piece: Piece| {
                let code = Code::new(&piece.name, piece.code.start);
                (piece, code)
            };
            (
                Function::new(FunctionKind::Interpreter, &Rc::default(), "Interpreter", None),
                pieces.map(with_code).collect(),
            )
        });
        let piece = pieces.iter().find(|(piece, _)| piece.code.contains(&pc));
        let is_after_return = piece.is_some_and(|(piece, _)| piece.name.ends_with("return entry points"));
        let (mut spot, mut is_before_frame) = (Frame::of(routine.clone()), false);
        if let Some((range, is_entry, code)) = piece
            .map(|(piece, code)| (piece.code.clone(), piece.name.starts_with("method entry"), code.clone()))
        {
            if code.listing.get().is_none() {
                let _ = code.listing.set(self.listing(&range, natives));
            }
            // The entries of intrinsics build no frame at all.
            let bytes = code.listing.get().map_or(&[][..], |listing| &listing.bytes);
            is_before_frame =
                is_entry && decode::frame_pointer_setup(bytes).is_none_or(|setup| pc - range.start <= setup);
            spot.code = Some((code, (pc - range.start) as u32));
        }
        let is_after_leave = self.bytes(&(pc - 1..pc)) == [LEAVE];
        let known =
            Rc::new(InInterpreter { spot: Rc::new(spot), is_before_frame, is_after_leave, is_after_return });
        self.known.in_interpreter.entry(pc).or_insert(known).clone()
    }
}

fn whole_frame(blob: &Blob) -> Option<UnwindRule> {
    (blob.frame_bytes > 0).then(|| UnwindRule::fixed_size(blob.frame_bytes as i32))
}
