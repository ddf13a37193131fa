//! A call's captured values, as text and as JSON.

use std::fmt::{self, Display, Formatter};

use super::json::{push_integer, push_key, push_object, push_string, push_text, push_true};
use super::push_number;
use crate::event::captured::{CallValues, JavaValue, Thrown};
use crate::event::{escape_controls, java_type, simple_name};

fn write_members<T>(
    f: &mut Formatter<'_>,
    [open, close]: [char; 2],
    members: &[T],
    cut: u64,
    write: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    write!(f, "{open}")?;
    for (position, member) in members.iter().enumerate() {
        f.write_str(if position > 0 { ", " } else { "" })?;
        write(f, member)?;
    }
    match (cut, members) {
        (0, _) => write!(f, "{close}"),
        (_, []) => write!(f, "… {cut}{close}"),
        _ => write!(f, ", … {cut} more{close}"),
    }
}

/// The text is safe for a terminal.
impl Display for JavaValue {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let short = |class| escape_controls(simple_name(class));
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Float(number) if number.is_finite() => write!(f, "{number:?}"),
            Self::Float(number) => Self::Double((*number).into()).fmt(f),
            Self::Double(number) if number.is_infinite() => {
                f.write_str(if *number < 0.0 { "-Infinity" } else { "Infinity" })
            }
            Self::Double(number) => write!(f, "{number:?}"),
            Self::Char(c) => write!(f, "'{}'", escape_controls(c.encode_utf8(&mut [0; 4]))),
            Self::String(text) => {
                write!(f, "\"{}\"", escape_controls(&text.replace('\\', "\\\\").replace('"', "\\\"")))
            }
            Self::Enum(name) => f.write_str(&escape_controls(name)),
            Self::Object { class, fields, cut: 1.. } if fields.is_empty() => {
                write!(f, "{}{{…}}", short(class))
            }
            Self::Object { class, fields, cut } => {
                f.write_str(&short(class))?;
                write_members(f, ['{', '}'], fields, *cut, |f, (name, value)| {
                    write!(f, "{}={value}", escape_controls(name))
                })
            }
            Self::List { items, cut } => write_members(f, ['[', ']'], items, *cut, |f, item| item.fmt(f)),
            Self::Map { entries, cut, .. } => {
                write_members(f, ['{', '}'], entries, *cut, |f, [key, value]| write!(f, "{key}={value}"))
            }
            Self::Cycle { class } => write!(f, "<cycle: {}>", short(class)),
            Self::Cut => f.write_str("…"),
            Self::Error(message) => write!(f, "<{}>", escape_controls(message)),
        }
    }
}

impl Display for Thrown {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&escape_controls(&java_type(&self.class)))?;
        self.message
            .iter()
            .filter(|message| **message != JavaValue::Null)
            .try_for_each(|message| write!(f, ": {message}"))
    }
}

/// Each part begins with a space.
impl Display for CallValues {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(arguments) = &self.arguments {
            f.write_str(" ")?;
            write_members(f, ['(', ')'], arguments, 0, |f, argument| argument.fmt(f))?;
        }
        self.result.iter().try_for_each(|result| write!(f, " = {result}"))?;
        self.paths.iter().try_for_each(|(path, value)| write!(f, " {}={value}", escape_controls(path)))?;
        self.thrown.iter().try_for_each(|thrown| write!(f, " threw {thrown}"))
    }
}

fn push_array<T>(out: &mut Vec<u8>, items: &[T], cut: u64, push: impl Fn(&mut Vec<u8>, &T)) {
    out.push(b'[');
    for item in items {
        push(out, item);
        out.push(b',');
    }
    if cut > 0 {
        push_object(out, |out| push_integer(out, "cut", cut));
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}

fn push_named(out: &mut Vec<u8>, key: &str, members: &[(std::rc::Rc<str>, JavaValue)]) {
    push_key(out, key);
    out.push(b'{');
    for (name, value) in members {
        push_text(out, name);
        out.push(b':');
        push_value(out, value);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

fn push_value(out: &mut Vec<u8>, value: &JavaValue) {
    let of_class = |out: &mut Vec<u8>, class: &str, cut: u64, rest: &dyn Fn(&mut Vec<u8>)| {
        push_object(out, |out| {
            push_string(out, "class", class);
            rest(out);
            if cut > 0 {
                push_integer(out, "cut", cut);
            }
        })
    };
    match value {
        JavaValue::Integer(number) => push_number(out, *number),
        // JSON has no numbers for these.
        JavaValue::Float(number) if !number.is_finite() => push_text(out, &value.to_string()),
        JavaValue::Double(number) if !number.is_finite() => push_text(out, &value.to_string()),
        JavaValue::Null | JavaValue::Boolean(_) | JavaValue::Float(_) | JavaValue::Double(_) => {
            out.extend(value.to_string().bytes())
        }
        JavaValue::Char(c) => push_text(out, c.encode_utf8(&mut [0; 4])),
        JavaValue::String(text) | JavaValue::Enum(text) => push_text(out, text),
        JavaValue::Object { class, fields, cut } => {
            of_class(out, class, *cut, &|out| push_named(out, "fields", fields))
        }
        JavaValue::List { items, cut } => push_array(out, items, *cut, push_value),
        JavaValue::Map { class, entries, cut } => of_class(out, class, *cut, &|out| {
            push_key(out, "entries");
            push_array(out, entries, 0, |out, entry| push_array(out, entry, 0, push_value));
        }),
        JavaValue::Cycle { class } => of_class(out, class, 0, &|out| push_true(out, "cycle")),
        JavaValue::Cut => push_object(out, |out| push_integer(out, "cut", 1)),
        JavaValue::Error(message) => push_object(out, |out| push_string(out, "error", message)),
    }
}

/// Adds a field for each part that the call has.
pub fn push_json(out: &mut Vec<u8>, CallValues { arguments, result, thrown, paths }: &CallValues) {
    if let Some(arguments) = arguments {
        push_key(out, "args");
        push_array(out, arguments, 0, push_value);
    }
    if let Some(result) = result {
        push_key(out, "result");
        push_value(out, result);
    }
    if let Some(Thrown { class, message }) = thrown {
        push_key(out, "thrown");
        push_object(out, |out| {
            push_string(out, "class", class);
            if let Some(message) = message {
                push_key(out, "message");
                push_value(out, message);
            }
        });
    }
    if !paths.is_empty() {
        push_named(out, "values", paths);
    }
}
