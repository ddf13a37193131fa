//! How functions are named in views and exports. No name is escaped.

use observer_events::event::Method;
use observer_events::event::sample::{FunctionKind, FunctionName};
use observer_events::event::stack::JavaFrame;

/// A method with no class stands for several, as `<all>` does.
pub fn of_method(method: &Method) -> FunctionName {
    FunctionName {
        kind: if method.class.is_empty() { FunctionKind::Unknown } else { FunctionKind::Java },
        owner: method.class.clone(),
        name: method.name.clone(),
        signature: method.signature.clone(),
    }
}

pub fn of_frame(frame: &JavaFrame) -> FunctionName {
    let [owner, name, signature] = [&frame.class, &frame.method, &frame.signature].map(Clone::clone);
    FunctionName { kind: FunctionKind::Java, owner, name, signature }
}

/// Gives a name such as `com.acme.Db.query`, which overloads share.
pub fn dotted(method: &Method) -> String {
    let dot = if method.class.is_empty() { "" } else { "." };
    format!("{}{dot}{}", method.class.replace('/', "."), method.name)
}

pub const KERNEL_SUFFIX: &str = " [kernel]";

/// Tells apart native functions of one name, as in ` [libc.so.6]`.
pub fn library_suffix(names: &FunctionName) -> String {
    if names.kind.is_java() || names.owner.is_empty() {
        return String::new();
    }
    format!(" [{}]", names.owner.trim_matches(['[', ']']))
}

/// Gives a name such as `com.acme.Db.query(String, int)`.
pub fn title(names: &FunctionName) -> String {
    if !names.kind.is_java() {
        let is_in_kernel = names.kind == FunctionKind::Kernel && !names.name.starts_with('<');
        return format!("{}{}", names.name, if is_in_kernel { KERNEL_SUFFIX } else { "" });
    }
    let (mut rest, mut parameters) = (names.signature.strip_prefix('(').unwrap_or_default(), Vec::new());
    while let Some((parameter, after)) = split_type(rest) {
        parameters.push(parameter.rsplit('/').next().unwrap_or_default().to_owned());
        rest = after;
    }
    format!("{}.{}({})", names.owner.replace('/', "."), names.name, parameters.join(", "))
}

/// Gives a name such as `java.lang.String` or `byte[]`, for a class as the JVM names it.
pub fn class_title(class: &str) -> String {
    let array = split_type(class).filter(|_| class.starts_with('['));
    array.map_or(class.into(), |(name, _)| name).replace('/', ".")
}

/// Splits the first type off a descriptor, and spells it as Java does.
fn split_type(descriptor: &str) -> Option<(String, &str)> {
    let element = descriptor.trim_start_matches('[');
    let letter = element.chars().next().filter(|letter| *letter != ')')?;
    let primitives = ["boolean", "byte", "char", "short", "int", "long", "float", "double"];
    let (name, after) = match "ZBCSIJFD".find(letter) {
        Some(position) => (primitives[position], &element[1..]),
        None => element[letter.len_utf8()..].split_once(';').unwrap_or_default(),
    };
    Some((format!("{name}{}", "[]".repeat(descriptor.len() - element.len())), after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_has_short_parameters_whatever_the_signature() {
        let title = |signature: &str| {
            title(&FunctionName {
                kind: FunctionKind::Java,
                owner: "a/B".into(),
                name: "c".into(),
                signature: signature.into(),
            })
        };
        assert_eq!(title("([[JLjava/util/Map$Entry;Z)V"), "a.B.c(long[][], Map$Entry, boolean)");
        assert_eq!(["", "(", "([", "()I"].map(title), ["a.B.c()"; 4]);
        assert!(title("(éLunended").starts_with("a.B.c("));
    }
}
