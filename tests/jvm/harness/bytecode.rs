//! Looks for the agent's hooks in a running JVM's current bytecode, through HotSpot's own tables.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::process::Command;

/// A hooked method starts with `aconst_null`, `iconst_0`, two of `sipush`, and `invokestatic`.
const PROLOGUE: [(usize, u8); 5] = [(0, 1), (1, 3), (2, 17), (5, 17), (8, 184)];

struct Memory(File);

impl Memory {
    fn bytes<const N: usize>(&self, address: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    fn word(&self, address: u64) -> io::Result<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }

    fn int(&self, address: u64) -> io::Result<i32> {
        self.bytes(address).map(i32::from_le_bytes)
    }

    /// The string that the word at `address` points to.
    fn text(&self, address: u64) -> io::Result<String> {
        let bytes = self.bytes::<64>(self.word(address)?)?;
        Ok(String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap()).into())
    }
}

/// Each field's offset or a static one's address, and each type's size, by name.
fn tables(pid: u32, memory: &Memory) -> io::Result<HashMap<String, u64>> {
    let maps = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/maps"))?).into_owned();
    let first = maps.lines().find(|map| map.contains("/libjvm.so")).ok_or(ErrorKind::NotFound)?;
    let range = first.split(' ').next().unwrap();
    let base = u64::from_str_radix(range.split('-').next().unwrap(), 16).unwrap();
    let symbols = Command::new("nm").arg("-D").arg(format!("/proc/{pid}/map_files/{range}")).output()?.stdout;
    let symbols = String::from_utf8_lossy(&symbols);
    let exported = |name: &str| {
        let line = symbols
            .lines()
            .find(|line| line.split([' ', '@']).any(|word| word == format!("gHotSpotVM{name}")));
        memory.word(base + u64::from_str_radix(&line.ok_or(ErrorKind::NotFound)?[..16], 16).unwrap())
    };
    let mut table = HashMap::new();
    let [stride, of_type, of_field, is_static, offset, address] = [
        "ArrayStride",
        "TypeNameOffset",
        "FieldNameOffset",
        "IsStaticOffset",
        "OffsetOffset",
        "AddressOffset",
    ]
    .map(|part| exported(&format!("StructEntry{part}")).unwrap_or(0));
    let mut entry = exported("Structs")?;
    while memory.word(entry + of_type)? != 0 {
        let name = format!("{}::{}", memory.text(entry + of_type)?, memory.text(entry + of_field)?);
        table.insert(
            name,
            memory.word(entry + if memory.int(entry + is_static)? != 0 { address } else { offset })?,
        );
        entry += stride;
    }
    let [stride, of_type, size] = ["ArrayStride", "TypeNameOffset", "SizeOffset"]
        .map(|part| exported(&format!("TypeEntry{part}")).unwrap_or(0));
    let mut entry = exported("Types")?;
    while memory.word(entry + of_type)? != 0 {
        table.insert(memory.text(entry + of_type)?, memory.word(entry + size)?);
        entry += stride;
    }
    Ok(table)
}

/// The name of a class that has hooks, if any does. JDK 8's tables do not list classes, so it never has one.
pub fn hooked_class(pid: u32) -> io::Result<Option<String>> {
    let memory = Memory(File::open(format!("/proc/{pid}/mem"))?);
    let table = tables(pid, &memory)?;
    if !table.contains_key("ClassLoaderData::_klasses") {
        return Ok(None);
    }
    let field = |object: u64, name: &str| memory.word(object + table[name]);
    let is_hooked = |class: u64| -> io::Result<bool> {
        // A class that is not yet linked may be the scratch copy that holds another's old methods.
        let [state] = memory.bytes(class + table["InstanceKlass::_init_state"])?;
        let methods = field(class, "InstanceKlass::_methods")?;
        for index in 0..if state < 2 || methods == 0 { 0 } else { memory.int(methods)? as u64 } {
            let method = field(memory.word(methods + 8 + 8 * index)?, "Method::_constMethod")?;
            let length = u16::from_le_bytes(memory.bytes(method + table["ConstMethod::_code_size"])?);
            let code = memory.bytes::<9>(method + table["ConstMethod"])?;
            if length > 10 && PROLOGUE.iter().all(|(at, opcode)| code[*at] == *opcode) {
                return Ok(true);
            }
        }
        Ok(false)
    };
    let mut loader = field(0, "ClassLoaderDataGraph::_head")?;
    while loader != 0 {
        let mut class = field(loader, "ClassLoaderData::_klasses")?;
        while class != 0 {
            if memory.int(class + table["Klass::_layout_helper"])? > 0 && is_hooked(class)? {
                let symbol = field(class, "Klass::_name")?;
                let length = u16::from_le_bytes(memory.bytes(symbol + table["Symbol::_length"])?);
                let name = memory.bytes::<128>(symbol + table["Symbol::_body"])?;
                return Ok(Some(String::from_utf8_lossy(&name[..name.len().min(length.into())]).into()));
            }
            class = field(class, "Klass::_next_link")?;
        }
        loader = field(loader, "ClassLoaderData::_next")?;
    }
    Ok(None)
}
