//! The syntax tree. The parser bounds its depth, so it may be walked recursively.

use std::cmp::Ordering;
use std::fmt;
use std::rc::Rc;

use crate::source::Span;

/// A script's strings are bytes, as SystemTap's are: widths and precisions count bytes.
pub type Bytes = Rc<[u8]>;

#[derive(Debug, Default)]
pub struct File {
    pub globals: Vec<Global>,
    pub functions: Vec<Function>,
    pub aliases: Vec<AliasDefinition>,
    pub probes: Vec<Probe>,
}

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Literal {
    Long(i64),
    String(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Long,
    String,
    /// Only a global, or an element of a global array, can be a statistic.
    Statistic,
}

#[derive(Debug)]
pub struct Global {
    pub name: Name,
    pub initial: Option<Literal>,
    /// The `10` of `a[10]`.
    pub size: Option<usize>,
    /// `a%`: a full array drops its oldest element.
    pub wraps: bool,
    pub private: bool,
}

#[derive(Debug)]
pub struct Function {
    pub name: Name,
    pub parameters: Vec<(Name, Option<Type>)>,
    pub result: Option<Type>,
    /// Among functions of one name and parameter count, the lowest is tried first.
    pub priority: Option<i64>,
    pub private: bool,
    pub body: Body,
}

#[derive(Debug)]
pub struct AliasDefinition {
    /// Dotted, and never empty.
    pub names: Vec<Name>,
    /// The inside of the `/** */` comment above it.
    pub doc: Option<String>,
    pub points: Vec<Point>,
    pub prologue: Body,
    pub epilogue: Body,
}

#[derive(Debug)]
pub struct Probe {
    pub points: Vec<Point>,
    pub body: Body,
}

/// Such as `hotspot.gc_*` or `process("libjvm.so").mark("gc__begin")?`.
#[derive(Clone, Debug)]
pub struct Point {
    /// The components' names, joined by dots: `process.mark`.
    pub path: String,
    /// One for each component.
    pub arguments: Vec<Option<Literal>>,
    /// `?` or `!`.
    pub optional: bool,
    /// `!`: if this point exists, the rest of its list is ignored.
    pub sufficient: bool,
    /// Shared among the points of one brace expansion.
    pub condition: Option<Rc<Condition>>,
    pub span: Span,
}

impl Point {
    pub fn has_arguments(&self) -> bool {
        self.arguments.iter().any(Option::is_some)
    }

    /// This point's components, then all of `ending`.
    pub fn followed_by(&self, ending: &Self, span: Span) -> Self {
        let path = [self.path.as_str(), &ending.path].join(".");
        Self { path, arguments: [&self.arguments[..], &ending.arguments].concat(), span, ..ending.clone() }
    }
}

/// The `if (...)` after a probe point.
#[derive(Debug)]
pub struct Condition {
    pub test: Expr,
    pub tokens: usize,
}

#[derive(Debug, Default)]
pub struct Body {
    pub statements: Vec<Statement>,
    /// The body's size, which counts again for each probe point that uses it.
    pub tokens: usize,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Expression(Expr),
    Block(Vec<Statement>),
    /// A whole `else if` chain, kept flat so that its length costs no stack.
    If {
        branches: Vec<(Expr, Statement)>,
        otherwise: Option<Box<Statement>>,
    },
    Loop(Box<Loop>),
    Foreach(Box<Foreach>),
    Break(Span),
    Continue(Span),
    Next(Span),
    Return(Option<Expr>, Span),
    Delete(Place),
    Try {
        body: Box<Statement>,
        message: Option<Name>,
        handler: Box<Statement>,
        span: Span,
    },
}

/// `while`, or `for` without its first clause.
#[derive(Clone, Debug)]
pub struct Loop {
    pub condition: Option<Expr>,
    pub step: Option<Expr>,
    pub body: Statement,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Foreach {
    pub value: Option<Name>,
    pub keys: Vec<Name>,
    /// An [`ExprKind::Member`] for an array or a slice of one, or else an [`ExprKind::Histogram`].
    pub over: Expr,
    pub sort: Option<Sort>,
    pub limit: Option<Expr>,
    pub body: Statement,
    pub span: Span,
}

#[derive(Clone, Copy, Debug)]
pub struct Sort {
    pub by: SortBy,
    pub descending: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum SortBy {
    Key(usize),
    /// For statistics, their count.
    Value,
    Extracted(Extractor),
}

/// A variable, or with keys an element or a slice of an array.
#[derive(Clone, Debug)]
pub struct Place {
    pub name: Name,
    pub keys: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    /// The number of operators on the longest path down.
    pub height: usize,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Literal),
    Variable(Place),
    /// `$argN`.
    Argument(u8),
    /// Any other word that starts with `$`.
    Context(String),
    /// `*` among keys.
    Wildcard,
    Unary(Unary, Box<Expr>),
    Binary(Binary, Box<Expr>, Box<Expr>),
    Conditional {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// `=`, or with an operator `+=` and its like.
    Assign {
        target: Place,
        operator: Option<Binary>,
        value: Box<Expr>,
    },
    /// `++` and `--`.
    Step {
        target: Place,
        by: i64,
        postfix: bool,
    },
    /// `<<<`.
    Accumulate {
        target: Place,
        value: Box<Expr>,
    },
    /// `[keys] in array`.
    Member(Place),
    /// `=~`.
    Match {
        subject: Box<Expr>,
        pattern: Bytes,
    },
    /// `@count` and its like. `shift` is the second argument of `@variance`.
    Extract {
        extractor: Extractor,
        source: Place,
        shift: i64,
    },
    Histogram(Place, Buckets),
    /// `@hist_log(s)[index]`.
    Bucket {
        histogram: Box<Expr>,
        index: Box<Expr>,
    },
    Defined(Box<Expr>),
    ChooseDefined(Box<Expr>, Box<Expr>),
    ProbeWrite(String),
    /// `@entry`. Linking splits it into the next two.
    Entry(Box<Expr>),
    /// At a call's entry, keeps a value for its return.
    Save(EntryValue, Box<Expr>),
    Saved(EntryValue),
    /// Once linked, only a built-in function is called this way.
    Call {
        function: Name,
        arguments: Vec<Expr>,
    },
    /// A call of a script-level function, after linking.
    Invoke {
        routine: usize,
        arguments: Vec<Expr>,
    },
}

/// One use of `@entry`: the routine that saves it, and its position among that routine's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryValue {
    pub routine: usize,
    pub position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extractor {
    Count,
    Sum,
    Min,
    Max,
    Average,
    Variance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buckets {
    Logarithmic,
    Linear { start: i64, stop: i64, step: i64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Plus,
    Negate,
    Not,
    Complement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Arithmetic(Arithmetic),
    Compare(Comparison),
    And,
    Or,
    Concatenate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitXor,
    BitOr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Statement {
    pub const EMPTY: Self = Self::Block(Vec::new());

    /// The two sides of a statement of the form `variable = value`.
    pub fn as_assignment(&self) -> Option<(&Name, &Expr)> {
        match self {
            Self::Expression(Expr { kind: ExprKind::Assign { target, operator: None, value }, .. })
                if target.keys.is_empty() =>
            {
                Some((&target.name, value))
            }
            _ => None,
        }
    }
}

impl Expr {
    /// Makes a node for the compiler. It adds too little height to count.
    pub fn synthetic(kind: ExprKind, span: Span) -> Self {
        Self { kind, span, height: 0 }
    }
}

impl ExprKind {
    pub fn long(value: impl Into<i64>) -> Self {
        Self::Literal(Literal::Long(value.into()))
    }

    pub fn string(value: &str) -> Self {
        Self::Literal(Literal::String(value.as_bytes().into()))
    }
}

impl Literal {
    pub fn value_type(&self) -> Type {
        match self {
            Self::Long(_) => Type::Long,
            Self::String(_) => Type::String,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Long => "a long",
            Self::String => "a string",
            Self::Statistic => "a statistic",
        })
    }
}

impl Comparison {
    pub fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }
}
