//! Java objects whose fields are found by name. Asking for a field that the class lacks fails, which checks the type.
//!
//! An object is a copy from one moment. It counts only if the heap's [`Epoch`] is the same before and after.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use rustc_hash::FxHashMap;

use super::heap::{FrameWord, Heap, well_known_class};
use super::memory::{Address, Memory};
use super::stable_read::StableReader;
use super::{Flags, Vm, fields};

/// One read of this size takes in most objects whole.
const USUAL_OBJECT_BYTES: u64 = 256;
const HEADER_BYTES: u64 = 16;
const PAGE_BYTES: u64 = 4096;
const MAX_OBJECT_BYTES: u64 = 1 << 20;
const MAX_SUPERCLASSES: usize = 256;
const MAX_BOOT_CLASSES: usize = 1 << 18;
const MAX_CACHED_CLASSES: usize = 1 << 14;
const OWNABLE: &str = "java/util/concurrent/locks/AbstractOwnableSynchronizer";
/// The two lowest bits of a mark word.
const LOCK_BITS: u64 = 0b11;
const UNLOCKED: u64 = 0b01;
const INFLATED: u64 = 0b10;
/// A collection changes no bit of a mark word above the object's age.
const UP_TO_AGE: u64 = 0x7f;
/// With biased locking, the mark word of an object that has an owner can end in the bits for unlocked.
const BIASED: u64 = 0b100;

/// No collector has moved objects in a pause between two equal epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    collections: u32,
    colour: u64,
}

pub struct Class {
    address: Address,
    name_symbol: Address,
    pub name: Rc<str>,
    /// This is 0 for an array.
    pub instance_bytes: u64,
    /// It extends `AbstractOwnableSynchronizer`, so its instances can have an owner.
    pub is_ownable: bool,
    /// The offsets of the instance fields that the JDK declares, with the inherited ones.
    fields: OnceCell<FxHashMap<Rc<str>, u32>>,
}

#[derive(Clone)]
pub struct Object {
    pub address: Address,
    pub class: Rc<Class>,
    bytes: Vec<u8>,
}

impl Object {
    fn at<T: Pod>(&self, offset: usize) -> Option<T> {
        self.bytes.get(offset..)?.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn mark(&self) -> u64 {
        self.at(0).unwrap_or(0)
    }

    /// With an inflated monitor, the mark word has the monitor's address, or the hash by which a table finds it.
    pub fn monitor_key(&self) -> Option<u64> {
        (self.mark() & LOCK_BITS == INFLATED).then(|| self.mark() & !UP_TO_AGE)
    }
}

/// What stays the same between reads of one JVM's objects.
pub struct ObjectModel {
    heap: Heap,
    pauses: StableReader,
    object_class: Address,
    has_biased_locks: bool,
    classes: RefCell<FxHashMap<Address, Rc<Class>>>,
}

impl ObjectModel {
    pub fn read(vm: &Vm, flags: &Flags) -> Result<Self> {
        Ok(Self {
            heap: Heap::read(vm, flags)?,
            pauses: StableReader::of(vm)?,
            object_class: well_known_class(vm, "Object")?,
            has_biased_locks: flags.is_on(vm, "UseBiasedLocking"),
            classes: RefCell::default(),
        })
    }

    pub fn objects<'a>(&'a self, vm: &'a Vm) -> Objects<'a> {
        Objects { vm, model: self }
    }
}

/// A class of the boot loader that may not have been loaded yet.
pub struct BootClass {
    name: &'static str,
    found: Cell<Option<Address>>,
    /// The loader lists its newest class first, so a later search stops at this one.
    searched_from: Cell<Address>,
}

impl BootClass {
    pub fn named(name: &'static str) -> Self {
        Self { name, found: Cell::new(None), searched_from: Cell::new(Address(0)) }
    }

    /// Follows a list of classes from its newest. Only a boot class is never unloaded, and so can end a later search.
    fn search(
        &self,
        vm: &Vm,
        mut class: Address,
        link: &str,
        is_boot: impl Fn(Address) -> Result<bool>,
    ) -> Result<()> {
        let mut newest = None;
        for _ in 0..MAX_BOOT_CLASSES {
            if class.is_null() || class == self.searched_from.get() {
                break;
            }
            if is_boot(class)? {
                newest.get_or_insert(class);
                let name = vm.field(class, "Klass::_name")?;
                if usize::from(vm.field::<u16>(name, "Symbol::_length")?) == self.name.len()
                    && *vm.symbol(name)? == *self.name
                {
                    self.found.set(Some(class));
                    break;
                }
            }
            class = vm.field(class, link)?;
        }
        self.searched_from.update(|last| newest.unwrap_or(last));
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub vm: &'a Vm,
    model: &'a ObjectModel,
}

impl Objects<'_> {
    /// `None` during a garbage collection's pause.
    pub fn epoch(self) -> Result<Option<Epoch>> {
        let colour = self.model.heap.good_colour(self.vm)?;
        Ok(self.model.pauses.collections(&*self.vm.memory)?.map(|collections| Epoch { collections, colour }))
    }

