//! Writes the small classes that hooks call.

use alloc::vec::Vec;

use super::Result;
use super::bytes::Write;
use super::class_file::{MAGIC, access};
use super::constant_pool::{ConstantPool, FIELD_REF, METHOD_REF, PoolAdditions};
use super::hooks::THROWABLE;
use super::opcode::{GETSTATIC, PUTSTATIC};
use super::stack_map::{self, LocalsChange, StackMapFrame, VerificationType};

/// These limits are enough for every method of those classes.
const MAX_STACK: u16 = 8;
const MAX_LOCALS: u16 = 6;

/// A name and a descriptor.
pub type Member<'a> = [&'a [u8]; 2];

#[derive(Default)]
pub struct Code<'a> {
    pub bytes: &'a [u8],
    /// The offset of the one stack map frame, which is at the handler if there is one. Its locals are the parameters.
    pub target: Option<u8>,
    pub more_locals: u16,
    /// The offset of a handler, and the constants of the classes that it catches from all code before it.
    pub handler: Option<(u16, &'a [u16])>,
    /// The descriptors of annotations that have no elements.
    pub annotations: &'a [&'a [u8]],
}

/// A count, and that many fields or methods.
#[derive(Default)]
struct Members(u16, Vec<u8>);

pub struct Assembler<'a> {
    pub pool: PoolAdditions<'a>,
    fields: Members,
    methods: Members,
}

impl<'a> Assembler<'a> {
    pub fn new(empty: &'a ConstantPool<'a>) -> Self {
        Self { pool: PoolAdditions::to(empty), fields: Members::default(), methods: Members::default() }
    }

    /// Returns an instruction that accesses a static field or calls a method.
    pub fn instruction(
        &mut self,
        opcode: u8,
        class: &[u8],
        [name, descriptor]: Member<'_>,
    ) -> Result<[u8; 3]> {
        let tag = if matches!(opcode, GETSTATIC | PUTSTATIC) { FIELD_REF } else { METHOD_REF };
        let [high, low] = self.pool.member(tag, class, name, descriptor)?.to_be_bytes();
        Ok([opcode, high, low])
    }

    /// Adds a static field or method.
    pub fn add(&mut self, flags: u16, member @ [_, descriptor]: Member<'_>, code: &Code<'_>) -> Result<()> {
        let Members(count, out) =
            if descriptor.starts_with(b"(") { &mut self.methods } else { &mut self.fields };
        *count += 1;
        out.extend(static_member(&mut self.pool, flags, member, code)?);
        Ok(())
    }

    pub fn finish(mut self, name: &[u8], flags: u16, major_version: u16) -> Result<Vec<u8>> {
        let (this, parent) = (self.pool.class(name)?, self.pool.class(b"java/lang/Object")?);
        let mut class = Vec::from(MAGIC);
        class.u16(0); // minor_version
        class.u16(major_version);
        self.pool.write(&mut class)?;
        let interfaces_count = 0;
        for word in
            [flags | access::FINAL | access::SUPER | access::SYNTHETIC, this, parent, interfaces_count]
        {
            class.u16(word);
        }
        for Members(count, bytes) in [self.fields, self.methods] {
            class.u16(count);
            class.extend(bytes);
        }
        class.u16(0); // attributes_count
        Ok(class)
    }
}

/// Returns a `field_info` or a `method_info`.
pub fn static_member(
    pool: &mut PoolAdditions<'_>,
    flags: u16,
    [name, descriptor]: Member<'_>,
    code: &Code<'_>,
) -> Result<Vec<u8>> {
    let mut attributes = Vec::new();
    if !code.annotations.is_empty() {
        let mut annotations = Vec::new();
        annotations.checked_u16(code.annotations.len())?;
        for annotation in code.annotations {
            annotations.u16(pool.text(annotation)?);
            annotations.u16(0); // num_element_value_pairs
        }
        attributes.push((pool.text(b"RuntimeVisibleAnnotations")?, annotations));
    }
    if !code.bytes.is_empty() {
        attributes.push((pool.text(b"Code")?, code.attribute(pool)?));
    }
    let mut out = Vec::new();
    out.u16(flags | access::STATIC);
    out.u16(pool.text(name)?);
    out.u16(pool.text(descriptor)?);
    out.checked_u16(attributes.len())?;
    for (name, attribute) in attributes {
        out.u16(name);
        out.length_prefixed(&attribute);
    }
    Ok(out)
}

impl Code<'_> {
    fn attribute(&self, pool: &mut PoolAdditions<'_>) -> Result<Vec<u8>> {
        let (mut attribute, (handler, caught)) = (Vec::new(), self.handler.unwrap_or_default());
        attribute.u16(MAX_STACK);
        attribute.u16(MAX_LOCALS + self.more_locals);
        attribute.length_prefixed(self.bytes);
        attribute.checked_u16(caught.len())?;
        for word in caught.iter().flat_map(|class| [0, handler, handler, *class]) {
            attribute.u16(word);
        }
        attribute.u16(self.target.is_some().into()); // attributes_count
        if let Some(at) = self.target.map(usize::from) {
            let stack = match self.handler {
                Some(_) => [VerificationType::Object(pool.class(THROWABLE)?)].into(),
                None => Vec::new(),
            };
            let frame = StackMapFrame { at, change: LocalsChange::Chop(0), locals: Vec::new(), stack };
            attribute.u16(pool.text(b"StackMapTable")?);
            attribute.length_prefixed(&stack_map::write(&[frame])?);
        }
        Ok(attribute)
    }
}
