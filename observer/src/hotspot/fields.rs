//! Finds where a Java class keeps one of its fields.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::Vm;
use super::memory::{Address, Memory};
use super::unsigned5::Unsigned5Reader;

const MAX_FIELD_TABLE_BYTES: usize = 1 << 20;
const ACC_STATIC: u32 = 8;

struct Field {
    access: u32,
    name_index: u32,
    offset: u32,
    /// The VM has added the field, and its name is one of the VM's own symbols.
    is_injected: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Instance,
    /// The offset is in the class's mirror.
    Static,
}

/// The offset in an instance of a field that `class` itself declares.
pub fn instance_offset(vm: &Vm, class: Address, name: &str) -> Result<Option<u64>> {
    let mut fields = named(vm, class, Kind::Instance)?;
    let found = fields.find(|field| field.as_ref().map_or(true, |(known, _)| **known == *name));
    Ok(found.transpose()?.map(|(_, offset)| offset.into()))
}

/// The names and offsets of the fields that `class` itself declares.
pub fn declared(vm: &Vm, class: Address, kind: Kind) -> Result<Vec<(Rc<str>, u32)>> {
    named(vm, class, kind)?.collect()
}

fn named(vm: &Vm, class: Address, kind: Kind) -> Result<impl Iterator<Item = Result<(Rc<str>, u32)>>> {
    let fields = if vm.has("InstanceKlass::_fieldinfo_stream") {
        parse_stream(&array(vm, vm.field(class, "InstanceKlass::_fieldinfo_stream")?, "Array<u1>::_data", 1)?)
            .context("a class's field table is cut short")?
    } else {
        let count: u16 = vm.field(class, "InstanceKlass::_java_fields_count")?;
        parse_rows(
            &array(vm, vm.field(class, "InstanceKlass::_fields")?, "Array<u2>::_data", 2)?,
            count.into(),
        )
    };
    let constants = vm.field::<Address>(class, "InstanceKlass::_constants")?.plus(vm.size("ConstantPool")?);
    let wanted =
        fields.into_iter().filter(move |field| (field.access & ACC_STATIC != 0) == (kind == Kind::Static));
    Ok(wanted.map(move |field| {
        let names =
            if field.is_injected { Address(vm.offset(&["Symbol::_vm_symbols[0]"])?) } else { constants };
        Ok((vm.symbol(vm.memory.read(names.element(field.name_index.into(), 8))?)?, field.offset))
    }))
}

fn array(vm: &Vm, array: Address, data: &str, element_bytes: usize) -> Result<Vec<u8>> {
    let bytes = vm.field::<u32>(array, "Array<int>::_length")? as usize * element_bytes;
    ensure!(bytes <= MAX_FIELD_TABLE_BYTES, "a class's field table claims {bytes} bytes");
    vm.memory.bytes(array.plus(vm.offset(&[data])?), bytes)
}

/// Until JDK 20 a field is six 16-bit numbers. The last two hold its offset, above two tag bits.
fn parse_rows(table: &[u8], count: usize) -> Vec<Field> {
    let rows = table.as_chunks::<12>().0.iter().take(count);
    rows.map(|row| bytemuck::cast::<_, [u16; 6]>(*row).map(u32::from))
        .map(|[access, name_index, _, _, low, high]| Field {
            access,
            name_index,
            offset: (high << 16 | low) >> 2,
            is_injected: false,
        })
        .collect()
}

/// From JDK 21 the table is UNSIGNED5 numbers: two counts, then for each field its name, signature,
/// offset, access flags and own flags, and one more for each of three of those flags.
fn parse_stream(stream: &[u8]) -> Option<Vec<Field>> {
    const FIRST_RELEASE: u32 = 21;
    const OPTIONAL_ITEMS: u32 = 1 | 1 << 2 | 1 << 4;
    const INJECTED: u32 = 1 << 1;
    let mut numbers = Unsigned5Reader::new(stream, FIRST_RELEASE);
    let mut next = || numbers.unsigned();
    let (count, injected) = (next()?, next()?);
    let mut fields = Vec::new();
    for _ in 0..count.checked_add(injected)? {
        let (name_index, _signature, offset, access, flags) = (next()?, next()?, next()?, next()?, next()?);
        for _ in 0..(flags & OPTIONAL_ITEMS).count_ones() {
            next()?;
        }
        fields.push(Field { access, name_index, offset, is_injected: flags & INJECTED != 0 });
    }
    Some(fields)
}
