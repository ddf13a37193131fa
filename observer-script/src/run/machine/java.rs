//! The functions that read a call's values.

use std::cell::OnceCell;

use observer_agent::capture::{Path, Root};
use observer_agent::rewrite::descriptor;
use observer_events::event::captured::{CallValues, CapturedCall, JavaValue};
use observer_events::event::{Event, Method, escape_controls};

use super::Machine;
use crate::program::JavaQuery;
use crate::run::budget;
use crate::run::error::{Result, RuntimeError};

/// A method event. Its values are decoded when a handler first reads one.
pub struct JavaCall<'a> {
    pub method: &'a Method,
    captured: CapturedCall<'a>,
    values: OnceCell<Box<CallValues>>,
}

impl<'a> JavaCall<'a> {
    #[inline]
    pub fn of(event: &Event<'a>) -> Option<Self> {
        let captured = CapturedCall { at_entry: event.captured_at_entry, at_return: event.captured };
        Some(Self { method: event.method?, captured, values: OnceCell::new() })
    }

    /// Whether the call has the value at which a path begins. A static method cannot be told here from another.
    fn has(&self, path: &str) -> bool {
        let parsed =
            Path::parse(path.as_bytes()).ok().zip(descriptor::parse(self.method.called_as().as_bytes()).ok());
        parsed.is_some_and(|(Path { root, .. }, descriptor)| {
            let lacked = if self.values().thrown.is_some() { Root::Result } else { Root::Thrown };
            root != lacked && root.is_in(self.method.name.as_bytes(), &descriptor)
        })
    }

    fn values(&self) -> &CallValues {
        self.values.get_or_init(|| self.captured.decode().into())
    }
}

impl Machine<'_> {
    /// A value that the call lacks is empty, or 0.
    pub(super) fn java_query(&mut self, query: JavaQuery) -> Result<()> {
        let call = self.context.java;
        let thrown = || call?.values().thrown.as_ref();
        let path = match query {
            JavaQuery::Loader => {
                let loader = call.and_then(|call| call.method.loader.as_deref()).unwrap_or_default();
                return self.append(escape_controls(loader).as_bytes());
            }
            JavaQuery::Thrown => {
                return self.append(escape_controls(thrown().map_or("", |thrown| &thrown.class)).as_bytes());
            }
            JavaQuery::Value | JavaQuery::Long | JavaQuery::Identity => self.pop_message(),
        };
        self.budget.spend(budget::LOOKUP)?;
        let value = match &*path {
            "thrown" => thrown().and_then(|thrown| thrown.message.as_ref()),
            _ => call.and_then(|call| call.values().get(&path)),
        };
        if value.is_none() && self.state.may_lack_values && call.is_some_and(|call| call.has(&path)) {
            self.warn(format!("`{path}` was not captured in some calls, where it reads as empty or 0; name it in --values when you trace or record"))?;
        }
        if query == JavaQuery::Value {
            return match value {
                None => Ok(()),
                Some(JavaValue::String(text)) => self.append(escape_controls(text).as_bytes()),
                Some(JavaValue::Char(c)) => self.append(escape_controls(&c.to_string()).as_bytes()),
                Some(value) => self.append(value.to_string().as_bytes()),
            };
        }
        self.state.operands.push(match value {
            None | Some(JavaValue::Null) => 0,
            Some(JavaValue::Integer(number)) => *number,
            Some(JavaValue::Boolean(value)) => (*value).into(),
            Some(JavaValue::Char(c)) => u32::from(*c).into(),
            Some(JavaValue::Float(number)) => *number as i64,
            Some(JavaValue::Double(number)) => *number as i64,
            Some(other) => {
                return Err(RuntimeError::new(format!(
                    "`{path}` is {other}, which is no number; read it with `java_value`"
                )));
            }
        });
        Ok(())
    }
}
