//! The values that the agent has captured at an entry or a return. They stay encoded until they are shown.

use std::rc::Rc;

use observer_agent::value::{self, HEADER_BYTES, item, tag};

use super::decode_name;
use crate::suggest;

/// The agent nests values less deeply than this.
const MAX_DEPTH: usize = 16;
const NAMES_SUGGESTED: usize = 5;

/// The bytes come from a JVM or a file, so they may be anything.
#[derive(Debug, PartialEq, Eq)]
pub struct Captured(pub Box<[u8]>);

#[derive(Clone, Debug, PartialEq)]
pub enum JavaValue {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Char(char),
    /// A string that was cut ends with a mark that says so.
    String(String),
    Enum(String),
    /// In each of these three, `cut` counts the members that are left out.
    Object {
        class: Rc<str>,
        fields: Vec<(Rc<str>, Self)>,
        cut: u64,
    },
    List {
        items: Vec<Self>,
        cut: u64,
    },
    Map {
        class: Rc<str>,
        entries: Vec<[Self; 2]>,
        cut: u64,
    },
    /// The object is one of those around it.
    Cycle {
        class: Rc<str>,
    },
    Cut,
    /// This says why a path leads nowhere.
    Error(String),
}

#[derive(Debug, PartialEq)]
pub struct Thrown {
    pub class: Rc<str>,
    /// This is captured only with other values.
    pub message: Option<JavaValue>,
}

#[derive(Debug, Default, PartialEq)]
pub struct CallValues {
    pub arguments: Option<Vec<JavaValue>>,
    pub result: Option<JavaValue>,
    pub thrown: Option<Thrown>,
    pub paths: Vec<(Rc<str>, JavaValue)>,
}

/// What a call has given so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct CapturedCall<'a> {
    pub at_entry: Option<&'a Rc<Captured>>,
    pub at_return: Option<&'a Rc<Captured>>,
}

impl CapturedCall<'_> {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.at_entry.is_none() && self.at_return.is_none()
    }

    pub fn decode(self) -> CallValues {
        let mut values = CallValues::default();
        for captured in [self.at_entry, self.at_return].into_iter().flatten() {
            Decoder(captured.items()).items(&mut values);
        }
        values
    }
}

impl Captured {
    fn items(&self) -> &[u8] {
        self.0.get(HEADER_BYTES..).unwrap_or_default()
    }

    pub fn decode(&self) -> CallValues {
        let mut values = CallValues::default();
        Decoder(self.items()).items(&mut values);
        values
    }

    pub fn has_unknown_field(&self) -> bool {
        self.0.first().is_some_and(|flag| *flag != 0)
    }

    /// The number of values that the agent read, up to 255.
    pub fn reads(&self) -> u8 {
        self.0.get(1).copied().unwrap_or(0)
    }

    pub fn thrown_class(&self) -> Option<Rc<str>> {
        Decoder(self.items().strip_prefix(&[item::THROWN])?).name()
    }

    /// Whether there is more than an exception's class.
    pub fn has_values(&self) -> bool {
        let Some(mut rest) = self.items().strip_prefix(&[item::THROWN]).map(Decoder) else { return true };
        rest.bytes().is_none() || !rest.0.is_empty()
    }
}

impl CallValues {
    /// Finds a path, or an argument or the result, as a script names it.
    pub fn get(&self, path: &str) -> Option<&JavaValue> {
        let argument =
            || self.arguments.as_ref()?.get(path.strip_prefix("arg")?.parse::<usize>().ok()?.checked_sub(1)?);
        let by_path = self.paths.iter().find(|(known, _)| **known == *path).map(|(_, value)| value);
        by_path.or_else(argument).or(self.result.as_ref().filter(|_| path == "result"))
    }
}

struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn number(&mut self) -> Option<u64> {
        let number;
        (number, self.0) = postcard::take_from_bytes(self.0).ok()?;
        Some(number)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    fn name(&mut self) -> Option<Rc<str>> {
        self.bytes()
            .map(|name| decode_name(name, (name.len() != value::MAX_NAME_BYTES).then_some(name.len())))
    }

    /// A value that makes no sense is shown as cut, and ends the items.
    fn items(&mut self, values: &mut CallValues) -> Option<()> {
        loop {
            match *self.0.split_off_first()? {
                item::ARGUMENTS => values.arguments = Some(Vec::new()),
                item::ARGUMENT => values.arguments.get_or_insert_default().push(self.whole_value()),
                item::RESULT => values.result = Some(self.whole_value()),
                item::PATH => values.paths.push((self.name()?, self.whole_value())),
                item::THROWN => values.thrown = Some(Thrown { class: self.name()?, message: None }),
                item::MESSAGE => values.thrown.as_mut()?.message = Some(self.whole_value()),
                _ => return None,
            }
        }
    }

    fn whole_value(&mut self) -> JavaValue {
        self.value(0).unwrap_or_else(|| {
            self.0 = &[];
            JavaValue::Cut
        })
    }

    /// Reads a whole number of members and a number that follow. Returns those, and how many are left out.
    fn members<T>(&mut self, mut member: impl FnMut(&mut Self) -> Option<T>) -> Option<(Vec<T>, u64)> {
        let (all, given) = (self.number()?, self.number()?);
        Some(((0..given).map(|_| member(self)).collect::<Option<_>>()?, all.saturating_sub(given)))
    }

    fn value(&mut self, depth: usize) -> Option<JavaValue> {
        let inner = |decoder: &mut Self| decoder.value(depth + 1);
        Some(match *self.0.split_off_first().filter(|_| depth < MAX_DEPTH)? {
            tag::NULL => JavaValue::Null,
            tag::FALSE => JavaValue::Boolean(false),
            tag::TRUE => JavaValue::Boolean(true),
            tag::INTEGER => self
                .number()
                .map(|zigzag| JavaValue::Integer((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)))?,
            tag::FLOAT => JavaValue::Float(f32::from_bits(self.number()? as u32)),
            tag::DOUBLE => JavaValue::Double(f64::from_bits(self.number()?)),
            tag::CHAR => {
                JavaValue::Char(char::from_u32(self.number()? as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
            }
            tag::STRING => JavaValue::String(self.string("")?),
            tag::HASHED => {
                let hash = format!(", hash {:08x}", self.number()?);
                self.0 = self.0.strip_prefix(&[tag::STRING])?;
                JavaValue::String(self.string(&hash)?)
            }
            tag::NAME => JavaValue::String(self.name()?.replace('/', ".")),
            tag::ENUM => match inner(self)? {
                JavaValue::String(name) => JavaValue::Enum(name),
                other => other,
            },
            tag::OBJECT => {
                let (class, (mut fields, cut)) =
                    (self.name()?, self.members(|decoder| Some((decoder.name()?, inner(decoder)?)))?);
                for at in 1..fields.len().min(value::MAX_MEMBERS) {
                    while fields[..at].iter().any(|(name, _)| *name == fields[at].0) {
                        fields[at].0 = format!("super.{}", fields[at].0).into();
                    }
                }
                JavaValue::Object { class, fields, cut }
            }
            tag::LIST => {
                let (_, (items, cut)) = (self.bytes()?, self.members(inner)?);
                JavaValue::List { items, cut }
            }
            tag::MAP => {
                let (class, (entries, cut)) =
                    (self.name()?, self.members(|decoder| Some([inner(decoder)?, inner(decoder)?]))?);
                JavaValue::Map { class, entries, cut }
            }
            tag::CYCLE => JavaValue::Cycle { class: self.name()? },
            tag::CUT => JavaValue::Cut,
            tag::NO_FIELD => JavaValue::Error(self.no_field()?),
            tag::NO_INDEX => {
                JavaValue::Error(match (self.owner()?, self.number()?, self.number()?.checked_sub(1)) {
                    (owner, _, None) => format!("{owner} takes no index"),
                    (_, index, Some(length)) if index < length => {
                        format!("index {index} is too far into the collection")
                    }
                    (_, index, Some(length)) => format!("index {index} is out of bounds for length {length}"),
                })
            }
            _ => return None,
        })
    }

    fn string(&mut self, hash: &str) -> Option<String> {
        let (mut units, cut) = self.members(|decoder| decoder.number().map(|unit| unit as u16))?;
        let length = cut.saturating_add(units.len() as u64);
        // A cut may have split a surrogate pair.
        units.pop_if(|last| cut > 0 && (0xd800..0xdc00).contains(last));
        let text = String::from_utf16_lossy(&units);
        Some(if cut == 0 { text } else { format!("{text}…[cut from {length} characters{hash}]") })
    }

    fn owner(&mut self) -> Option<String> {
        self.name()
            .map(|class| if class.is_empty() { "a primitive".into() } else { super::java_type(&class) })
    }

    fn no_field(&mut self) -> Option<String> {
        let (owner, field, count) = (self.owner()?, self.name()?, self.number()?);
        let names = (0..count).map(|_| self.name()).collect::<Option<Vec<_>>>()?;
        let nearest = suggest::by_distance(&field, names.iter().map(|name| &**name), NAMES_SUGGESTED);
        let hint = if nearest.is_empty() {
            String::new()
        } else {
            format!("; the nearest are {}", nearest.join(", "))
        };
        Some(format!("{owner} has no field {field}{hint}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::output::json::{push_object, push_true};
    use crate::output::values::push_json;

    proptest! {
        #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        /// Most bytes are small, as tags and counts are.
        #[test]
        fn any_bytes_give_safe_text_and_valid_json(bytes in prop::collection::vec(prop_oneof![8 => 0..18u8, 1 => any::<u8>()], 0..80)) {
            let (values, mut json) = (Captured(bytes.into()).decode(), Vec::new());
            prop_assert!(!values.to_string().contains(char::is_control));
            push_object(&mut json, |out| {
                push_true(out, "first");
                push_json(out, &values);
            });
            prop_assert!(serde_json::from_slice::<serde_json::Value>(&json).is_ok());
        }
    }
}
