//! Ways to visit a syntax tree. This is the one place that knows what each kind of node contains.

use super::ast::{Expr, ExprKind, Foreach, Loop, Name, Place, Statement};

/// What a mention of a variable does to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VariableUse {
    Read,
    Write,
    /// `+=`, `++` and their like.
    Update,
}

/// Defines the shared or the mutable form of the accessors.
macro_rules! accessors {
    ($operands:ident, $parts:ident $(, $mut:tt)?) => {
        impl ExprKind {
            pub fn $operands(&$($mut)? self) -> Vec<&$($mut)? Expr> {
                match self {
                    Self::Literal(_) | Self::Argument(_) | Self::Context(_) | Self::Wildcard | Self::ProbeWrite(_) => {
                        Vec::new()
                    }
                    Self::Saved(_) => Vec::new(),
                    Self::Entry(only) | Self::Save(_, only) => vec![only],
                    Self::Unary(_, only) | Self::Match { subject: only, .. } | Self::Defined(only) => vec![only],
                    Self::Binary(_, first, second)
                    | Self::Bucket { histogram: first, index: second }
                    | Self::ChooseDefined(first, second) => vec![first, second],
                    Self::Conditional { condition, then, otherwise } => vec![condition, then, otherwise],
                    Self::Assign { target, value, .. } | Self::Accumulate { target, value } => {
                        (&$($mut)? target.keys).into_iter().chain([&$($mut)? **value]).collect()
                    }
                    Self::Variable(Place { keys: listed, .. })
                    | Self::Step { target: Place { keys: listed, .. }, .. }
                    | Self::Member(Place { keys: listed, .. })
                    | Self::Extract { source: Place { keys: listed, .. }, .. }
                    | Self::Histogram(Place { keys: listed, .. }, _)
                    | Self::Call { arguments: listed, .. }
                    | Self::Invoke { arguments: listed, .. } => Vec::from_iter(listed),
                }
            }
        }

        impl Statement {
            /// The expressions and the statements directly inside.
            pub fn $parts(&$($mut)? self) -> (Vec<&$($mut)? Expr>, Vec<&$($mut)? Statement>) {
                match self {
                    Self::Expression(expr) => (vec![expr], Vec::new()),
                    Self::Block(statements) => (Vec::new(), Vec::from_iter(statements)),
                    Self::If { branches, otherwise } => {
                        let (conditions, mut inner): (Vec<_>, Vec<_>) =
                            IntoIterator::into_iter(branches).map(|(condition, then)| (condition, then)).unzip();
                        inner.extend(IntoIterator::into_iter(otherwise).map(|last| &$($mut)? **last));
                        (conditions, inner)
                    }
                    Self::Loop(repeated) => {
                        let Loop { condition, step, body, .. } = &$($mut)? **repeated;
                        (IntoIterator::into_iter(condition).chain(step).collect(), vec![body])
                    }
                    Self::Foreach(foreach) => {
                        let Foreach { over, limit, body, .. } = &$($mut)? **foreach;
                        (std::iter::once(over).chain(limit).collect(), vec![body])
                    }
                    Self::Break(_) | Self::Continue(_) | Self::Next(_) => (Vec::new(), Vec::new()),
                    Self::Return(value, _) => (Vec::from_iter(value), Vec::new()),
                    Self::Delete(Place { keys, .. }) => (Vec::from_iter(keys), Vec::new()),
                    Self::Try { body, handler, .. } => (Vec::new(), vec![body, handler]),
                }
            }
        }
    };
}

accessors!(operands, parts);
accessors!(operands_mut, parts_mut, mut);

impl Statement {
    /// Visits this statement and every one inside it.
    pub fn walk_statements<'a>(&'a self, visit: &mut impl FnMut(&'a Statement)) {
        visit(self);
        self.parts().1.into_iter().for_each(|inner| inner.walk_statements(visit));
    }

    /// Visits every expression inside, at any depth.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        self.walk_statements(&mut |statement| {
            statement.parts().0.into_iter().for_each(|expr| expr.walk(visit))
        });
    }

    /// Visits every mention of a variable, at any depth.
    pub fn walk_variables<'a>(&'a self, visit: &mut impl FnMut(&'a Name, VariableUse)) {
        self.walk_statements(&mut |statement| {
            match statement {
                Self::Foreach(foreach) => {
                    foreach
                        .value
                        .iter()
                        .chain(&foreach.keys)
                        .for_each(|name| visit(name, VariableUse::Write));
                }
                Self::Delete(Place { name, .. }) | Self::Try { message: Some(name), .. } => {
                    visit(name, VariableUse::Write);
                }
                _ => {}
            }
            statement.parts().0.into_iter().for_each(|expr| expr.walk_variables(visit));
        });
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

    pub fn walk_variables<'a>(&'a self, visit: &mut impl FnMut(&'a Name, VariableUse)) {
        self.walk(&mut |expr| {
            if let Some((name, variable_use)) = expr.kind.variable_use() {
                visit(name, variable_use);
            }
        });
    }
}

impl ExprKind {
    /// The variable that this node itself names.
    pub fn variable_use(&self) -> Option<(&Name, VariableUse)> {
        let (place, variable_use) = match self {
            Self::Variable(place)
            | Self::Member(place)
            | Self::Extract { source: place, .. }
            | Self::Histogram(place, _) => (place, VariableUse::Read),
            Self::Assign { target, operator: None, .. } => (target, VariableUse::Write),
            Self::Assign { target, .. } | Self::Step { target, .. } | Self::Accumulate { target, .. } => {
                (target, VariableUse::Update)
            }
            _ => return None,
        };
        Some((&place.name, variable_use))
    }
}
