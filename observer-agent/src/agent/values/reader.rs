//! Reads one value, or follows one path, and writes it in the [encoding](crate::value).

use alloc::vec::Vec;

use super::collections::{Contents, Objects};
use super::layouts::{Kind, Layout, Layouts};
use crate::agent::jni::{Handle, Jni, Value};
use crate::capture::{Path, Step};
use crate::rewrite::descriptor;
use crate::value::{self, MAX_CHARS, MAX_DEPTH, MAX_MEMBERS, put_name, put_number, tag};

/// A path that fails is answered with at most this many bytes of its class's field names.
const MAX_NAMES_BYTES: usize = 4 << 10;
/// This is enough for a collection's keys and values, and for the nodes on the way to them.
const COLLECTION_REFS: usize = 512;
const HASHED_AT_ONCE: usize = 256;

pub struct Reader<'a> {
    objects: Objects<'a>,
    out: &'a mut Vec<u8>,
    units: &'a mut Vec<u16>,
    /// The objects around the current value.
    outer: [Option<Handle>; MAX_DEPTH],
    depth: usize,
    values: usize,
}

impl<'a> Reader<'a> {
    pub fn new(jni: Jni, layouts: &'a Layouts, out: &'a mut Vec<u8>, units: &'a mut Vec<u16>) -> Self {
        Self { objects: Objects { jni, layouts }, out, units, outer: [None; MAX_DEPTH], depth: 0, values: 0 }
    }

    /// Counts a read, by which jvmscope knows what the call has cost.
    #[inline]
    pub fn count(&mut self) {
        self.values += 1;
        if let Some(count) = self.out.get_mut(1) {
            *count = count.saturating_add(1);
        }
    }

    #[inline]
    fn put(&mut self, tag: u8, number: u64) {
        self.out.push(tag);
        put_number(self.out, number);
    }

    fn put_class(&mut self, tag: u8, class: &[u8]) {
        self.out.push(tag);
        put_name(self.out, class);
    }

    #[inline]
    pub fn value(&mut self, value: Value) {
        self.count();
        match value {
            Value::Boolean(value) => self.out.push(if value { tag::TRUE } else { tag::FALSE }),
            Value::Char(unit) => self.put(tag::CHAR, unit.into()),
            Value::Integer(number) => value::put_integer(self.out, number),
            Value::Float(number) => self.put(tag::FLOAT, number.to_bits().into()),
            Value::Double(number) => self.put(tag::DOUBLE, number.to_bits()),
            Value::Object(None) => self.out.push(tag::NULL),
            Value::Object(Some(object)) => self.object(object),
        }
    }

    /// This is for a reference that the reader itself has made.
    fn owned(&mut self, value: Value) {
        self.value(value);
        if let Value::Object(Some(object)) = value {
            self.objects.jni.delete_local_ref(object);
        }
    }

    pub fn string(&mut self, string: Handle) {
        let jni = self.objects.jni;
        self.text(jni.string_length(string), |start, units| jni.read_string(string, start, units));
    }

    /// Tells apart long strings that begin alike, as the statements of an ORM do.
    #[cold]
    fn put_hash(&mut self, length: usize, read: &impl Fn(usize, &mut [u16])) {
        const FNV_OFFSET_BASIS: u32 = 0x811c_9dc5;
        const FNV_PRIME: u32 = 0x0100_0193;
        let mut hash = FNV_OFFSET_BASIS;
        for start in
            (length.saturating_sub(value::MAX_HASHED_CHARS).max(MAX_CHARS)..length).step_by(HASHED_AT_ONCE)
        {
            self.count();
            self.units.resize((length - start).min(HASHED_AT_ONCE), 0);
            read(start, self.units);
            hash =
                self.units.iter().fold(hash, |hash, unit| (hash ^ u32::from(*unit)).wrapping_mul(FNV_PRIME));
        }
        self.put(tag::HASHED, hash.into());
    }

