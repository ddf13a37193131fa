//! The syntax tree. The parser bounds its depth, so it may be walked recursively.

use std::rc::Rc;

use crate::script::source::Span;

/// A script's strings are bytes, as SystemTap's are: widths and precisions count bytes.
pub type Bytes = Rc<[u8]>;

#[derive(Debug, Default)]
pub struct File {
    pub globals: Vec<Global>,
    pub aliases: Vec<AliasDefinition>,
    pub probes: Vec<Probe>,
}

#[derive(Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Literal {
    Long(i64),
    String(Bytes),
}

#[derive(Debug)]
pub struct Global {
    pub name: Name,
    pub initial: Option<Literal>,
}

#[derive(Debug)]
pub struct AliasDefinition {
    /// Dotted, and never empty.
    pub names: Vec<Name>,
    /// The inside of the `/** */` comment above it.
    pub doc: Option<String>,
    pub points: Vec<Point>,
    pub prologue: Body,
}

#[derive(Debug)]
pub struct Probe {
    pub points: Vec<Point>,
    pub body: Body,
}

/// Such as `hotspot.gc_*` or `process("libjvm.so").mark("gc__begin")?`.
#[derive(Debug)]
pub struct Point {
    /// The components' names, joined by dots: `process.mark`.
    pub path: String,
    /// One for each component.
    pub arguments: Vec<Option<Literal>>,
    pub optional: bool,
    pub span: Span,
}

impl Point {
    pub fn has_arguments(&self) -> bool {
        self.arguments.iter().any(Option::is_some)
    }
}

#[derive(Debug)]
pub struct Body {
    pub statements: Vec<Statement>,
    /// Its size, which each probe point that uses it pays again.
    pub tokens: usize,
}

#[derive(Debug)]
pub enum Statement {
    Expression(Expr),
    Block(Vec<Statement>),
    /// A whole `else if` chain, kept flat so that its length costs no stack.
    If {
        branches: Vec<(Expr, Statement)>,
        otherwise: Option<Box<Statement>>,
    },
    Next,
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    /// The number of operators on the longest path down.
    pub height: usize,
}

#[derive(Debug)]
pub enum ExprKind {
    Literal(Literal),
    Variable(String),
    /// `$argN`.
    Argument(u8),
    Unary(Unary, Box<Expr>),
    Binary(Binary, Box<Expr>, Box<Expr>),
    Conditional {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// `=`, or with an operator `+=` and its like.
    Assign {
        target: Name,
        operator: Option<Binary>,
        value: Box<Expr>,
    },
    /// `++` and `--`.
    Step {
        target: Name,
        by: i64,
        postfix: bool,
    },
    Call {
        function: Name,
        arguments: Vec<Expr>,
    },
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
    /// The two sides of a statement of the form `variable = value`.
    pub fn as_assignment(&self) -> Option<(&Name, &Expr)> {
        match self {
            Self::Expression(Expr { kind: ExprKind::Assign { target, operator: None, value }, .. }) => {
                Some((target, value))
            }
            _ => None,
        }
    }

    /// Visits every expression inside, at any depth.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        match self {
            Self::Expression(expr) => expr.walk(visit),
            Self::Block(statements) => statements.iter().for_each(|statement| statement.walk(visit)),
            Self::If { branches, otherwise } => {
                for (condition, then) in branches {
                    condition.walk(visit);
                    then.walk(visit);
                }
                otherwise.iter().for_each(|statement| statement.walk(visit));
            }
            Self::Next => {}
        }
    }
}

impl Expr {
    /// Visits this expression and every one inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        for operand in self.kind.operands() {
            operand.walk(visit);
        }
    }
}

impl ExprKind {
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        let (fixed, listed): ([Option<&Expr>; 3], &[Expr]) = match self {
            Self::Literal(_) | Self::Variable(_) | Self::Argument(_) | Self::Step { .. } => ([None; 3], &[]),
            Self::Unary(_, operand) | Self::Assign { value: operand, .. } => {
                ([Some(operand), None, None], &[])
            }
            Self::Binary(_, left, right) => ([Some(left), Some(right), None], &[]),
            Self::Conditional { condition, then, otherwise } => {
                ([Some(condition), Some(then), Some(otherwise)], &[])
            }
            Self::Call { arguments, .. } => ([None; 3], arguments),
        };
        fixed.into_iter().flatten().chain(listed)
    }

    /// The variable that this expression itself writes.
    pub fn target(&self) -> Option<&Name> {
        match self {
            Self::Assign { target, .. } | Self::Step { target, .. } => Some(target),
            _ => None,
        }
    }
}
