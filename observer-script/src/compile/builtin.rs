//! The built-in functions' names and signatures. A call that [`resolve`] accepts has a valid argument count.

use observer_events::probe::PauseFact;

use crate::diagnostic::{Diagnostic, Result};
use crate::format::{self, Segment};
use crate::program::{CallFact, Fact, Function, StackForm, TextFunction};
use crate::syntax::ast::Type::{self, Long, String as Text};
use crate::syntax::ast::{Expr, ExprKind, Literal, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// One with a result gives the text in place of printing it.
    Print(Layout),
    Pause(PauseFact),
    ReturnValue,
    /// For the tapsets. Its argument is the `$argN` that HotSpot gets wrong.
    Corrected,
    /// For the standard library: the value at this position, in a probe that has no mark.
    OwnValue(usize),
    /// Arguments that a call leaves out are a depth of 32, and then `full` twice. One with no result prints.
    Stack {
        form: StackForm,
        full: bool,
    },
    ReadLong {
        bytes: u8,
        signed: bool,
        unreadable: Unreadable,
    },
    /// With `counted`, the second argument is a length. An argument after those is the fallback.
    ReadText {
        counted: bool,
        unreadable: Unreadable,
    },
    Library(Function),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Formatted,
    /// With `delimited`, the first argument goes between the others.
    Values {
        delimited: bool,
        newline: bool,
    },
}

/// What a read gives for a bad address, if the call names no fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Error,
    Warning,
    Empty,
    /// The address, where a good one gives its string in quotes.
    Unquoted,
}

#[derive(Clone, Copy)]
pub struct Signature {
    pub builtin: Builtin,
    /// `None` where any number of either type will do.
    pub parameters: Option<&'static [Type]>,
    required: usize,
    pub result: Option<Type>,
}

const fn fixed(builtin: Builtin, parameters: &'static [Type], result: Option<Type>) -> Signature {
    Signature { builtin, parameters: Some(parameters), required: parameters.len(), result }
}

const fn library(function: Function, parameters: &'static [Type], result: Type) -> Signature {
    fixed(Builtin::Library(function), parameters, Some(result))
}

const fn fact(fact: Fact) -> Signature {
    library(Function::Fact(fact), &[], Long)
}

const fn clock(unix: bool, unit_ns: u32) -> Signature {
    library(Function::Clock { unix, unit_ns }, &[], Long)
}

const fn indent(per_thread: bool, result: Type) -> Signature {
    library(Function::Indent { per_thread, depth_only: matches!(result, Long) }, &[Long], result)
}

const fn text(function: TextFunction, parameters: &'static [Type], result: Type) -> Signature {
    library(Function::Text(function), parameters, result)
}

const fn print(layout: Layout, required: usize, result: Option<Type>) -> Signature {
    Signature { builtin: Builtin::Print(layout), parameters: None, required, result }
}

const fn read_text(parameters: &'static [Type], required: usize, unreadable: Unreadable) -> Signature {
    let counted = matches!(parameters, [Long, Long, ..]);
    Signature { required, ..fixed(Builtin::ReadText { counted, unreadable }, parameters, Some(Text)) }
}

const fn stack(form: StackForm, full: bool, parameters: &'static [Type], result: Option<Type>) -> Signature {
    fixed(Builtin::Stack { form, full }, parameters, result)
}

const PLAIN: Layout = Layout::Values { delimited: false, newline: false };
const LINE: Layout = Layout::Values { delimited: false, newline: true };
const DELIMITED: Layout = Layout::Values { delimited: true, newline: false };
const DELIMITED_LINE: Layout = Layout::Values { delimited: true, newline: true };

