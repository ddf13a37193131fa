//! A `Method`'s names and line numbers.

use std::rc::Rc;

use anyhow::{Context, Result};
use observer_ebpf::record::MAX_TEXT_BYTES;
use observer_events::event::stack::{FrameKind, JavaFrame};

use super::Vm;
use super::memory::{Address, Memory};
use super::unsigned5::Unsigned5Reader;

const ACC_NATIVE: u64 = 0x100;
const HAS_LINE_NUMBERS: u64 = 1;
const MAX_HEADER_BYTES: u64 = 256;
const MAX_LINE_TABLE_BYTES: u64 = 1 << 19;
const FLAGS: [&str; 2] = ["ConstMethod::_flags._flags", "ConstMethod::_flags"];
const SOURCE_FILE: [&str; 2] =
    ["ConstantPool::_source_file_name_index", "InstanceKlass::_source_file_name_index"];

#[derive(Clone, PartialEq, Eq)]
pub struct Method {
    pub class: Rc<str>,
    pub name: Rc<str>,
    pub signature: Rc<str>,
    pub file: Option<Rc<str>>,
    pub is_native: bool,
    /// `Throwable` leaves out a hidden method.
    pub is_hidden: bool,
    pub const_method: Address,
    /// The offsets of its bytecodes from its `ConstMethod`.
    pub(super) code: std::ops::Range<u64>,
    /// Each line's first bytecode index, and its number.
    pub(super) lines: Vec<(u32, u32)>,
}

/// These values change if a method's address comes to mean another method.
#[derive(PartialEq, Eq)]
pub struct MethodIdentity {
    pub const_method: Address,
    header: Vec<u8>,
}

impl Method {
    pub fn read(vm: &Vm, method: Address) -> Result<Self> {
        let const_method: Address = vm.field(method, "Method::_constMethod")?;
        let pool: Address = vm.field(const_method, "ConstMethod::_constants")?;
        let class: Address = vm.field(pool, "ConstantPool::_pool_holder")?;
        let constant =
            |index: u64| vm.symbol(vm.memory.read(pool.plus(vm.size("ConstantPool")?).element(index, 8))?);
        let file = vm.integer(if vm.has(SOURCE_FILE[0]) { pool } else { class }, &SOURCE_FILE)?;
        let flags = vm.integer(const_method, &FLAGS)?;
        let header = vm.size("ConstMethod")?;
        let code = header..header.saturating_add(vm.integer(const_method, &["ConstMethod::_code_size"])?);
        let lines = if flags & HAS_LINE_NUMBERS == 0 {
            Vec::new()
        } else {
            let after_code = vm
                .integer(const_method, &["ConstMethod::_constMethod_size"])?
                .saturating_mul(8)
                .saturating_sub(code.end);
            let table = vm
                .memory
                .bytes(const_method.plus(code.end), after_code.min(MAX_LINE_TABLE_BYTES) as usize)?;
            parse_lines(Unsigned5Reader::new(&table, vm.release()?)).context("a line table is cut short")?
        };
        Ok(Self {
            class: vm.symbol(vm.field(class, "Klass::_name")?)?,
            name: constant(vm.integer(const_method, &["ConstMethod::_name_index"])?)?,
            signature: constant(vm.integer(const_method, &["ConstMethod::_signature_index"])?)?,
            file: (file != 0).then(|| constant(file)).transpose()?,
            is_native: u64::from(vm.field::<u16>(method, "Method::_access_flags")?) & ACC_NATIVE != 0,
            is_hidden: is_hidden(vm, method, flags)?,
            const_method,
            code,
            lines,
        })
    }

    pub fn identity(vm: &Vm, method: Address) -> Result<MethodIdentity> {
        let const_method: Address = vm.field(method, "Method::_constMethod")?;
        let header = vm.memory.bytes(const_method, vm.size("ConstMethod")?.min(MAX_HEADER_BYTES) as usize)?;
        Ok(MethodIdentity { const_method, header })
    }

    /// The `ClassLoaderData` of its class. All classes that have one are unloaded together.
    pub fn loader(&self, vm: &Vm) -> Result<Address> {
        let pool = vm.field(self.const_method, "ConstMethod::_constants")?;
        let class: Address = vm.field(pool, "ConstantPool::_pool_holder")?;
        vm.memory
            .read(class.plus(vm.offset(&["Klass::_class_loader_data", "InstanceKlass::_class_loader_data"])?))
    }