    /// `read` fills in the units from a position on.
    #[inline]
    fn text(&mut self, length: usize, read: impl Fn(usize, &mut [u16])) {
        self.count();
        let most = match self.depth {
            _ if self.out.len() > value::FULL_BYTES => 0,
            0 => MAX_CHARS,
            _ => value::MAX_NESTED_CHARS,
        };
        if most == MAX_CHARS && length > most {
            self.put_hash(length, &read);
        }
        self.units.resize(length.min(most), 0);
        read(0, self.units);
        self.put(tag::STRING, length as u64);
        put_number(self.out, self.units.len() as u64);
        if self.units.iter().fold(0, |all, unit| all | unit) < 0x80 {
            return self.out.extend(self.units.iter().map(|unit| *unit as u8));
        }
        self.units.iter().for_each(|unit| put_number(self.out, (*unit).into()));
    }

    #[inline(never)]
    fn object(&mut self, object: Handle) {
        let Objects { jni, layouts } = self.objects;
        let Some(layout) = layouts.of(jni, object).filter(|_| self.out.len() <= value::FULL_BYTES) else {
            return self.out.push(tag::CUT);
        };
        let field = |name| {
            layout
                .inherited(name)
                .map_or(Value::Object(None), |field| jni.field_value(object, field.id, field.kind))
        };
        match layout.kind {
            Kind::String => self.string(object),
            Kind::Box => self.value(field("value")),
            Kind::Enum => {
                self.out.push(tag::ENUM);
                self.owned(field("name"));
            }
            Kind::Class => self.class(layout, object),
            Kind::MessageBytes => {
                let holder = match field("type") {
                    Value::Integer(1) => field("strValue"),
                    Value::Integer(2) => field("byteC"),
                    Value::Integer(3) => field("charC"),
                    _ => Value::Object(None),
                };
                // Only text is followed, so that this cannot go round for ever.
                let is_text = |held| {
                    layouts.of(jni, held).is_some_and(|held| matches!(held.kind, Kind::String | Kind::Chunk))
                };
                match holder {
                    Value::Object(Some(held)) if !is_text(held) => self.container(layout, object),
                    _ => self.owned(holder),
                }
            }
            Kind::Chunk => self.chunk(["buff", "start", "end"].map(field), false),
            Kind::StringBuilder => {
                let is_utf16 = matches!(field("coder"), Value::Integer(1));
                self.chunk([field("value"), Value::Integer(0), field("count")], is_utf16)
            }
            _ if self.outer.iter().take(self.depth).flatten().any(|outer| jni.is_same(*outer, object)) => {
                self.put_class(tag::CYCLE, &layout.name)
            }
            Kind::Plain | Kind::Array(_) | Kind::Collection(_) => self.container(layout, object),
        }
    }

    /// Reads the text between two positions of an array. Bytes are Latin-1, as Tomcat's are by default, unless they are UTF-16.
    fn chunk(&mut self, fields: [Value; 3], is_utf16: bool) {
        let Objects { jni, layouts } = self.objects;
        let [Value::Object(Some(buffer)), Value::Integer(start), Value::Integer(end)] = fields else {
            return self.out.push(tag::NULL);
        };
        if let Some(Kind::Array(kind @ (b'B' | b'C'))) = layouts.of(jni, buffer).map(|layout| layout.kind) {
            let capacity = jni.array_length(buffer) >> u8::from(is_utf16);
            let [start, end] = [start, end].map(|at| (at.max(0) as usize).min(capacity));
            self.text(end.saturating_sub(start), |from, units| {
                if kind == b'C' {
                    return jni.read_chars(buffer, start + from, units);
                }
                let width = 1 + usize::from(is_utf16);
                let mut bytes = alloc::vec![0; width * units.len()];
                jni.read_bytes(buffer, width * (start + from), &mut bytes);
                for (unit, bytes) in units.iter_mut().zip(bytes.chunks(width)) {
                    // Both architectures are little-endian.
                    *unit = bytes.iter().rfold(0, |unit, byte| unit << 8 | u16::from(*byte));
                }
            });
        } else {
            self.out.push(tag::CUT);
        }
        jni.delete_local_ref(buffer);
    }

    /// A `Class` has its name in no field until the program asks for it.
    fn class(&mut self, layout: &Layout, class: Handle) {
        let name = self.objects.layouts.jvmti().and_then(|jvmti| jvmti.type_name(class)).unwrap_or_default();
        let name = descriptor::primitive_name(&name)
            .filter(|_| self.objects.jni.superclass(class).is_none())
            .map_or(name, Into::into);
        self.put_class(tag::OBJECT, &layout.name);
        self.out.extend([1, 1]);
        put_name(self.out, b"name");
        self.put_class(tag::NAME, &name);
    }

