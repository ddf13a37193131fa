//! What `--values` asks for: methods, and paths from their arguments and results.

use alloc::vec::Vec;

use crate::rewrite::descriptor::{self, Descriptor};
use crate::selection::{Patterns, implemented_descriptor};
use crate::value::MAX_NAME_BYTES;

/// The limit on the paths of one run.
pub const MAX_PATHS: usize = 256;
pub const MAX_STEPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    This,
    /// Arguments count from 1.
    Argument(u8),
    Result,
    /// This has no steps. A method that has any values gives the message of what it throws.
    Thrown,
}

impl Root {
    /// Whether a method can have this value, as far as its name and descriptor tell.
    pub fn is_in(self, method: &[u8], descriptor: &Descriptor<'_>) -> bool {
        match self {
            Self::Argument(number) => usize::from(number) <= descriptor.parameters.len(),
            Self::Result => descriptor.result.is_some(),
            Self::This => method != b"<init>",
            Self::Thrown => true,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Field(Vec<u8>),
    Index(u32),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Path {
    pub text: Vec<u8>,
    pub root: Root,
    pub steps: Vec<Step>,
    /// The path ends in `@`, and gives a number that stands for the object.
    pub is_identity: bool,
}

fn number<T: core::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

impl Path {
    /// The error says what is wrong with the path.
    pub fn parse(text: &[u8]) -> Result<Self, &'static str> {
        let text = text.trim_ascii();
        let mut rest = text.strip_suffix(b"@").unwrap_or(text);
        let is_identity = rest.len() < text.len();
        let word = |rest: &mut &'_ [u8]| {
            let length = rest.iter().position(|byte| b".[]".contains(byte)).unwrap_or(rest.len());
            Vec::from(rest.split_off(..length).unwrap_or_default())
        };
        let root = match word(&mut rest).as_slice() {
            b"this" => Root::This,
            b"result" => Root::Result,
            b"thrown" if rest.is_empty() => Root::Thrown,
            b"arg0" => return Err("arguments count from arg1"),
            other => Root::Argument(
                other
                    .strip_prefix(b"arg")
                    .and_then(number)
                    .filter(|number| *number > 0)
                    .ok_or("a path begins with this, result, or arg1, arg2 and so on")?,
            ),
        };
        let mut steps = Vec::new();
        while let Some(mark) = rest.split_off_first() {
            let word = word(&mut rest);
            steps.push(match mark {
                _ if word.contains(&b'(') => {
                    return Err("a path calls no method, so name the field that it would read");
                }
                b'.' if !word.is_empty() && !word.iter().any(u8::is_ascii_whitespace) => Step::Field(word),
                b'[' if rest.split_off_first() == Some(&b']') => {
                    Step::Index(number(word.trim_ascii()).ok_or("an index is a number from 0")?)
                }
                _ => return Err("each step of a path is .field or [index]"),
            });
        }
        if steps.len() > MAX_STEPS || text.len() > MAX_NAME_BYTES {
            return Err("a path has at most 16 steps and 512 bytes");
        }
        Ok(Self { text: text.into(), root, steps, is_identity })
    }
}

/// Splits `METHODS[=PATH,...]` into the pattern and the paths.
pub fn split(text: &[u8]) -> (&[u8], impl Iterator<Item = &[u8]>) {
    let mut parts = text.splitn(2, |byte| *byte == b'=');
    let pattern = parts.next().unwrap_or_default();
    (pattern, parts.flat_map(|paths| paths.split(|byte| *byte == b',')))
}

/// What one method's calls give.
#[derive(Default)]
pub struct Wanted {
    /// All arguments, and the result.
    pub whole: bool,
    /// Each path's root, and its position in [`Captures::paths`].
    pub paths: Vec<(Root, u16)>,
    /// The method is a lambda's body, and only this many of its last parameters count as arguments.
    pub lambda_arguments: Option<usize>,
}

/// All the `--values` of a run.
#[derive(Default)]
pub struct Captures {
    /// Each has the positions of its paths. With none, it is for the arguments and the result.
    requests: Vec<(Patterns, Vec<u16>)>,
    pub paths: Vec<Path>,
}

impl Captures {
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self, &'static str> {
        let mut captures = Self::default();
        texts.into_iter().try_for_each(|text| captures.request(text.as_ref()))?;
        Ok(captures)
    }

    pub fn request(&mut self, text: &[u8]) -> Result<(), &'static str> {
        let (pattern, paths) = split(text);
        if pattern.trim_ascii().is_empty() {
            return Err("it names no methods");
        }
        let positions = paths.map(|path| self.add(Path::parse(path)?)).collect::<Result<_, _>>()?;
        self.requests.push((Patterns::new([pattern]), positions));
        Ok(())
    }

    fn add(&mut self, path: Path) -> Result<u16, &'static str> {
        let position = self.paths.iter().position(|known| *known == path).unwrap_or(self.paths.len());
        if position == MAX_PATHS {
            return Err("a run has at most 256 paths");
        }
        self.paths.extend((position == self.paths.len()).then_some(path));
        Ok(position as u16)
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Returns `None` if no request is for the method.
    pub fn wanted(&self, class: &[u8], aliases: &[impl AsRef<[u8]>], method: &[u8]) -> Option<Wanted> {
        let mut wanted = None::<Wanted>;
        for (_, positions) in
            self.requests.iter().filter(|(patterns, _)| patterns.matches_as(class, aliases, Some(method)))
        {
            let wanted = wanted.get_or_insert_default();
            wanted.whole |= positions.is_empty();
            for position in positions {
                let path = self.paths.get(usize::from(*position)).map(|path| (path.root, *position));
                wanted.paths.extend(path.filter(|path| !wanted.paths.contains(path)));
            }
        }
        let implemented = implemented_descriptor(aliases).and_then(|text| descriptor::parse(text).ok());
        wanted.map(|wanted| Wanted {
            lambda_arguments: implemented.map(|method| method.parameters.len()),
            ..wanted
        })
    }
}
