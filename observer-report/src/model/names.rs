//! How functions are named in views and exports. No name is escaped.

use observer_events::event::sample::{FunctionKind, FunctionName};
use observer_events::event::stack::JavaFrame;
use observer_events::event::{Method, java_type, parameter_types, simple_name};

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
    let parameters = parameter_types(&names.signature).unwrap_or_default();
    let parameters = Vec::from_iter(parameters.iter().map(|parameter| simple_name(parameter)));
    format!("{}.{}({})", java_type(&names.owner), names.name, parameters.join(", "))
}

/// This goes on with the method's loader, if that is needed to identify it.
pub fn method_title(method: &Method) -> String {
    title(&of_method(method)) + &method.loader_suffix()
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
