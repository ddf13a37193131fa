//! The types that the file declares. Names, and the order of fields, are those of `jfr metadata` on JDK 25.
//!
//! Some readers take fields by position, so most fields that have no value are still declared.

/// A type's id is its number here. The first two ids are those of the metadata and of a checkpoint.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::enum_variant_names, reason = "these are the JDK's names")]
pub enum Type {
    Boolean = 2,
    Int,
    Long,
    String,
    Label,
    Category,
    ContentType,
    Timestamp,
    Timespan,
    DataAmount,
    MemoryAddress,
    Symbol,
    FrameType,
    ThreadState,
    ThreadGroup,
    Thread,
    ClassLoader,
    Package,
    Class,
    Method,
    StackFrame,
    StackTrace,
    Reference,
    OldObject,
    OldObjectGcRoot,
    JvmInformation,
    ActiveSetting,
    ExecutionSample,
    WallClockSample,
    ObjectAllocationSample,
    OldObjectSample,
    JavaMonitorEnter,
    ThreadPark,
    JavaExceptionThrow,
    GcPhasePause,
    ExecuteVmOperation,
    Compilation,
}

/// What a field holds.
#[derive(Clone, Copy)]
pub enum Holds {
    Value(Type),
    Array(Type),
    /// The id of a constant.
    Constant(Type),
    /// A `long`, with the annotation and the value that give its unit.
    Quantity(Type, Option<&'static str>),
}

/// Its name, its label and what it holds.
pub type Field = (&'static str, &'static str, Holds);

#[derive(Clone, Copy)]
pub enum Kind {
    Plain,
    /// Readers show it as its one field.
    Simple,
    Annotation,
    /// An annotation that gives a number its meaning.
    ContentType,
    /// It has a label and a category.
    Event(&'static str, &'static [&'static str]),
}

use Holds::{Array, Constant, Quantity, Value};
use Kind::{Annotation, Event, Plain, Simple};

const TEXT: Holds = Value(Type::String);
const BOOLEAN: Holds = Value(Type::Boolean);
const INT: Holds = Value(Type::Int);
const LONG: Holds = Value(Type::Long);
const SYMBOL: Holds = Constant(Type::Symbol);
const CLASS: Holds = Constant(Type::Class);
const TIME: Holds = Quantity(Type::Timestamp, Some("TICKS"));
const TICKS: Holds = Quantity(Type::Timespan, Some("TICKS"));
const DATE: Holds = Quantity(Type::Timestamp, Some("MILLISECONDS_SINCE_EPOCH"));
const BYTES: Holds = Quantity(Type::DataAmount, Some("BYTES"));
const ADDRESS: Holds = Quantity(Type::MemoryAddress, None);

const VALUE: &[Field] = &[("value", "Value", TEXT)];
const START_TIME: Field = ("startTime", "Start Time", TIME);
const DURATION: Field = ("duration", "Duration", TICKS);
const EVENT_THREAD: Field = ("eventThread", "Event Thread", Constant(Type::Thread));
const SAMPLED_THREAD: Field = ("sampledThread", "Thread", Constant(Type::Thread));
const STACK_TRACE: Field = ("stackTrace", "Stack Trace", Constant(Type::StackTrace));
const STATE: Field = ("state", "Thread State", Constant(Type::ThreadState));
const NAME: Field = ("name", "Name", SYMBOL);
const MODIFIERS: Field = ("modifiers", "Access Modifiers", INT);
const HIDDEN: Field = ("hidden", "Hidden", BOOLEAN);

const JVM: &str = "Java Virtual Machine";
const PROFILING: &[&str] = &[JVM, "Profiling"];
const APPLICATION: &[&str] = &["Java Application"];

#[rustfmt::skip]
pub const DECLARATIONS: &[(Type, &str, Kind, &[Field])] = &[
    (Type::Boolean, "boolean", Plain, &[]),
    (Type::Int, "int", Plain, &[]),
    (Type::Long, "long", Plain, &[]),
    (Type::String, "java.lang.String", Plain, &[]),
    (Type::Label, "jdk.jfr.Label", Annotation, VALUE),
    (Type::Category, "jdk.jfr.Category", Annotation, &[("value", "Value", Array(Type::String))]),
    (Type::ContentType, "jdk.jfr.ContentType", Annotation, &[]),
    (Type::Timestamp, "jdk.jfr.Timestamp", Kind::ContentType, VALUE),
    (Type::Timespan, "jdk.jfr.Timespan", Kind::ContentType, VALUE),
    (Type::DataAmount, "jdk.jfr.DataAmount", Kind::ContentType, VALUE),
    (Type::MemoryAddress, "jdk.jfr.MemoryAddress", Kind::ContentType, &[]),
    (Type::Symbol, "jdk.types.Symbol", Simple, &[("string", "String", TEXT)]),
    (Type::FrameType, "jdk.types.FrameType", Simple, &[("description", "Description", TEXT)]),
    (Type::ThreadState, "jdk.types.ThreadState", Simple, &[("name", "Name", TEXT)]),
    (Type::ThreadGroup, "jdk.types.ThreadGroup", Plain, &[
        ("parent", "Parent", Constant(Type::ThreadGroup)), ("name", "Name", TEXT),
    ]),
    (Type::Thread, "java.lang.Thread", Plain, &[
        ("osName", "OS Thread Name", TEXT), ("osThreadId", "OS Thread Id", LONG),
        ("javaName", "Java Thread Name", TEXT), ("javaThreadId", "Java Thread Id", LONG),
        ("group", "Java Thread Group", Constant(Type::ThreadGroup)),
    ]),
    (Type::ClassLoader, "jdk.types.ClassLoader", Plain, &[("type", "Type", CLASS), NAME]),
    (Type::Package, "jdk.types.Package", Plain, &[NAME]),
    (Type::Class, "java.lang.Class", Plain, &[
        ("classLoader", "Class Loader", Constant(Type::ClassLoader)), NAME,
        ("package", "Package", Constant(Type::Package)), MODIFIERS, HIDDEN,
    ]),
    (Type::Method, "jdk.types.Method", Plain, &[
        ("type", "Type", CLASS), NAME, ("descriptor", "Descriptor", SYMBOL), MODIFIERS, HIDDEN,
    ]),
    (Type::StackFrame, "jdk.types.StackFrame", Plain, &[
        ("method", "Java Method", Constant(Type::Method)), ("lineNumber", "Line Number", INT),
        ("bytecodeIndex", "Bytecode Index", INT), ("type", "Frame Type", Constant(Type::FrameType)),
    ]),
    (Type::StackTrace, "jdk.types.StackTrace", Plain, &[
        ("truncated", "Truncated", BOOLEAN), ("frames", "Stack Frames", Array(Type::StackFrame)),
    ]),
    (Type::Reference, "jdk.types.Reference", Plain, &[("object", "Object", Constant(Type::OldObject))]),
    (Type::OldObject, "jdk.types.OldObject", Plain, &[
        ("address", "Memory Address", ADDRESS), ("type", "Java Class", CLASS),
        ("description", "Object Description", TEXT), ("referrer", "Referrer Object", Constant(Type::Reference)),
    ]),
    (Type::OldObjectGcRoot, "jdk.types.OldObjectGcRoot", Plain, &[("description", "Root Description", TEXT)]),
    (Type::JvmInformation, "jdk.JVMInformation", Event("JVM Information", &[JVM]), &[
        START_TIME, ("jvmName", "JVM Name", TEXT), ("jvmVersion", "JVM Version", TEXT),
        ("jvmArguments", "JVM Command Line Arguments", TEXT), ("jvmFlags", "JVM Settings File Arguments", TEXT),
        ("javaArguments", "Java Application Arguments", TEXT),
        ("pid", "Process Identifier", LONG),
    ]),
    (Type::ActiveSetting, "jdk.ActiveSetting", Event("Recording Setting", &["Flight Recorder"]), &[
        START_TIME, ("id", "Event Id", LONG), ("name", "Setting Name", TEXT), ("value", "Setting Value", TEXT),
    ]),
    (Type::ExecutionSample, "jdk.ExecutionSample", Event("Method Profiling Sample", PROFILING), &[
        START_TIME, SAMPLED_THREAD, STACK_TRACE, STATE,
    ]),
    // The JDK has no sample of a blocked thread. This one is async-profiler's.
    (Type::WallClockSample, "profiler.WallClockSample", Event("Wall Clock Sample", PROFILING), &[
        START_TIME, SAMPLED_THREAD, STACK_TRACE, STATE, ("samples", "Samples", INT),
    ]),
    (Type::ObjectAllocationSample, "jdk.ObjectAllocationSample", Event("Object Allocation Sample", APPLICATION), &[
        START_TIME, EVENT_THREAD, STACK_TRACE, ("objectClass", "Object Class", CLASS), ("weight", "Sample Weight", BYTES),
    ]),
    (Type::OldObjectSample, "jdk.OldObjectSample", Event("Old Object Sample", PROFILING), &[
        START_TIME, DURATION, EVENT_THREAD, STACK_TRACE, ("allocationTime", "Allocation Time", TIME),
        ("objectSize", "Object Size", BYTES), ("objectAge", "Object Age", TICKS),
        ("lastKnownHeapUsage", "Last Known Heap Usage", BYTES), ("object", "Object", Constant(Type::OldObject)),
        ("arrayElements", "Array Elements", INT), ("root", "GC Root", Constant(Type::OldObjectGcRoot)),
    ]),
    (Type::JavaMonitorEnter, "jdk.JavaMonitorEnter", Event("Java Monitor Blocked", APPLICATION), &[
        START_TIME, DURATION, EVENT_THREAD, STACK_TRACE, ("monitorClass", "Monitor Class", CLASS),
        ("previousOwner", "Previous Monitor Owner", Constant(Type::Thread)), ("address", "Monitor Address", ADDRESS),
    ]),
    (Type::ThreadPark, "jdk.ThreadPark", Event("Java Thread Park", APPLICATION), &[
        START_TIME, DURATION, EVENT_THREAD, STACK_TRACE, ("parkedClass", "Class Parked On", CLASS),
        ("timeout", "Park Timeout", Quantity(Type::Timespan, Some("NANOSECONDS"))), ("until", "Park Until", DATE),
        ("address", "Address of Object Parked", ADDRESS),
    ]),
    (Type::JavaExceptionThrow, "jdk.JavaExceptionThrow", Event("Java Exception", APPLICATION), &[
        START_TIME, EVENT_THREAD, STACK_TRACE, ("message", "Message", TEXT), ("thrownClass", "Class", CLASS),
    ]),
    (Type::GcPhasePause, "jdk.GCPhasePause", Event("GC Phase Pause", &[JVM, "GC", "Phases"]), &[
        START_TIME, DURATION, EVENT_THREAD, ("gcId", "GC Identifier", INT), ("name", "Name", TEXT),
    ]),
    (Type::ExecuteVmOperation, "jdk.ExecuteVMOperation", Event("VM Operation", &[JVM, "Runtime"]), &[
        START_TIME, DURATION, EVENT_THREAD, ("operation", "Operation", TEXT), ("safepoint", "At Safepoint", BOOLEAN),
    ]),
    (Type::Compilation, "jdk.Compilation", Event("Compilation", &[JVM, "Compiler"]), &[
        START_TIME, DURATION, EVENT_THREAD, ("compileId", "Compilation Identifier", INT), ("compiler", "Compiler", TEXT),
        ("method", "Method", Constant(Type::Method)),
    ]),
];
