//! Lists the elements of arrays and of the JDK's collections, from their fields.
//!
//! Other threads may change a collection meanwhile, so every walk is bounded, and no size is trusted.

use alloc::vec::Vec;
use core::ops::Range;

use super::layouts::{Kind, Layout, Layouts};
use crate::agent::jni::{Handle, Jni, Value};

/// The most slots and nodes that are looked at in one collection.
const MAX_VISITS: usize = 256;
const MAX_WRAPPERS: usize = 8;

/// Where a class keeps its elements. Each text is a field's name.
#[derive(Clone, Copy)]
pub enum Collection {
    /// An array, and how much of it is used, if not all.
    Array(&'static str, Option<&'static str>),
    Deque,
    /// An array with gaps, of elements or else of keys and values in turn.
    Sparse {
        array: &'static str,
        is_map: bool,
    },
    /// Up to two elements, or one key and its value.
    Inline {
        fields: &'static [&'static str],
        is_map: bool,
    },
    /// The first node, and each node's link to the next.
    Chain {
        first: &'static str,
        next: &'static str,
        is_map: bool,
    },
    /// A table of chains, its size, and a node's value.
    Table {
        size: &'static str,
        value: &'static str,
    },
    Tree,
    Wrapper(&'static str),
    /// A set, which is the keys of a map.
    Keys(&'static str),
}

impl Collection {
    pub fn of(class: &[u8]) -> Option<Self> {
        use Collection::*;
        Some(match str::from_utf8(class.strip_prefix(b"java/util/")?).ok()? {
            "ArrayList" => Array("elementData", Some("size")),
            "Vector" => Array("elementData", Some("elementCount")),
            "PriorityQueue" => Array("queue", Some("size")),
            "Arrays$ArrayList" => Array("a", None),
            "concurrent/CopyOnWriteArrayList" => Array("array", None),
            "ImmutableCollections$ListN" => Array("elements", None),
            "ArrayDeque" => Deque,
            "ImmutableCollections$SetN" => Sparse { array: "elements", is_map: false },
            "ImmutableCollections$MapN" => Sparse { array: "table", is_map: true },
            "ImmutableCollections$List12" | "ImmutableCollections$Set12" => {
                Inline { fields: &["e0", "e1"], is_map: false }
            }
            "ImmutableCollections$Map1" => Inline { fields: &["k0", "v0"], is_map: true },
            "Collections$SingletonList" | "Collections$SingletonSet" => {
                Inline { fields: &["element"], is_map: false }
            }
            "Collections$SingletonMap" => Inline { fields: &["k", "v"], is_map: true },
            "Collections$EmptyList" | "Collections$EmptySet" => Inline { fields: &[], is_map: false },
            "Collections$EmptyMap" => Inline { fields: &[], is_map: true },
            "LinkedList" => Chain { first: "first", next: "next", is_map: false },
            "LinkedHashMap" => Chain { first: "head", next: "after", is_map: true },
            "HashMap" => Table { size: "size", value: "value" },
            "Hashtable" => Table { size: "count", value: "value" },
            "concurrent/ConcurrentHashMap" => Table { size: "baseCount", value: "val" },
            "TreeMap" => Tree,
            "Collections$UnmodifiableCollection" | "Collections$SynchronizedCollection" => Wrapper("c"),
            "Collections$UnmodifiableMap" | "Collections$SynchronizedMap" => Wrapper("m"),
            "concurrent/CopyOnWriteArraySet" => Wrapper("al"),
            "Properties" => Wrapper("map"),
            "HashSet" | "concurrent/ConcurrentHashMap$KeySetView" => Keys("map"),
            "TreeSet" | "Collections$SetFromMap" => Keys("m"),
            _ => return None,
        })
    }
}

pub struct Contents {
    pub is_map: bool,
    pub size: usize,
    /// A map has each key and then its value.
    pub items: Vec<Value>,
}

/// Keeps the elements that are asked for, as a walk passes them.
struct Gatherer {
    jni: Jni,
    wanted: Range<usize>,
    passed: usize,
    visits: usize,
    items: Vec<Value>,
}

impl Gatherer {
    fn wants_more(&mut self) -> bool {
        self.visits += 1;
        self.passed < self.wanted.end && self.visits <= MAX_VISITS
    }

    fn pass(&mut self, items: &[Option<Handle>]) {
        if self.wanted.contains(&self.passed) {
            self.items.extend(items.iter().copied().map(Value::Object));
        } else {
            items.iter().flatten().for_each(|item| self.jni.delete_local_ref(*item));
        }
        self.passed += 1;
    }
}

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub jni: Jni,
    pub layouts: &'a Layouts,
}

