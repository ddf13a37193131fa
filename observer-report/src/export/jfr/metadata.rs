//! The metadata event, which declares the types as a tree of elements with attributes.

use super::encoding::Fields;
use super::types::{DECLARATIONS, Field, Holds, Kind, Type};
use crate::export::pool::Pool;

const METADATA_EVENT: u64 = 0;

struct Element {
    name: &'static str,
    attributes: Vec<(String, String)>,
    children: Vec<Element>,
}

impl Element {
    fn new(name: &'static str) -> Self {
        Self { name, attributes: Vec::new(), children: Vec::new() }
    }

    fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.attributes.push((key.into(), value.to_string()));
        self
    }

    fn holding(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    /// Strings are positions in a table, from 0.
    fn encode(self, strings: &mut Pool<String>, fields: Fields) -> Fields {
        let mut fields = fields.number(strings.id(self.name.into()) - 1).number(self.attributes.len() as u64);
        for (key, value) in self.attributes {
            fields = fields.number(strings.id(key) - 1).number(strings.id(value) - 1);
        }
        fields = fields.number(self.children.len() as u64);
        self.children.into_iter().fold(fields, |fields, child| child.encode(strings, fields))
    }
}

fn annotation(of: Type, value: Option<&str>) -> Element {
    let annotation = Element::new("annotation").with("class", of as u64);
    match value {
        Some(value) => annotation.with("value", value),
        None => annotation,
    }
}

fn field(&(name, label, holds): &Field) -> Element {
    let of = |class: Type| {
        let field = Element::new("field").with("name", name).with("class", class as u64);
        field.holding([annotation(Type::Label, Some(label))])
    };
    match holds {
        Holds::Value(class) => of(class),
        Holds::Array(class) => of(class).with("dimension", 1),
        Holds::Constant(class) => of(class).with("constantPool", true),
        Holds::Quantity(content, unit) => of(Type::Long).holding([annotation(content, unit)]),
    }
}

fn class(&(id, name, kind, fields): &(Type, &str, Kind, &[Field])) -> Element {
    let class =
        Element::new("class").with("name", name).with("id", id as u64).holding(fields.iter().map(field));
    match kind {
        Kind::Plain => class,
        Kind::Simple => class.with("simpleType", true),
        Kind::Annotation | Kind::ContentType => class
            .with("superType", "java.lang.annotation.Annotation")
            .holding(matches!(kind, Kind::ContentType).then(|| annotation(Type::ContentType, None))),
        Kind::Event(label, path) => {
            let category =
                path.iter().enumerate().fold(annotation(Type::Category, None), |category, (at, part)| {
                    category.with(&format!("value-{at}"), part)
                });
            class.with("superType", "jdk.jfr.Event").holding([annotation(Type::Label, Some(label)), category])
        }
    }
}

pub fn push(out: &mut Vec<u8>) {
    let region = Element::new("region").with("locale", "en_US").with("gmtOffset", 0);
    let root = Element::new("root")
        .holding([Element::new("metadata").holding(DECLARATIONS.iter().map(class)), region]);
    let mut strings = Pool::default();
    let tree = root.encode(&mut strings, Fields::default());
    let (start_time, duration, metadata_id) = (0, 0, 1);
    let head = Fields::of([start_time, duration, metadata_id, strings.count()]);
    let table = strings.into_items().fold(head, |table, (_, string)| table.text(Some(&string)));
    table.bytes(&tree.0).push_event(METADATA_EVENT, out);
}
