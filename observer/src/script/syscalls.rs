//! The `syscall.*` tapset, generated from the host's system calls and `tapsets/syscalls.table`.

use std::fmt::Write;

const TABLE: &str = include_str!("../../../tapsets/syscalls.table");

pub fn source() -> String {
    let rows: Vec<_> =
        TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(':')).collect();
    let mut source = String::new();
    for call in syscalls::Sysno::iter().map(|call| call.name()) {
        let row = rows.iter().find(|(calls, _)| calls.split(' ').any(|known| known == call));
        let (mut variables, mut conversions, mut names) =
            (format!("name = \"{call}\"\n"), Vec::new(), String::new());
        for (argument, n) in row.map_or("", |(_, arguments)| arguments).split_whitespace().zip(1..) {
            let (name, style) = argument.split_once('/').unwrap_or((argument, ""));
            let (value, conversion) = match style {
                "s" => (format!("user_string2($arg{n}, \"<unreadable>\")"), "\\\"%s\\\""),
                "x" => (format!("$arg{n}"), "%#x"),
                "l" => (format!("$arg{n}"), "%d"),
                // The upper half of an int's register may hold anything.
                _ => (format!("$arg{n} << 32 >> 32"), "%d"),
            };
            _ = writeln!(variables, "{name} = {value}");
            _ = write!(names, ", {name}");
            conversions.push(conversion);
        }
        _ = writeln!(variables, "argstr = sprintf(\"{}\"{names})", conversions.join(", "));
        _ = writeln!(source, "probe syscall.{call} = kernel.syscall(\"{call}\") {{\n{variables}}}");
        let result = "retval = $arg7\nretstr = sprint(retval)\n";
        _ = writeln!(
            source,
            "probe syscall.{call}.return = kernel.syscall(\"{call}\").return {{\n{variables}{result}}}"
        );
    }
    source
}
