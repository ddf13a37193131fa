//! The one cache of a JVM's methods and code blobs, from which both samples and probes' stacks are named.
//!
//! The JVM frees code and classes without notice, and reuses their addresses. So an entry is compared with the JVM's
//! memory before use: every time for a probe's stack, and every [`TRUSTED_NS`] for a sample.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use observer_ebpf::walk::{self, Layout};
use observer_events::event::sample::{Code, Frame, Function, FunctionKind, FunctionName, Memo, UNKNOWN_CODE};
use observer_events::event::stack::FrameKind;
use rustc_hash::FxHashMap;

use super::kotlin::KotlinLines;
use super::pc_info::PcInfo;
use super::unloading::Unloading;
use crate::expiring_cache::SWEEP_INTERVAL_NS;
use crate::hotspot::{Address, Blob, Method, MethodIdentity, Vm};

/// Code that was checked this recently has not been freed and replaced, since that takes a garbage collection.
pub const TRUSTED_NS: u64 = 25_000_000;
/// If code that was checked this recently has been replaced, the samples since then may be of either.
const AMBIGUOUS_NS: u64 = 1_000_000_000;
/// The cache is emptied once it has taken in this much. A unit of cost is a few hundred bytes.
const MAX_COST: usize = 1 << 17;
const METHOD_COST: usize = 4;
const RECORDED_PCS_PER_COST: usize = 32;

pub struct SymbolCache {
    pub layout: Layout,
    /// By the start of their code.
    blobs: BTreeMap<u64, CachedBlob>,
    /// By pc, and by whether that is a top frame's.
    pcs: FxHashMap<(u64, bool), CachedPc>,
    /// The samples up to this time have been taken already, so a check from now on holds for all of them.
    pub taken_until_ns: u64,
    pub unloading: Unloading,
    methods: FxHashMap<Address, CachedMethod>,
    /// The last method that had no name for a sample's time. The flag is for callers to clear.
    doubtful: Option<SampledMethod>,
    pub(super) has_doubted: bool,
    cost: usize,
    swept_ns: u64,
    /// How many times classes may have been redefined.
    redefinitions: u64,
}

struct CachedPc {
    info: Rc<PcInfo>,
    /// This is its blob's, and is 0 once another blob has taken its place.
    checked_ns: Rc<Cell<u64>>,
}

pub struct CachedBlob {
    pub blob: Rc<Blob>,
    checked_ns: Rc<Cell<u64>>,
    /// Earlier samples may be of the code that it has replaced.
    certain_from_ns: u64,
    /// By start address, since a blob of stubs has several. Only a stub has its function here.
    pub codes: FxHashMap<u64, (Rc<Code>, Option<Rc<Function>>)>,
}

struct CachedMethod {
    method: Method,
    identity: MethodIdentity,
    checked_ns: u64,
    certain_from_ns: u64,
    /// The method's fingerprint and the count of redefinitions, when it was last read for a probe's stack.
    verified: Option<(u32, u64)>,
    /// Only samples need this part, which takes many more reads.
    sampled: Option<SampledMethod>,
}

/// A method as samples show it: with its bytecode, and with Kotlin's lines mapped to its own file.
pub struct SampledMethod {
    pub method: Method,
    /// Many methods are only named in a disassembly, and their bytecode is never read.
    function: OnceCell<Rc<Function>>,
    /// By bytecode index.
    interpreted: FxHashMap<Option<u32>, Rc<Frame>>,
}

impl SymbolCache {
    pub fn new(layout: Layout) -> Self {
        let (blobs, pcs, methods) = Default::default();
        Self {
            layout,
            blobs,
            pcs,
            taken_until_ns: 0,
            unloading: Unloading::default(),
            methods,
            doubtful: None,
            has_doubted: false,
            cost: 0,
            swept_ns: 0,
            redefinitions: 0,
        }
    }

    /// Drops unused entries, unless the JVM has exited, when nothing could be read again.
    pub fn evict(&mut self, vm: &Vm, now_ns: u64) {
        if self.cost > MAX_COST && vm.is_alive() {
            *self = Self::new(self.layout);
        }
        if now_ns >= self.swept_ns + SWEEP_INTERVAL_NS && vm.is_alive() {
            let since_ns = std::mem::replace(&mut self.swept_ns, now_ns);
            self.blobs.retain(|_, cached| cached.checked_ns.get() >= since_ns);
            self.pcs.retain(|_, cached| cached.checked_ns.get() >= since_ns);
            self.methods.retain(|_, cached| cached.checked_ns >= since_ns);
        }
    }

    /// Counts what a caller has added to an entry.
    pub(super) fn add_cost(&mut self, cost: usize) {
        self.cost += cost;
    }

    pub(super) fn note_redefinition(&mut self) {
        self.redefinitions += 1;
    }

