//! Types and methods as Java's source spells them.

use observer_agent::rewrite::descriptor;

/// Takes a class's name, or an array's descriptor.
pub fn java_type(name: &str) -> String {
    if name.starts_with('[') { of_descriptor(name) } else { name.replace('/', ".") }
}

fn of_descriptor(descriptor: &str) -> String {
    let element = descriptor.trim_start_matches('[');
    let class = || element.strip_prefix('L')?.strip_suffix(';');
    let name = descriptor::primitive_name(element.as_bytes()).or_else(class).unwrap_or(element);
    name.replace('/', ".") + &"[]".repeat(descriptor.len() - element.len())
}

/// Leaves out the package.
pub fn simple_name(name: &str) -> &str {
    name.rsplit(['/', '.']).find(|part| !part.starts_with(|c: char| c.is_ascii_digit())).unwrap_or(name)
}

/// Returns `None` for what is no method descriptor.
pub fn parameter_types(signature: &str) -> Option<Vec<String>> {
    let parameters = descriptor::parse(signature.as_bytes()).ok()?.parameters;
    Some(parameters.iter().map(|parameter| of_descriptor(&String::from_utf8_lossy(parameter))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptors_read_as_source() {
        assert_eq!(
            parameter_types("(I[[JLjava/util/Map$Entry;[La;)V").unwrap(),
            ["int", "long[][]", "java.util.Map$Entry", "a[]"]
        );
        assert_eq!([parameter_types(""), parameter_types("(La")], [None, None]);
        assert_eq!(simple_name("a/B$$Lambda.0x0001"), "B$$Lambda");
    }
}