const SIGNATURES: &[(&str, Signature)] = &[
    ("log", fixed(Builtin::Print(LINE), &[Text], None)),
    ("print", print(PLAIN, 1, None)),
    ("println", print(LINE, 0, None)),
    ("printd", print(DELIMITED, 3, None)),
    ("printdln", print(DELIMITED_LINE, 3, None)),
    ("printf", print(Layout::Formatted, 1, None)),
    ("sprint", print(PLAIN, 1, Some(Text))),
    ("sprintln", print(LINE, 0, Some(Text))),
    ("sprintd", print(DELIMITED, 3, Some(Text))),
    ("sprintdln", print(DELIMITED_LINE, 3, Some(Text))),
    ("sprintf", print(Layout::Formatted, 1, Some(Text))),
    ("exit", fixed(Builtin::Library(Function::Exit), &[], None)),
    ("abort", fixed(Builtin::Library(Function::Abort), &[], None)),
    ("warn", fixed(Builtin::Library(Function::Warn), &[Text], None)),
    ("error", fixed(Builtin::Library(Function::Error), &[Text], None)),
    ("pid", fact(Fact::Pid)),
    ("tid", fact(Fact::Tid)),
    ("thread_key", fact(Fact::ThreadKey)),
    ("virtual_thread_id", fact(Fact::VirtualThreadId)),
    ("jstack", stack(StackForm::Words, false, &[], Some(Text))),
    ("jstack_n", stack(StackForm::Words, false, &[Long], Some(Text))),
    ("jstack_full", stack(StackForm::Words, true, &[], Some(Text))),
    ("jstack_full_n", stack(StackForm::Words, true, &[Long], Some(Text))),
    ("print_jstack", stack(StackForm::Lines, false, &[], None)),
    ("print_jstack_n", stack(StackForm::Lines, false, &[Long], None)),
    ("print_jstack_full", stack(StackForm::Lines, true, &[], None)),
    ("print_jstack_full_n", stack(StackForm::Lines, true, &[Long], None)),
    ("__jstack", stack(StackForm::Words, false, &[Long, Long, Long], Some(Text))),
    ("__print_jstack", stack(StackForm::Lines, false, &[Long, Long, Long], None)),
    ("java_stack", stack(StackForm::Java, false, &[Long], Some(Text))),
    ("uid", fact(Fact::Uid)),
    ("gid", fact(Fact::Gid)),
    ("cpu", fact(Fact::Cpu)),
    ("target", fact(Fact::Target)),
    ("stp_pid", fact(Fact::OwnPid)),
    ("lost_events", fact(Fact::LostEvents)),
    ("is_unhooked", library(Function::IsUnhooked, &[Text, Text, Text], Long)),
    ("__coverage_family", fact(Fact::CoverageFamily)),
    ("__coverage_change", fact(Fact::CoverageChange)),
    ("__gap_count_scale", fact(Fact::GapCountScale)),
    ("__gap_time_scale", fact(Fact::GapTimeScale)),
    ("__call_completed", library(Function::Call(CallFact::Completed), &[], Long)),
    ("__call_depth", library(Function::Call(CallFact::Depth), &[], Long)),
    ("__call_elapsed_ns", library(Function::Call(CallFact::ElapsedNs), &[], Long)),
    ("__call_cpu_ns", library(Function::Call(CallFact::CpuNs), &[], Long)),
    ("call_tree", library(Function::Call(CallFact::Tree), &[], Text)),
    ("print_call_tree", fixed(Builtin::Library(Function::Call(CallFact::Tree)), &[], None)),
    ("execname", library(Function::Execname, &[], Text)),
    ("java_thread_name", library(Function::JavaThreadName, &[], Text)),
    ("pn", library(Function::ProbeName, &[], Text)),
    ("pp", library(Function::ProbePoint, &[], Text)),
    ("__wait_kind", fixed(Builtin::OwnValue(0), &[], Some(Text))),
    ("__wait_class", fixed(Builtin::OwnValue(1), &[], Some(Text))),
    ("__wait_elapsed_ns", fixed(Builtin::OwnValue(2), &[], Some(Long))),
    ("__corrected", fixed(Builtin::Corrected, &[Long], Some(Long))),
    ("gc_collector", fixed(Builtin::Pause(PauseFact::Collector), &[], Some(Text))),
    ("gc_kind", fixed(Builtin::Pause(PauseFact::Kind), &[], Some(Text))),
    ("gc_cause", fixed(Builtin::Pause(PauseFact::Cause), &[], Some(Text))),
    ("gettimeofday_ns", clock(true, 1)),
    ("gettimeofday_us", clock(true, 1000)),
    ("gettimeofday_ms", clock(true, 1_000_000)),
    ("gettimeofday_s", clock(true, 1_000_000_000)),
    ("local_clock_ns", clock(false, 1)),
    ("local_clock_us", clock(false, 1000)),
    ("local_clock_ms", clock(false, 1_000_000)),
    ("local_clock_s", clock(false, 1_000_000_000)),
    ("cpu_clock_ns", Signature { parameters: Some(&[Long]), required: 1, ..clock(false, 1) }),
    ("cpu_clock_us", Signature { parameters: Some(&[Long]), required: 1, ..clock(false, 1000) }),
    ("cpu_clock_ms", Signature { parameters: Some(&[Long]), required: 1, ..clock(false, 1_000_000) }),
    ("cpu_clock_s", Signature { parameters: Some(&[Long]), required: 1, ..clock(false, 1_000_000_000) }),
    ("ktime_get_ns", clock(false, 1)),
    ("get_cycles", clock(false, 1)),
    ("ctime", text(TextFunction::Ctime { local: false }, &[Long], Text)),
    ("tz_ctime", text(TextFunction::Ctime { local: true }, &[Long], Text)),
    ("thread_indent", indent(true, Text)),
    ("thread_indent_depth", indent(true, Long)),
    ("indent", indent(false, Text)),
    ("indent_depth", indent(false, Long)),
    ("randint", library(Function::Random, &[Long], Long)),
    ("strlen", text(TextFunction::Length, &[Text], Long)),
    ("substr", text(TextFunction::Substring, &[Text, Long, Long], Text)),
    ("stringat", text(TextFunction::ByteAt, &[Text, Long], Long)),
    ("strpos", text(TextFunction::Position, &[Text, Text], Long)),
    ("isinstr", text(TextFunction::Contains, &[Text, Text], Long)),
    ("str_replace", text(TextFunction::Replace, &[Text, Text, Text], Text)),
    ("strtol", text(TextFunction::ParseLong, &[Text, Long], Long)),
    ("tokenize", text(TextFunction::Tokenize, &[Text, Text], Text)),
    ("text_strn", text(TextFunction::Escape, &[Text, Long, Long], Text)),
    ("syscall_name", text(TextFunction::SyscallName, &[Long], Text)),
    ("syscall_num", text(TextFunction::SyscallNumber, &[Text], Long)),
    ("returnval", fixed(Builtin::ReturnValue, &[], Some(Long))),
    ("matched", library(Function::Matched, &[Long], Text)),
    ("ngroups", library(Function::GroupCount, &[], Long)),
    ("user_string", read_text(&[Long, Text], 1, Unreadable::Error)),
    ("user_string2", read_text(&[Long, Text], 2, Unreadable::Error)),
    ("user_string_warn", read_text(&[Long, Text], 1, Unreadable::Warning)),
    ("user_string2_warn", read_text(&[Long, Text], 2, Unreadable::Warning)),
    ("user_string_nofault", read_text(&[Long], 1, Unreadable::Empty)),
    ("user_string_quoted", read_text(&[Long], 1, Unreadable::Unquoted)),
    ("user_string_n", read_text(&[Long, Long, Text], 2, Unreadable::Error)),
    ("user_string_n2", read_text(&[Long, Long, Text], 3, Unreadable::Error)),
    ("user_string_n_warn", read_text(&[Long, Long, Text], 2, Unreadable::Warning)),
    ("user_string2_n_warn", read_text(&[Long, Long, Text], 3, Unreadable::Warning)),
    ("user_string_n_nofault", read_text(&[Long, Long], 2, Unreadable::Empty)),
    ("user_string_n_quoted", read_text(&[Long, Long], 2, Unreadable::Unquoted)),
];

