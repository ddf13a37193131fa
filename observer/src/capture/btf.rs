//! Looks up a few structures in the kernel's BTF.
//!
//! aya's reader keeps members private, and builds every one of the kernel's types to find any.

use anyhow::{Context, Result, bail, ensure};

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const HEADER_WORDS: usize = 6;
// The kinds of type, from the kernel's `btf.h`.
const INT: u32 = 1;
const PTR: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FWD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;
/// How far anonymous members and qualifiers are followed.
const MAX_NESTING: u32 = 16;

pub struct Btf<'a> {
    strings: &'a [u8],
    /// Each type's words, by id: name, info, size or type, then its entries.
    types: Vec<&'a [[u8; 4]]>,
}

fn word(words: &[[u8; 4]], index: usize) -> u32 {
    words.get(index).map_or(0, |word| u32::from_ne_bytes(*word))
}

fn kind(words: &[[u8; 4]]) -> u32 {
    word(words, 1) >> 24 & 0x1f
}

impl<'a> Btf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = data.as_chunks().0;
        ensure!(word(header, 0) & 0x00ff_ffff == MAGIC_AND_VERSION, "it is not BTF");
        ensure!(header.len() >= HEADER_WORDS, "it is cut short");
        let section = |at: usize| {
            let start = word(header, 1) as usize + word(header, at) as usize;
            data.get(start..start + word(header, at + 1) as usize).context("it is cut short")
        };
        let mut rest = section(2)?.as_chunks().0;
        let mut types = vec![&rest[..0]];
        while !rest.is_empty() {
            let entries = (word(rest, 1) & 0xffff) as usize;
            let extra = match kind(rest) {
                PTR | FWD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => 0,
                INT | VAR | DECL_TAG => 1,
                ARRAY => 3,
                ENUM | FUNC_PROTO => 2 * entries,
                STRUCT | UNION | DATASEC | ENUM64 => 3 * entries,
                unknown => bail!("it has a type of unknown kind {unknown}"),
            };
            let (this, next) = rest.split_at_checked(3 + extra).context("it is cut short")?;
            types.push(this);
            rest = next;
        }
        Ok(Self { strings: section(4)?, types })
    }

    fn is_named(&self, words: &[[u8; 4]], name: &str) -> bool {
        let text = self.strings.get(word(words, 0) as usize..).unwrap_or_default();
        text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
    }

    fn find(&self, wanted: u32, name: &str) -> Option<&'a [[u8; 4]]> {
        self.types.iter().copied().find(|words| kind(words) == wanted && self.is_named(words, name))
    }

    pub fn has_enumerator(&self, enumeration: &str, name: &str) -> bool {
        self.find(ENUM, enumeration)
            .is_some_and(|words| words[3..].chunks(2).any(|entry| self.is_named(entry, name)))
    }

    /// Each tracepoint has a type named `btf_trace_NAME`.
    pub fn tracepoints(&self) -> impl Iterator<Item = &'a str> {
        let typedefs = self.types.iter().filter(|words| kind(words) == TYPEDEF);
        let name = |words: &&[[u8; 4]]| {
            std::ffi::CStr::from_bytes_until_nul(self.strings.get(word(words, 0) as usize..)?).ok()
        };
        typedefs.filter_map(name).filter_map(|name| name.to_str().ok()?.strip_prefix("btf_trace_"))
    }

    pub fn tracepoint_id(&self, name: &str) -> Result<u32> {
        let typedef = format!("btf_trace_{name}");
        let id = self.types.iter().position(|words| kind(words) == TYPEDEF && self.is_named(words, &typedef));
        Ok(id.with_context(|| format!("it has no type {typedef}"))? as u32)
    }

    /// The tracepoint's type is a pointer to a function, which takes one argument more than the tracepoint has.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let target = |words: &[[u8; 4]]| self.types.get(word(words, 2) as usize).copied();
        let function = target(target(self.find(TYPEDEF, &format!("btf_trace_{name}"))?)?)?;
        ((word(function, 1) & 0xffff) as usize).checked_sub(1)
    }

    pub fn size(&self, structure: &str) -> Result<u32> {
        Ok(word(self.find(STRUCT, structure).with_context(|| format!("it has no struct {structure}"))?, 2))
    }

    /// The byte offset of a path such as `file.f_path.dentry`.
    pub fn offset(&self, path: &str) -> Result<u32> {
        let mut names = path.split('.');
        let outer = names.next().and_then(|name| self.find(STRUCT, name)).map(|words| (0u32, words));
        let inner = names.fold(outer, |found, name| {
            let (offset, words) = found?;
            self.member(words, name, 0).map(|(inner, words)| (offset.wrapping_add(inner), words))
        });
        inner.map(|(offset, _)| offset).with_context(|| format!("it has no member {path}"))
    }

    fn member(&self, words: &'a [[u8; 4]], name: &str, depth: u32) -> Option<(u32, &'a [[u8; 4]])> {
        let type_at = |id: u32| self.types.get(id as usize).copied();
        match kind(words) {
            _ if depth > MAX_NESTING => None,
            TYPEDEF | VOLATILE | CONST => self.member(type_at(word(words, 2))?, name, depth + 1),
            STRUCT | UNION => words[3..].chunks(3).find_map(|member| {
                // The top byte is a bit field's width.
                let (offset, inner) = ((word(member, 2) & 0x00ff_ffff) / 8, type_at(word(member, 1))?);
                if word(member, 0) == 0 {
                    self.member(inner, name, depth + 1).map(|(more, inner)| (offset + more, inner))
                } else {
                    self.is_named(member, name).then_some((offset, inner))
                }
            }),
            _ => None,
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// BTF with `enum bpf_func_id { BPF_FUNC_loop }` and `struct outer { union { struct leaf { a, b } in } }`.
    pub fn small_btf() -> Vec<u8> {
        let strings = b"\0bpf_func_id\0BPF_FUNC_loop\0leaf\0a\0b\0in\0outer\0";
        let types: &[&[u32]] = &[
            &[1, ENUM << 24 | 1, 4, 13, 181],
            &[27, STRUCT << 24 | 2, 8, 32, 1, 0, 34, 1, 32],
            &[0, CONST << 24, 2],
            &[0, UNION << 24 | 1, 8, 36, 3, 0],
            &[39, STRUCT << 24 | 1, 24, 0, 4, 128],
        ];
        let types = types.concat();
        let length = 4 * types.len() as u32;
        let header = [MAGIC_AND_VERSION, 24, 0, length, length, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    #[test]
    fn members_are_found_through_anonymous_unions_and_qualifiers() {
        let data = small_btf();
        let btf = Btf::parse(&data).unwrap();
        assert_eq!(btf.offset("outer.in.b").unwrap(), 20);
        assert_eq!(btf.size("outer").unwrap(), 24);
        assert!(btf.has_enumerator("bpf_func_id", "BPF_FUNC_loop"));
        assert_eq!(btf.offset("outer.b").unwrap_err().to_string(), "it has no member outer.b");
    }

    #[test]
    fn a_cut_file_is_an_error() {
        let data = small_btf();
        assert!((0..data.len()).all(|length| Btf::parse(&data[..length]).is_err()));
    }
}