/// An object whose fields can be read by name.
#[derive(Clone, Copy)]
struct Object<'a> {
    jni: Jni,
    handle: Handle,
    layout: &'a Layout,
}

impl Object<'_> {
    fn get(self, name: &str) -> Option<Value> {
        self.layout.inherited(name).map(|field| self.jni.field_value(self.handle, field.id, field.kind))
    }

    fn reference(self, name: &str) -> Option<Handle> {
        if let Value::Object(object) = self.get(name)? { object } else { None }
    }

    fn number(self, name: &str) -> Option<i64> {
        if let Value::Integer(number) = self.get(name)? { Some(number) } else { None }
    }

    fn size(self, name: &str) -> Option<usize> {
        self.number(name).map(|size| size.max(0) as usize)
    }
}

impl<'a> Objects<'a> {
    fn object(self, handle: Option<Handle>) -> Option<Object<'a>> {
        Some(Object { jni: self.jni, handle: handle?, layout: self.layouts.of(self.jni, handle?)? })
    }

    /// Returns an array of references, and its length.
    fn array(self, owner: Object<'_>, name: &str) -> Option<(Handle, usize)> {
        let array = self
            .object(owner.reference(name))
            .filter(|array| matches!(array.layout.kind, Kind::Array(b'L' | b'[')))?;
        Some((array.handle, self.jni.array_length(array.handle)))
    }

    /// Returns `None` for an object that is no collection, or not laid out as expected.
    pub fn contents(self, layout: &Layout, handle: Handle, wanted: Range<usize>) -> Option<Contents> {
        let (jni, mut is_set) = (self.jni, false);
        let mut object = Object { jni, handle, layout };
        for _ in 0..MAX_WRAPPERS {
            let collection = match object.layout.kind {
                Kind::Array(kind) => {
                    let size = jni.array_length(object.handle);
                    let items = (wanted.start..wanted.end.min(size))
                        .map(|index| jni.element(object.handle, index, kind));
                    return Some(Contents { is_map: false, size, items: items.collect() });
                }
                // Before JDK 9, `Properties` is only a `Hashtable`.
                Kind::Collection(Collection::Wrapper("map")) if object.get("map").is_none() => {
                    Collection::of(b"java/util/Hashtable")?
                }
                Kind::Collection(collection) => collection,
                _ => return None,
            };
            if let Collection::Wrapper(inner) | Collection::Keys(inner) = collection {
                is_set |= matches!(collection, Collection::Keys(_));
                object = self.object(object.reference(inner))?;
                continue;
            }
            let mut gatherer = Gatherer { jni, wanted, passed: 0, visits: 0, items: Vec::new() };
            let (size, is_map) = self.gather(object, collection, &mut gatherer)?;
            let items = gatherer.items.into_iter().step_by(if is_set && is_map { 2 } else { 1 }).collect();
            return Some(Contents { is_map: is_map && !is_set, size: size.max(gatherer.passed), items });
        }
        None
    }

    /// Returns the collection's size, and whether it is a map.
    fn gather(
        self,
        object: Object<'_>,
        collection: Collection,
        gatherer: &mut Gatherer,
    ) -> Option<(usize, bool)> {
        let jni = self.jni;
        let mut slice = |array: Handle, length: usize, first: usize, size: usize| {
            let indexes = gatherer.wanted.start..gatherer.wanted.end.min(size.min(length));
            gatherer.items.extend(
                indexes.map(|index| Value::Object(jni.object_element(array, (first + index) % length))),
            );
            Some((size, false))
        };
        match collection {
            Collection::Array(array, size) => {
                let (array, length) = self.array(object, array)?;
                slice(array, length, 0, size.map_or(Some(length), |size| object.size(size))?)
            }
            Collection::Deque => {
                let ((array, length), head) = (self.array(object, "elements")?, object.size("head")?);
                slice(
                    array,
                    length,
                    head,
                    (object.size("tail")? + length).checked_sub(head)?.checked_rem(length)?,
                )
            }
            Collection::Sparse { array, is_map } => {
                let (array, length) = self.array(object, array)?;
                for index in (0..length).step_by(1 + usize::from(is_map)) {
                    match gatherer.wants_more().then(|| jni.object_element(array, index)) {
                        None => break,
                        Some(None) => {}
                        Some(key) if is_map => {
                            gatherer.pass(&[key, jni.object_element(array, (index + 1) % length)])
                        }
                        Some(element) => gatherer.pass(&[element]),
                    }
                }
                Some((object.size("size")?, is_map))
            }
            Collection::Inline { fields, is_map } => {
                let mut items = Vec::from_iter(fields.iter().map(|field| object.reference(field)));
                items.pop_if(|last| !is_map && fields.len() == 2 && self.is_absent(*last));
                items.chunks(1 + usize::from(is_map)).for_each(|element| gatherer.pass(element));
                Some((gatherer.passed, is_map))
            }
            Collection::Chain { first, next, is_map } => {
                let fields: &[&str] = if is_map { &["key", "value"] } else { &["item"] };
                self.walk_chain(object.reference(first), next, fields, gatherer);
                Some((object.size("size")?, is_map))
            }
            Collection::Table { size, value } => {
                self.walk_table(object, size, value, gatherer).map(|size| (size, true))
            }
            Collection::Tree => {
                self.walk_tree(object.reference("root"), gatherer);
                Some((object.size("size")?, true))
            }
            Collection::Wrapper(_) | Collection::Keys(_) => None,
        }
    }

    /// A list or set of one element has null for its second, or from JDK 15 an object that stands for none.
    fn is_absent(self, second: Option<Handle>) -> bool {
        let Some(second) = self.object(second) else { return true };
        let marker = || {
            let class = self.jni.find_class(c"java/util/ImmutableCollections")?;
            self.jni.static_object(class, [c"EMPTY", c"Ljava/lang/Object;"])
        };
        second.layout.name == b"java/lang/Object"
            && marker().is_some_and(|marker| self.jni.is_same(marker, second.handle))
    }

    fn walk_chain(self, mut handle: Option<Handle>, next: &str, fields: &[&str], gatherer: &mut Gatherer) {
        while let Some(node) = self.object(handle).filter(|_| gatherer.wants_more()) {
            // A `ConcurrentHashMap` has nodes that hold a tree, or only lead to a new table.
            handle = match node.layout.name.ends_with(b"$TreeBin") {
                true => node.reference("first"),
                false
                    if node.layout.name.ends_with(b"$ForwardingNode")
                        || node.layout.name.ends_with(b"$ReservationNode") =>
                {
                    None
                }
                false => {
                    gatherer.pass(&Vec::from_iter(fields.iter().map(|field| node.reference(field))));
                    node.reference(next)
                }
            };
            self.jni.delete_local_ref(node.handle);
        }
    }

    fn walk_table(self, map: Object<'_>, size: &str, value: &str, gatherer: &mut Gatherer) -> Option<usize> {
        // A map has no table until its first element.
        if let Some((table, length)) = self.array(map, "table") {
            for index in 0..length {
                if !gatherer.wants_more() {
                    break;
                }
                self.walk_chain(self.jni.object_element(table, index), "next", &["key", value], gatherer);
            }
        }
        let mut size = map.number(size)?;
        if let Some((cells, length)) = self.array(map, "counterCells") {
            for cell in (0..length).filter_map(|index| self.object(self.jni.object_element(cells, index))) {
                size = size.wrapping_add(cell.number("value")?);
                self.jni.delete_local_ref(cell.handle);
            }
        }
        Some(size.max(0) as usize)
    }

    fn walk_tree(self, mut handle: Option<Handle>, gatherer: &mut Gatherer) {
        let mut above = Vec::new();
        while gatherer.wants_more() {
            if let Some(node) = self.object(handle) {
                handle = node.reference("left");
                above.push(node);
                continue;
            }
            let Some(node) = above.pop() else { return };
            gatherer.pass(&[node.reference("key"), node.reference("value")]);
            handle = node.reference("right");
            self.jni.delete_local_ref(node.handle);
        }
    }
}