    /// Whether this method is the base of a virtual thread's stack. The frames beyond it are the carrier's.
    pub fn is_continuation_base(&self) -> bool {
        (&*self.class, &*self.name) == ("jdk/internal/vm/Continuation", "enterSpecial")
    }

    /// Code whose line has no counterpart counts as part of the line before it.
    pub fn map_lines(&mut self, map: impl Fn(u32) -> Option<u32>) {
        self.lines.retain_mut(|(_, line)| map(*line).map(|mapped| *line = mapped).is_some());
    }

    /// The source file, under its package's folders.
    pub fn source_path(&self) -> Option<Rc<str>> {
        self.file.as_ref().map(|file| observer_events::event::sample::java_source_path(&self.class, file))
    }

    /// The bytecode index at this distance from the `ConstMethod`, if that is within the code.
    pub fn index_at(&self, distance: u32) -> Option<u32> {
        self.code.contains(&distance.into()).then(|| distance - self.code.start as u32)
    }

    pub fn frame(&self, bytecode_index: Option<u32>, kind: FrameKind) -> JavaFrame {
        let line = bytecode_index.and_then(|index| {
            let exact = self.lines.iter().find(|(start, _)| *start == index);
            exact.or_else(|| {
                self.lines.iter().filter(|(start, _)| *start < index).max_by_key(|(start, _)| *start)
            })
        });
        JavaFrame {
            class: self.class.clone(),
            method: self.name.clone(),
            signature: self.signature.clone(),
            file: self.file.clone(),
            line: line.map(|(_, line)| *line),
            kind: if self.is_native { FrameKind::Native } else { kind },
        }
    }
}

/// The flag for hidden methods has moved twice, and only JDK 9 to 20 export its value.
fn is_hidden(vm: &Vm, method: Address, const_flags: u64) -> Result<bool> {
    Ok(if vm.has(FLAGS[0]) {
        const_flags & 1 << 12 != 0
    } else if vm.has("Method::_flags") {
        vm.integer(method, &["Method::_flags"])? & 1 << 3 != 0
    } else {
        // A bit field follows the intrinsic's id.
        vm.field::<[u8; 2]>(method, "Method::_intrinsic_id")?[1] & 1 << 3 != 0
    })
}

/// Each byte holds a step in the bytecode index in five bits, and a step in the line in three. Larger steps follow an escape.
fn parse_lines(mut table: Unsigned5Reader<'_>) -> Option<Vec<(u32, u32)>> {
    const END: u8 = 0;
    const ESCAPE: u8 = 255;
    let (mut lines, mut index, mut line) = (Vec::new(), 0u32, 0u32);
    loop {
        let steps = match table.byte()? {
            END => return Some(lines),
            ESCAPE => (table.signed()?, table.signed()?),
            packed => (i32::from(packed >> 3), i32::from(packed & 7)),
        };
        (index, line) = (index.wrapping_add_signed(steps.0), line.wrapping_add_signed(steps.1));
        lines.push((index, line));
    }
}

impl Vm {
    /// Fails, naming the field, if this JDK lacks a field that [`Method::read`] needs beyond the walk's own.
    pub fn check_method_tables(&self) -> Result<()> {
        let needed: [&[&str]; 6] = [
            &SOURCE_FILE,
            &FLAGS,
            &[FLAGS[0], "Method::_flags", "Method::_intrinsic_id"],
            &["ConstMethod::_code_size"],
            &["ConstMethod::_constMethod_size"],
            &["Method::_access_flags"],
        ];
        needed.iter().try_for_each(|names| self.offset(names).map(drop))?;
        self.size("ConstMethod").map(drop)
    }

    pub(super) fn symbol(&self, symbol: Address) -> Result<Rc<str>> {
        self.symbol_in(&*self.memory, symbol)
    }

    pub(super) fn symbol_in(&self, memory: &(impl Memory + ?Sized), symbol: Address) -> Result<Rc<str>> {
        let length = usize::from(memory.read::<u16>(symbol.plus(self.offset(&["Symbol::_length"])?))?);
        let bytes =
            memory.bytes(symbol.plus(self.offset(&["Symbol::_body"])?), length.min(MAX_TEXT_BYTES))?;
        Ok(observer_events::event::decode_name(&bytes, Some(length)))
    }
}