    /// Whether objects also move between pauses, so that an address stays right for only a short while.
    pub fn move_concurrently(self) -> bool {
        self.model.heap.has_forwarding_marks || self.model.heap.has_stale_references()
    }

    pub fn class(self, address: Address) -> Result<Rc<Class>> {
        let vm = self.vm;
        let name_symbol = || vm.field::<Address>(address, "Klass::_name");
        // Only the boot loader may define a class in `java`, and its classes are never unloaded.
        if let Some(known) = self.model.classes.borrow().get(&address)
            && (known.name.starts_with("java/") || known.name_symbol == name_symbol()?)
        {
            return Ok(known.clone());
        }
        let [root, below_root]: [Address; 2] = vm.field(address, "Klass::_primary_supers[0]")?;
        ensure!(root == self.model.object_class, "there is no class at {:#x}", address.0);
        let name_symbol = name_symbol()?;
        let class = Rc::new(Class {
            address,
            name_symbol,
            name: vm.symbol(name_symbol)?,
            instance_bytes: u64::try_from(vm.field::<i32>(address, "Klass::_layout_helper")? & !7)
                .unwrap_or(0),
            is_ownable: !below_root.is_null()
                && *vm.symbol(vm.field(below_root, "Klass::_name")?)? == *OWNABLE,
            fields: OnceCell::new(),
        });
        let mut classes = self.model.classes.borrow_mut();
        if classes.len() == MAX_CACHED_CLASSES {
            classes.clear();
        }
        classes.insert(address, class.clone());
        Ok(class)
    }

    /// `None` if the class has not been loaded. JDK 8 does not export the list of a loader's classes.
    pub fn boot_class(self, wanted: &BootClass) -> Result<Option<Rc<Class>>> {
        let vm = self.vm;
        if wanted.found.get().is_none() {
            let loader = vm.field(self.model.object_class, "Klass::_class_loader_data")?;
            let newest = vm.field(loader, "ClassLoaderData::_klasses")?;
            wanted.search(vm, newest, "Klass::_next_link", |_| Ok(true))?;
        }
        wanted.found.get().map(|address| self.class(address)).transpose()
    }

    /// The address of the class. On JDK 8 it is found only if it extends `Object` itself.
    pub(super) fn boot_class_of_any_jdk(self, wanted: &BootClass) -> Result<Option<Address>> {
        let (vm, root) = (self.vm, self.model.object_class);
        if vm.has("ClassLoaderData::_klasses") {
            return Ok(self.boot_class(wanted)?.map(|class| class.address));
        }
        if wanted.found.get().is_none() {
            let names = ["Klass::_class_loader_data", "InstanceKlass::_class_loader_data"];
            let loader_of = |class: Address| vm.memory.read::<Address>(class.plus(vm.offset(&names)?));
            let (boot, newest) = (loader_of(root)?, vm.field(root, "Klass::_subklass")?);
            wanted.search(vm, newest, "Klass::_next_sibling", |class| Ok(loader_of(class)? == boot))?;
        }
        Ok(wanted.found.get())
    }

    /// `None` for a null address.
    pub fn at(self, address: Address) -> Result<Option<Object>> {
        if address.is_null() {
            return Ok(None);
        }
        let (mut address, mut bytes) = (address, self.first_bytes(address)?);
        if let Some(moved) = self.model.heap.forwardee(&bytes) {
            (address, bytes) = (moved, self.first_bytes(moved)?);
        }
        let class = self.class(self.model.heap.class_in(&bytes).context("an object has no header")?)?;
        if (bytes.len() as u64 + 1..=MAX_OBJECT_BYTES).contains(&class.instance_bytes) {
            bytes = self.vm.memory.bytes(address, class.instance_bytes as usize)?;
        }
        Ok(Some(Object { address, class, bytes }))
    }

    fn first_bytes(self, address: Address) -> Result<Vec<u8>> {
        let length = (PAGE_BYTES - address.0 % PAGE_BYTES).clamp(HEADER_BYTES, USUAL_OBJECT_BYTES);
        self.vm.memory.bytes(address, length as usize)
    }

    fn offset(self, class: &Class, field: &str) -> Result<Option<usize>> {
        if class.fields.get().is_none() {
            let (mut offsets, mut declarer) = (FxHashMap::default(), class.address);
            for _ in 0..MAX_SUPERCLASSES {
                if declarer.is_null() || class.instance_bytes == 0 {
                    break;
                }
                // Only the JDK's fields are wanted, and an application's subclass may hide one.
                let name = self.class(declarer)?.name.clone();
                if name.starts_with("java/") || name.starts_with("jdk/") {
                    for (field, offset) in fields::declared(self.vm, declarer, fields::Kind::Instance)? {
                        offsets.entry(field).or_insert(offset);
                    }
                }
                declarer = self.vm.field(declarer, "Klass::_super")?;
            }
            class.fields.get_or_init(|| offsets);
        }
        Ok(class.fields.get().and_then(|fields| fields.get(field)).map(|offset| *offset as usize))
    }