    /// The blob that holds a sample's pc.
    pub fn recent_blob(&mut self, vm: &Vm, pc: u64, now_ns: u64) -> Option<Rc<Blob>> {
        let checked_ns = self.blob_around(pc).map(|cached| cached.checked_ns.get());
        if !checked_ns.is_some_and(|checked_ns| self.trusts(checked_ns, now_ns)) {
            self.current_blob(vm, pc, now_ns)?;
        }
        self.blob_around(pc)
            .filter(|cached| cached.certain_from_ns <= now_ns)
            .map(|cached| cached.blob.clone())
    }

    #[inline]
    fn trusts(&self, checked_ns: u64, now_ns: u64) -> bool {
        checked_ns + TRUSTED_NS > now_ns && self.unloading.allows(checked_ns, now_ns)
    }

    #[inline]
    pub(super) fn recent_pc(&self, pc: u64, is_top: bool, now_ns: u64) -> Option<Rc<PcInfo>> {
        let CachedPc { info, checked_ns } = self.pcs.get(&(pc, is_top))?;
        self.trusts(checked_ns.get(), now_ns).then(|| info.clone())
    }

    pub(super) fn add_pc(&mut self, blob: &Blob, pc: u64, is_top: bool, info: &Rc<PcInfo>) {
        let Some(CachedBlob { checked_ns, .. }) = self.blobs.get(&blob.code.start) else { return };
        self.pcs.insert((pc, is_top), CachedPc { info: info.clone(), checked_ns: checked_ns.clone() });
    }

    /// The blob that holds the pc now. Once the JVM has exited, nothing is replaced, so a cached blob stays valid.
    pub(super) fn current_blob(&mut self, vm: &Vm, pc: u64, now_ns: u64) -> Option<Rc<Blob>> {
        let now_ns = now_ns.max(self.taken_until_ns);
        if let Some(Blob { address, identity, .. }) = self.blob_around(pc).map(|cached| &*cached.blob) {
            let (address, identity) = (*address, *identity);
            if vm.blob_identity(&self.layout, address).map_or_else(|| !vm.is_alive(), |now| now == identity) {
                let cached = self.blob_around(pc)?;
                cached.checked_ns.set(now_ns);
                return Some(cached.blob.clone());
            }
        }
        let blob = Rc::new(vm.blob_at(&self.layout, pc).ok()?);
        let mut replaced_ns = None;
        while let Some((&start, overlapped)) = self.blobs.range(..blob.code.end).next_back()
            && overlapped.blob.code.end > blob.code.start
        {
            if let Some(overlapped) = self.blobs.remove(&start) {
                replaced_ns = replaced_ns.max(Some(overlapped.checked_ns.replace(0)));
            }
        }
        self.cost +=
            1 + blob.compiled.as_ref().map_or(0, |compiled| compiled.pcs.len() / RECORDED_PCS_PER_COST);
        self.blobs.insert(
            blob.code.start,
            CachedBlob {
                blob: blob.clone(),
                checked_ns: Rc::new(now_ns.into()),
                certain_from_ns: certain_from(replaced_ns, now_ns),
                codes: FxHashMap::default(),
            },
        );
        Some(blob)
    }

    fn blob_around(&mut self, pc: u64) -> Option<&mut CachedBlob> {
        let (_, cached) = self.blobs.range_mut(..=pc).next_back()?;
        cached.blob.code.contains(&pc).then_some(cached)
    }

    pub(super) fn entry(&mut self, blob: &Blob) -> Option<&mut CachedBlob> {
        self.blobs.get_mut(&blob.code.start)
    }

    /// The method at an address in a sample. Once the JVM has exited, a cached method stays valid.
    pub(super) fn recent_method(
        &mut self,
        vm: &Vm,
        address: Address,
        kotlin: &mut KotlinLines,
        now_ns: u64,
    ) -> Option<&mut SampledMethod> {
        let checking_ns = now_ns.max(self.taken_until_ns);
        let is_trusted =
            self.methods.get(&address).is_some_and(|cached| self.trusts(cached.checked_ns, now_ns));
        let is_unchanged = |cached: &CachedMethod| match Method::identity(vm, address) {
            Ok(identity) => identity == cached.identity && self.unloading.allows(cached.checked_ns, now_ns),
            Err(_) => !vm.is_alive(),
        };
        if !is_trusted && !self.methods.get(&address).is_some_and(is_unchanged) {
            self.read_method(vm, address, checking_ns)?;
        }
        let cached = self.methods.get_mut(&address)?;
        if !is_trusted {
            cached.checked_ns = checking_ns;
        }
        if now_ns < cached.certain_from_ns {
            self.has_doubted = true;
            return Some(self.doubtful.insert(SampledMethod::doubtful(cached.method.clone())));
        }
        Some(
            cached
                .sampled
                .get_or_insert_with(|| SampledMethod::new(cached.method.clone(), vm, kotlin, now_ns)),
        )
    }

    /// A frame that the JVM has reported, which does not say whether it was compiled.
    pub fn java_frame(
        &mut self,
        vm: &Vm,
        method: Address,
        bytecode_index: Option<u32>,
        kotlin: &mut KotlinLines,
        now_ns: u64,
    ) -> Option<Frame> {
        self.unloading.look(vm, now_ns);
        Some(self.recent_method(vm, method, kotlin, now_ns)?.frame(vm, bytecode_index, FrameKind::Compiled))
    }