    fn container(&mut self, layout: &Layout, object: Handle) {
        let (jni, depth) = (self.objects.jni, self.depth);
        let most = if depth < MAX_DEPTH && self.values < value::MAX_VALUES { MAX_MEMBERS } else { 0 };
        if let Some(outer) = self.outer.get_mut(depth) {
            *outer = Some(object);
        }
        self.depth += 1;
        let as_elements = || {
            let Contents { is_map, size, items } = self.objects.contents(layout, object, 0..most)?;
            self.put_class(if is_map { tag::MAP } else { tag::LIST }, &layout.name);
            put_number(self.out, size as u64);
            put_number(self.out, (items.len() >> u8::from(is_map)) as u64);
            items.into_iter().for_each(|item| self.value(item));
            Some(())
        };
        if matches!(layout.kind, Kind::Plain)
            || jni.with_local_frame_of(COLLECTION_REFS, as_elements).flatten().is_none()
        {
            self.put_class(tag::OBJECT, &layout.name);
            put_number(self.out, layout.fields.len() as u64);
            put_number(self.out, layout.fields.len().min(most) as u64);
            for field in layout.fields.iter().take(most) {
                put_name(self.out, &field.name);
                self.owned(jni.field_value(object, field.id, field.kind));
            }
        }
        self.depth = depth;
    }

    pub fn follow(&mut self, root: Value, path: &Path) {
        let mut value = root;
        for step in &path.steps {
            self.count();
            match self.step(value, step) {
                Some(next) => value = next,
                None => return,
            }
        }
        match value {
            Value::Object(Some(object)) if path.is_identity => match self.objects.layouts.identity(object) {
                Some(identity) => self.value(Value::Integer(identity as i64)),
                None => self.out.push(tag::CUT),
            },
            _ => self.value(value),
        }
    }

    /// Returns `None` after writing why the step leads nowhere.
    fn step(&mut self, value: Value, step: &Step) -> Option<Value> {
        let Objects { jni, layouts } = self.objects;
        let object = match value {
            Value::Object(Some(object)) => object,
            Value::Object(None) => return Some(value),
            _ => return self.fail(None, step, None),
        };
        let Some(layout) = layouts.of(jni, object) else {
            self.out.push(tag::CUT);
            return None;
        };
        match step {
            Step::Field(name) if name == b"length" && matches!(layout.kind, Kind::Array(_)) => {
                Some(Value::Integer(jni.array_length(object) as i64))
            }
            Step::Field(name) => match layout.fields.iter().find(|field| field.name == *name) {
                Some(field) => Some(jni.field_value(object, field.id, field.kind)),
                None => self.fail(Some(layout), step, None),
            },
            Step::Index(index) => {
                jni.ensure_local_capacity(COLLECTION_REFS);
                let index = *index as usize;
                let contents = self
                    .objects
                    .contents(layout, object, index..index + 1)
                    .filter(|contents| !contents.is_map);
                let element = contents.as_ref().and_then(|contents| contents.items.first().copied());
                element.or_else(|| self.fail(Some(layout), step, contents.map(|contents| contents.size)))
            }
        }
    }

    /// A primitive has no layout.
    fn fail(&mut self, layout: Option<&Layout>, step: &Step, size: Option<usize>) -> Option<Value> {
        let class = layout.map_or(&[][..], |layout| &layout.name);
        match step {
            Step::Index(index) => {
                self.put_class(tag::NO_INDEX, class);
                put_number(self.out, (*index).into());
                put_number(self.out, size.map_or(0, |size| size as u64 + 1));
            }
            Step::Field(name) => {
                *self.out.first_mut()? = 1;
                let mut room = if self.out.len() > value::FULL_BYTES { 0 } else { MAX_NAMES_BYTES };
                let fields = layout.iter().flat_map(|layout| &layout.fields).take_while(|field| {
                    room = room.saturating_sub(field.name.len() + 1);
                    room > 0
                });
                let fields = Vec::from_iter(fields);
                self.put_class(tag::NO_FIELD, class);
                put_name(self.out, name);
                put_number(self.out, fields.len() as u64);
                fields.iter().for_each(|field| put_name(self.out, &field.name));
            }
        }
        None
    }
}