/// With their sizes. Each may also end in `_warn` or `_error`.
const INTEGER_READS: &[(&str, u8)] = &[
    ("user_char", 1),
    ("user_short", 2),
    ("user_ushort", 2),
    ("user_int", 4),
    ("user_long", 8),
    ("user_ulong", 8),
    ("user_int8", 1),
    ("user_uint8", 1),
    ("user_int16", 2),
    ("user_uint16", 2),
    ("user_int32", 4),
    ("user_uint32", 4),
    ("user_int64", 8),
    ("user_uint64", 8),
];

/// SystemTap's functions that are missing here, which must not be taken for misspellings.
const UNSUPPORTED: &str = "*backtrace cmdline_* egid env_var errno_str euid kernel_* pexecname pid2* ppid \
    print_*stack probefunc set_* system target_set_* task_* user_buffer_* user_string_*utf* usym*";

impl Signature {
    /// Whether a call may be dropped when its value is unused.
    pub fn is_pure(self) -> bool {
        let changes_state = matches!(
            self.builtin,
            Builtin::Library(Function::Indent { .. } | Function::Text(TextFunction::Tokenize))
        );
        self.result.is_some() && !changes_state
    }
}

pub fn resolve(function: &Name, arguments: &[Expr]) -> Result<Signature> {
    let signature = find(&function.text).ok_or_else(|| unknown(function, []))?;
    let (least, given) = (signature.required, arguments.len());
    let expected = match signature.parameters {
        Some(types) if (least..=types.len()).contains(&given) => return Ok(signature),
        Some(types) if least == types.len() => count_of_arguments(least),
        Some(types) => format!("{least} or {} arguments", types.len()),
        None if given >= least => return Ok(signature),
        None => format!("at least {}", count_of_arguments(least)),
    };
    Err(Diagnostic::new(function.span, format!("`{}` takes {expected}, not {given}", function.text)))
}

pub fn find(name: &str) -> Option<Signature> {
    SIGNATURES.iter().find(|(known, _)| *known == name).map(|(_, signature)| *signature).or_else(|| {
        let (stem, unreadable) = match name.strip_suffix("_warn") {
            Some(stem) => (stem, Unreadable::Warning),
            None => (name.strip_suffix("_error").unwrap_or(name), Unreadable::Error),
        };
        let &(_, bytes) = INTEGER_READS.iter().find(|(known, _)| *known == stem)?;
        let signed = !stem.starts_with("user_u");
        Some(fixed(Builtin::ReadLong { bytes, signed, unreadable }, &[Long], Some(Long)))
    })
}

/// `defined` are the functions that have bodies.
pub fn unknown<'a>(Name { text, span }: &Name, defined: impl IntoIterator<Item = &'a str>) -> Diagnostic {
    if UNSUPPORTED.split(' ').any(|pattern| super::glob::matches(pattern, text)) {
        return Diagnostic::unsupported(*span, format!("the function `{text}`"));
    }
    let built_in = SIGNATURES.iter().map(|known| known.0).chain(INTEGER_READS.iter().map(|known| known.0));
    Diagnostic::new(*span, format!("there is no function `{text}`")).suggest(text, built_in.chain(defined))
}

pub fn count_of_arguments(count: usize) -> String {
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
