//! The `syscall.*` and `syscall_any` tapsets, generated from the host's system calls and `tapsets/syscalls.table`.

use std::fmt::Write;

const TABLE: &str = include_str!("../../tapsets/syscalls.table");

/// Each system call, with the name and style of each argument that the table gives it.
pub fn calls() -> impl Iterator<Item = (&'static str, Vec<(&'static str, &'static str)>)> {
    let rows = || TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(':'));
    syscalls::Sysno::iter().map(move |call| {
        let row = rows().find(|(calls, _)| calls.split(' ').any(|known| known == call.name()));
        let arguments = row.map_or("", |(_, arguments)| arguments).split_whitespace();
        (call.name(), arguments.map(|argument| argument.split_once('/').unwrap_or((argument, ""))).collect())
    })
}

pub fn source() -> String {
    let mut source = String::new();
    for (call, arguments) in calls() {
        let (mut variables, mut conversions, mut names) =
            (format!("name = \"{call}\"\n"), Vec::new(), String::new());
        for ((name, style), n) in arguments.into_iter().zip(1..) {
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

/// Each alias is defined once for every system call, so that it shares that call's probe with `syscall.NAME`.
pub fn source_of_any() -> String {
    let mut source = String::new();
    for call in syscalls::Sysno::iter() {
        let (name, number) = (call.name(), call.id());
        for (suffix, result) in [("", ""), (".return", "retval = $arg7")] {
            _ = writeln!(
                source,
                "probe syscall_any{suffix} = kernel.syscall(\"{name}\"){suffix} {{ name = \"{name}\" syscall_nr = {number} {result} }}"
            );
        }
    }
    source
}

/// Returns an empty string for an unknown number.
pub fn name_of(number: i64) -> &'static str {
    let call = u32::try_from(number).ok().and_then(|number| syscalls::Sysno::new(number as usize));
    call.map_or("", |call| call.name())
}

/// Returns -1 for an unknown name.
pub fn number_of(name: &[u8]) -> i64 {
    let call = str::from_utf8(name).ok().and_then(|name| name.parse::<syscalls::Sysno>().ok());
    call.map_or(-1, |call| call.id().into())
}
