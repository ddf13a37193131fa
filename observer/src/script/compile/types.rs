//! Type inference. A variable has one type for its whole life, which any of its uses may settle.
//!
//! Variables that must agree are merged into one class, so the order of their uses does not matter.

use std::fmt;

use rustc_hash::FxHashMap;

use super::builtin::{self, Parameters};
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::format::{Notation, Segment, Size};
use crate::script::syntax::ast::{Arithmetic, Binary, Expr, ExprKind, Global, Literal, Name, Statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Long,
    String,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Long => "a long",
            Self::String => "a string",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Global,
    Handler(usize),
}

/// A member of a class: a variable, or one of the two types themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Term(usize);

const LONG: Term = Term(0);
const STRING: Term = Term(1);

impl From<Type> for Term {
    fn from(known: Type) -> Self {
        match known {
            Type::Long => LONG,
            Type::String => STRING,
        }
    }
}

struct Member {
    parent: Term,
    /// Of the class, at its root. Merging the smaller class into the larger keeps paths short.
    size: usize,
}

pub struct Types<'a> {
    members: Vec<Member>,
    variables: FxHashMap<(Scope, &'a str), Term>,
}

impl<'a> Types<'a> {
    pub fn new(globals: &'a [Global]) -> Result<Self> {
        let members = [LONG, STRING].map(|parent| Member { parent, size: 1 }).into();
        let mut types = Self { members, variables: FxHashMap::default() };
        for Global { name, initial } in globals {
            if types.is_global(&name.text) {
                return Err(Diagnostic::new(
                    name.span,
                    format!("the global `{}` is declared twice", name.text),
                ));
            }
            let term = match initial {
                Some(literal) => type_of_literal(literal).into(),
                None => types.fresh(),
            };
            types.variables.insert((Scope::Global, &name.text), term);
        }
        Ok(types)
    }

    pub fn is_global(&self, name: &str) -> bool {
        self.variables.contains_key(&(Scope::Global, name))
    }

    /// `None` when nothing in the script settles it.
    pub fn of_variable(&self, scope: Scope, name: &str) -> Option<Type> {
        self.known(*self.variables.get(&(self.scope_of(name, scope), name))?)
    }