    /// The method that is at the address now, and its fingerprint.
    ///
    /// A class that replaces an unloaded one can have the same [`MethodIdentity`], so the names are checked too.
    pub fn current_method(&mut self, vm: &Vm, address: Address, now_ns: u64) -> Option<(&Method, u32)> {
        let (identity, layout) = (Method::identity(vm, address).ok()?, self.layout);
        let read_fingerprint = || walk::fingerprint(vm, &layout, identity.const_method.0);
        let fingerprint = read_fingerprint();
        let verified = Some((fingerprint, self.redefinitions));
        if !self
            .methods
            .get(&address)
            .is_some_and(|cached| cached.verified == verified && cached.identity == identity)
        {
            let cached = self.read_method(vm, address, now_ns)?;
            if cached.identity != identity || read_fingerprint() != fingerprint {
                return None;
            }
            cached.verified = verified;
        }
        let cached = self.methods.get_mut(&address)?;
        cached.checked_ns = now_ns;
        Some((&cached.method, fingerprint))
    }

    fn read_method(&mut self, vm: &Vm, address: Address, now_ns: u64) -> Option<&mut CachedMethod> {
        let old = self.methods.remove(&address);
        let (identity, method) = (Method::identity(vm, address).ok()?, Method::read(vm, address).ok()?);
        // The unwinder's guesses may be addresses of anything.
        if !method.signature.starts_with('(') {
            return None;
        }
        let is_same = |old: &CachedMethod| old.identity == identity && old.method == method;
        let certain_from_ns = match &old {
            Some(old) if is_same(old) => old.certain_from_ns,
            old => certain_from(old.as_ref().map(|old| old.checked_ns), now_ns),
        };
        let certain_from_ns = certain_from_ns.max(self.unloading.certain_from(vm, address, &method, now_ns));
        // Samples go on sharing one function for as long as the method is the same.
        let sampled = old.filter(is_same).and_then(|old| old.sampled);
        self.cost += METHOD_COST;
        let cached =
            CachedMethod { method, identity, checked_ns: now_ns, certain_from_ns, verified: None, sampled };
        Some(self.methods.entry(address).or_insert(cached))
    }
}

/// From when samples are surely of an entry that is read now. `replaced_ns` is when the one in its place was last checked.
fn certain_from(replaced_ns: Option<u64>, now_ns: u64) -> u64 {
    if replaced_ns.is_some_and(|checked_ns| checked_ns + AMBIGUOUS_NS > now_ns) { now_ns } else { 0 }
}

impl SampledMethod {
    fn new(mut method: Method, vm: &Vm, kotlin: &mut KotlinLines, now_ns: u64) -> Self {
        kotlin.map_method(&mut method, vm, now_ns);
        Self { method, function: OnceCell::new(), interpreted: FxHashMap::default() }
    }

    /// Another method may have been at its address. Its frames keep their place in a stack, and show no name.
    fn doubtful(method: Method) -> Self {
        let function = Function::new(FunctionKind::Unknown, &Rc::default(), UNKNOWN_CODE, None);
        Self { method, function: function.into(), interpreted: FxHashMap::default() }
    }

    pub fn is_doubtful(&self) -> bool {
        self.function.get().is_some_and(|function| function.names.kind == FunctionKind::Unknown)
    }

    fn read_function(&self, vm: &Vm) -> Rc<Function> {
        let method = &self.method;
        let names = FunctionName {
            kind: if method.is_hidden { FunctionKind::Hidden } else { FunctionKind::Java },
            owner: method.class.clone(),
            name: method.name.clone(),
            signature: method.signature.clone(),
        };
        let bytecode = method.bytecode(vm).ok().filter(|listing| !listing.bytes.is_empty());
        Rc::new(Function { names, file: method.file.clone(), bytecode, memo: Memo::default() })
    }

    pub fn frame(&self, vm: &Vm, bytecode_index: Option<u32>, kind: FrameKind) -> Frame {
        let (frame, function) =
            (self.method.frame(bytecode_index, kind), self.function.get_or_init(|| self.read_function(vm)));
        if self.is_doubtful() {
            return Frame::of(function.clone());
        }
        Frame { kind: frame.kind, line: frame.line, bytecode_index, ..Frame::of(function.clone()) }
    }

    /// The bytecode index that the interpreter's bytecode pointer stands for.
    pub fn bytecode_index(&self, pointer: u64) -> Option<u32> {
        self.method.index_at(pointer.wrapping_sub(self.method.const_method.0).try_into().ok()?)
    }

    pub fn interpreted_frame(&mut self, vm: &Vm, bytecode_index: Option<u32>) -> Rc<Frame> {
        if let Some(frame) = self.interpreted.get(&bytecode_index) {
            return frame.clone();
        }
        let frame = Rc::new(self.frame(vm, bytecode_index, FrameKind::Interpreted));
        self.interpreted.insert(bytecode_index, frame.clone());
        frame
    }
}