    pub fn has_field(self, object: &Object, field: &str) -> Result<bool> {
        Ok(self.offset(&object.class, field)?.is_some())
    }

    pub fn value<T: Pod>(self, object: &Object, field: &str) -> Result<T> {
        let value = self.offset(&object.class, field)?.and_then(|offset| object.at(offset));
        value.with_context(|| format!("{} has no field `{field}`", object.class.name))
    }

    /// The address that a field refers to.
    pub fn address(self, object: &Object, field: &str) -> Result<Address> {
        let reference = match self.model.heap.reference_bytes() {
            4 => self.value::<u32>(object, field)?.into(),
            _ => self.value(object, field)?,
        };
        self.model.heap.decode(self.vm, reference)
    }

    pub fn field(self, object: &Object, field: &str) -> Result<Option<Object>> {
        self.at(self.address(object, field)?)
    }

    /// The object at the end of a path of fields. `None` if there is a null on the way.
    pub fn path(self, object: &Object, fields: &[&str]) -> Result<Option<Object>> {
        fields.iter().try_fold(Some(object.clone()), |object, field| {
            object.map_or(Ok(None), |object| self.field(&object, field))
        })
    }

    pub fn string(self, address: Address) -> Result<String> {
        self.model.heap.string(self.vm, address)
    }

    pub fn length(self, array: &Object) -> Result<u32> {
        ensure!(array.class.name.starts_with("[L"), "{} is no array of objects", array.class.name);
        self.vm.memory.read(array.address.plus(self.model.heap.array_length))
    }

    /// The addresses in some elements of an array of objects.
    pub fn elements(self, array: &Object, range: std::ops::Range<u32>) -> Result<Vec<Address>> {
        let heap = &self.model.heap;
        let width = heap.reference_bytes();
        let first = array.address.plus(heap.array_elements.next_multiple_of(width));
        let bytes =
            self.vm.memory.bytes(first.element(range.start.into(), width), range.len() * width as usize)?;
        let element = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        bytes.chunks(width as usize).map(|bytes| heap.decode(self.vm, element(bytes))).collect()
    }

    /// A class has had a handle for its mirror since JDK 10, earlier than the VM's other structures.
    pub(super) fn mirror(self, class: Address) -> Result<Object> {
        let slot = class.plus(self.vm.offset(&["Klass::_java_mirror"])?);
        let root = if self.vm.release()? >= 10 { self.vm.memory.read(slot)? } else { slot };
        self.at(self.model.heap.root(self.vm, root)?)?.context("a class has no mirror")
    }

    /// The address of each static field of a class.
    pub fn statics(self, class: &Class) -> Result<FxHashMap<Rc<str>, Address>> {
        let mirror = self.mirror(class.address)?;
        let fields = fields::declared(self.vm, class.address, fields::Kind::Static)?;
        Ok(fields.into_iter().map(|(name, offset)| (name, mirror.address.plus(offset.into()))).collect())
    }

    pub fn static_field(self, class: &Class, field: &str) -> Result<Option<Object>> {
        let slot = self.statics(class)?.remove(field);
        slot.map_or(Ok(None), |slot| self.referent(slot))
    }

    /// The object that the field at this address refers to.
    pub(super) fn referent(self, slot: Address) -> Result<Option<Object>> {
        self.at(self.model.heap.reference(self.vm, slot, 0)?)
    }

    /// The object that a field of one of the VM's own structures refers to.
    pub fn held_by(self, owner: Address, field: &str) -> Result<Option<Object>> {
        self.at(self.model.heap.held_by(self.vm, owner, field)?)
    }

    /// The name of the class that an instance of `java.lang.Class` stands for.
    pub fn mirrored_name(self, mirror: &Object) -> Option<Rc<str>> {
        (&*mirror.class.name == "java/lang/Class").then_some(())?;
        let offset: u32 = self.vm.static_value(&["java_lang_Class::_klass_offset"]).ok()?;
        self.vm.symbol(self.vm.field(mirror.at(offset as usize)?, "Klass::_name").ok()?).ok()
    }

    /// The locked object that a word of a frame, of compiled code or of a lock stack refers to.
    ///
    /// Collectors update such words late and in several formats, so the right reading is the one that finds a locked object.
    pub fn locked(self, word: u64, form: FrameWord) -> Option<Object> {
        let is_locked = |object: &Object| {
            object.mark() & LOCK_BITS != UNLOCKED
                || self.model.has_biased_locks && object.mark() & BIASED != 0
        };
        let readings = self.model.heap.readings_of_frame_word(self.vm, word, form);
        readings.into_iter().filter_map(|address| self.at(address).ok()?).find(is_locked)
    }
}