    pub fn infer(&mut self, scope: Scope, statements: &[&'a Statement]) -> Result<()> {
        let mut inference = Inference { types: self, scope };
        statements.iter().try_for_each(|statement| inference.statement(statement))
    }

    fn scope_of(&self, name: &str, inside: Scope) -> Scope {
        if self.is_global(name) { Scope::Global } else { inside }
    }

    fn fresh(&mut self) -> Term {
        let term = Term(self.members.len());
        self.members.push(Member { parent: term, size: 1 });
        term
    }

    fn root(&self, mut term: Term) -> Term {
        while self.members[term.0].parent != term {
            term = self.members[term.0].parent;
        }
        term
    }

    fn known(&self, term: Term) -> Option<Type> {
        [Type::Long, Type::String].into_iter().find(|known| self.root((*known).into()) == self.root(term))
    }

    /// On a conflict, gives the two types.
    fn merge(&mut self, one: Term, other: Term) -> std::result::Result<(), (Type, Type)> {
        let mut roots = [self.root(one), self.root(other)];
        if roots[0] == roots[1] {
            return Ok(());
        }
        if let Some(conflict) = self.known(one).zip(self.known(other)) {
            return Err(conflict);
        }
        roots.sort_by_key(|root| self.members[root.0].size);
        let [smaller, larger] = roots;
        self.members[smaller.0].parent = larger;
        self.members[larger.0].size += self.members[smaller.0].size;
        Ok(())
    }
}

pub fn type_of_literal(literal: &Literal) -> Type {
    match literal {
        Literal::Long(_) => Type::Long,
        Literal::String(_) => Type::String,
    }
}

pub fn gives_no_value(function: &Name) -> Diagnostic {
    Diagnostic::new(function.span, format!("`{}` gives no value", function.text))
}

struct Inference<'t, 'a> {
    types: &'t mut Types<'a>,
    scope: Scope,
}

impl<'a> Inference<'_, 'a> {
    fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        match statement {
            Statement::Expression(Expr { kind: ExprKind::Call { function, arguments }, .. }) => {
                self.call(function, arguments).map(drop)
            }
            Statement::Expression(expr) => self.expr(expr).map(drop),
            Statement::Block(statements) => statements.iter().try_for_each(|inner| self.statement(inner)),
            Statement::If { branches, otherwise } => {
                for (condition, then) in branches {
                    self.expect(condition, LONG)?;
                    self.statement(then)?;
                }
                otherwise.iter().try_for_each(|inner| self.statement(inner))
            }
            Statement::Next => Ok(()),
        }
    }

    fn expr(&mut self, expr: &'a Expr) -> Result<Term> {
        match &expr.kind {
            ExprKind::Literal(literal) => Ok(type_of_literal(literal).into()),
            ExprKind::Variable(name) => Ok(self.variable(name)),
            ExprKind::Argument(_) => Ok(LONG),
            ExprKind::Unary(_, operand) => self.expect(operand, LONG),
            ExprKind::Binary(Binary::Compare(_), left, right) => self.alike(left, right).map(|_| LONG),
            ExprKind::Binary(operator, left, right) => {
                self.operand(left, *operator)?;
                self.operand(right, *operator)
            }
            ExprKind::Conditional { condition, then, otherwise } => {
                self.expect(condition, LONG)?;
                self.alike(then, otherwise)
            }
            ExprKind::Assign { target, operator, value } => {
                let value = match operator {
                    Some(operator) => self.operand(value, *operator)?,
                    None => self.expr(value)?,
                };
                self.assign(target, value)
            }
            ExprKind::Step { target, .. } => self.assign(target, LONG),
            ExprKind::Call { function, arguments } => {
                self.call(function, arguments)?.map(Term::from).ok_or_else(|| gives_no_value(function))
            }
        }
    }

    fn variable(&mut self, name: &'a str) -> Term {
        let key = (self.types.scope_of(name, self.scope), name);
        self.types.variables.get(&key).copied().unwrap_or_else(|| {
            let term = self.types.fresh();
            self.types.variables.insert(key, term);
            term
        })
    }

    fn assign(&mut self, Name { text, span }: &'a Name, value: Term) -> Result<Term> {
        let variable = self.variable(text);
        self.types.merge(variable, value).map(|()| value).map_err(|(held, given)| {
            let kind = if self.types.is_global(text) { "global" } else { "variable" };
            Diagnostic::new(
                *span,
                format!("the {kind} `{text}` is {held} elsewhere, and cannot be given {given}"),
            )
        })
    }

    fn expect(&mut self, expr: &'a Expr, wanted: Term) -> Result<Term> {
        let found = self.expr(expr)?;
        self.agree(expr, found, wanted).map(|()| wanted)
    }

    fn agree(&mut self, expr: &Expr, found: Term, wanted: Term) -> Result<()> {
        self.types.merge(wanted, found).map_err(|(wanted, found)| {
            Diagnostic::new(expr.span, format!("expected {wanted}, found {found}"))
        })
    }

    fn alike(&mut self, first: &'a Expr, second: &'a Expr) -> Result<Term> {
        let term = self.expr(first)?;
        self.expect(second, term)
    }

    /// An operand of an operator whose operands and result all have one type.
    fn operand(&mut self, expr: &'a Expr, operator: Binary) -> Result<Term> {
        let wanted = if operator == Binary::Concatenate { STRING } else { LONG };
        let found = self.expr(expr)?;
        self.agree(expr, found, wanted).map(|()| wanted).map_err(|error| match operator {
            Binary::Concatenate => error.help("`sprintf(\"%d\", ...)` makes a string of a long"),
            Binary::Arithmetic(Arithmetic::Add) => error.help("strings are joined with `.`"),
            _ => error,
        })
    }

    fn call(&mut self, function: &Name, arguments: &'a [Expr]) -> Result<Option<Type>> {
        let signature = builtin::resolve(function, arguments)?;
        match signature.parameters {
            Parameters::Typed(types) => self.arguments(arguments, types)?,
            Parameters::Any => arguments.iter().try_for_each(|argument| self.expr(argument).map(drop))?,
            Parameters::Format => self.arguments(&arguments[1..], &formatted_types(arguments)?)?,
        }
        Ok(signature.result)
    }

    fn arguments(&mut self, arguments: &'a [Expr], types: &[Type]) -> Result<()> {
        arguments
            .iter()
            .zip(types)
            .try_for_each(|(argument, wanted)| self.expect(argument, (*wanted).into()).map(drop))
    }
}

/// The types that a format, the first of `arguments`, asks of all the others.
fn formatted_types(arguments: &[Expr]) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    for segment in builtin::format_in(&arguments[0])? {
        let Segment::Conversion(conversion) = segment else { continue };
        let sizes = [conversion.width, conversion.precision];
        types.extend(sizes.iter().filter(|size| **size == Some(Size::Argument)).map(|_| Type::Long));
        types.push(if conversion.style.notation == Notation::String { Type::String } else { Type::Long });
    }
    let given = arguments.len() - 1;
    if given != types.len() {
        let message = format!("this format takes {}, not {given}", builtin::count_of_arguments(types.len()));
        return Err(Diagnostic::new(arguments[0].span, message));
    }
    Ok(types)
}
