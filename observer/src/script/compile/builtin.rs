//! The library functions' names and signatures. A call that [`resolve`] accepts has a valid argument count.

use super::types::Type::{self, Long, String};
use crate::probe::PauseFact;
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::format::{self, Segment};
use crate::script::syntax::ast::{Expr, ExprKind, Literal, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Print,
    Println,
    Printf,
    Sprintf,
    ThreadIndent,
    Pid,
    Tid,
    Execname,
    Target,
    Exit,
    UserString,
    UserStringN,
    Pause(PauseFact),
}

#[derive(Clone, Copy)]
pub enum Parameters {
    Typed(&'static [Type]),
    /// Any number, of either type.
    Any,
    /// A literal format, then what it asks for.
    Format,
}

pub struct Signature {
    name: &'static str,
    pub builtin: Builtin,
    pub parameters: Parameters,
    required: usize,
    pub result: Option<Type>,
}

const fn function(
    name: &'static str,
    builtin: Builtin,
    parameters: Parameters,
    required: usize,
    result: Option<Type>,
) -> Signature {
    Signature { name, builtin, parameters, required, result }
}

const SIGNATURES: &[Signature] = {
    use Builtin::*;
    use Parameters::*;
    &[
        function("log", Println, Typed(&[String]), 1, None),
        function("print", Print, Any, 1, None),
        function("println", Println, Any, 0, None),
        function("printf", Printf, Format, 1, None),
        function("sprintf", Sprintf, Format, 1, Some(String)),
        function("thread_indent", ThreadIndent, Typed(&[Long]), 1, Some(String)),
        function("pid", Pid, Typed(&[]), 0, Some(Long)),
        function("tid", Tid, Typed(&[]), 0, Some(Long)),
        function("execname", Execname, Typed(&[]), 0, Some(String)),
        function("target", Target, Typed(&[]), 0, Some(Long)),
        function("gc_collector", Pause(PauseFact::Collector), Typed(&[]), 0, Some(String)),
        function("gc_kind", Pause(PauseFact::Kind), Typed(&[]), 0, Some(String)),
        function("gc_cause", Pause(PauseFact::Cause), Typed(&[]), 0, Some(String)),
        function("exit", Exit, Typed(&[]), 0, None),
        function("user_string", UserString, Typed(&[Long, String]), 1, Some(String)),
        function("user_string2", UserString, Typed(&[Long, String]), 2, Some(String)),
        function("user_string_n", UserStringN, Typed(&[Long, Long, String]), 2, Some(String)),
        function("user_string_n2", UserStringN, Typed(&[Long, Long, String]), 3, Some(String)),
    ]
};

/// SystemTap's functions that are missing here, which must not be taken for misspellings.
const UNSUPPORTED: &str = "cpu ctime error gettimeofday_* indent indent_depth isinstr jstack* local_clock_* \
    matched ngroups pn pp print_jstack* printd printdln sprint sprintd sprintdln sprintln str_replace stringat \
    strlen strtol substr thread_indent_depth tokenize uid user_char* user_int* user_long* user_short* \
    user_string_*quoted user_string_*warn user_uint* warn";

impl Builtin {
    /// Whether a call may be dropped when its value is unused.
    pub fn is_pure(self) -> bool {
        !matches!(self, Self::Print | Self::Println | Self::Printf | Self::ThreadIndent | Self::Exit)
    }
}

pub fn resolve(function: &Name, arguments: &[Expr]) -> Result<&'static Signature> {
    let signature = find(&function.text).ok_or_else(|| unknown(function))?;
    let (least, given) = (signature.required, arguments.len());
    let expected = match signature.parameters {
        Parameters::Typed(types) if (least..=types.len()).contains(&given) => return Ok(signature),
        Parameters::Typed(types) if least == types.len() => count_of_arguments(least),
        Parameters::Typed(types) => format!("{least} or {} arguments", types.len()),
        _ if given >= least => return Ok(signature),
        _ => format!("at least {}", count_of_arguments(least)),
    };
    Err(Diagnostic::new(function.span, format!("`{}` takes {expected}, not {given}", function.text)))
}

pub fn find(name: &str) -> Option<&'static Signature> {
    SIGNATURES.iter().find(|signature| signature.name == name)
}

fn unknown(Name { text, span }: &Name) -> Diagnostic {
    if UNSUPPORTED.split(' ').any(|pattern| super::glob::matches(pattern, text)) {
        return Diagnostic::unsupported(*span, format!("the function `{text}`"));
    }
    Diagnostic::new(*span, format!("there is no function `{text}`"))
        .suggest(text, SIGNATURES.iter().map(|signature| signature.name))
}

pub fn count_of_arguments(count: usize) -> std::string::String {
    format!("{count} argument{}", if count == 1 { "" } else { "s" })
}

/// Parses the first argument of `printf` or `sprintf`.
pub fn format_in(argument: &Expr) -> Result<Vec<Segment<'_>>> {
    match &argument.kind {
        ExprKind::Literal(Literal::String(text)) => format::parse(text, argument.span),
        _ => Err(Diagnostic::new(argument.span, "a format must be a string literal")
            .help("to print a computed string, use `printf(\"%s\", ...)`")),
    }
}
