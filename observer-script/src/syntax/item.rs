//! Parses the top level of a script: globals, functions, aliases and probes. Each kind keeps its source order.

use super::ast::{AliasDefinition, Body, File, Function, Global, Name, Point, Probe, Type};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::point::points;
use super::statement::body;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

pub fn file(cursor: &mut Cursor<'_>) -> Result<File> {
    let mut file = File::default();
    while !matches!(cursor.peek().kind, Kind::End) {
        let private = cursor.eat("private");
        match cursor.peek_text() {
            "function" => file.functions.push(function(cursor, private)?),
            word if word == "global" || private => globals(cursor, private, &mut file.globals)?,
            "probe" => probe_or_alias(cursor, &mut file)?,
            ";" => _ = cursor.advance(),
            word => {
                let error = cursor.expected("`probe`, `global` or `function`");
                return Err(error.suggest(word, ["probe", "global", "function", "@define"]));
            }
        }
    }
    Ok(file)
}

fn globals(cursor: &mut Cursor<'_>, private: bool, globals: &mut Vec<Global>) -> Result<()> {
    cursor.eat("global");
    loop {
        let name = cursor.variable("the name of a global")?;
        let wraps = cursor.eat("%");
        let size = cursor.eat("[").then(|| array_size(cursor)).transpose()?;
        let initial = (size.is_none() && !wraps && cursor.eat("=")).then(|| cursor.literal()).transpose()?;
        globals.push(Global { name, initial, size, wraps, private });
        if !cursor.eat(",") {
            return Ok(());
        }
    }
}

fn array_size(cursor: &mut Cursor<'_>) -> Result<usize> {
    let span = cursor.peek().span;
    let size = cursor.number()?;
    if !(1..=i32::MAX.into()).contains(&size) {
        return Err(Diagnostic::new(span, format!("an array's size is from 1 to {}", i32::MAX)));
    }
    cursor.expect("]").map(|()| size as usize)
}

fn function(cursor: &mut Cursor<'_>, private: bool) -> Result<Function> {
    cursor.advance();
    let (name, result) = (cursor.function()?, annotation(cursor)?);
    cursor.expect("(")?;
    let parameter = |cursor: &mut Cursor<'_>| Ok((cursor.variable("a parameter")?, annotation(cursor)?));
    let parameters = if cursor.eat(")") { Vec::new() } else { cursor.list(")", parameter)? };
    if parameters.len() > limits::VARIABLES {
        return Err(limits::too_many_variables(name.span));
    }
    for (index, (parameter, _)) in parameters.iter().enumerate() {
        if parameters[..index].iter().any(|(earlier, _)| earlier.text == parameter.text) {
            return Err(Diagnostic::new(
                parameter.span,
                format!("two parameters are called `{}`", parameter.text),
            ));
        }
    }
    let priority = cursor.eat(":").then(|| cursor.number()).transpose()?;
    cursor.in_function = true;
    let body = body(cursor)?;
    cursor.in_function = false;
    Ok(Function { name, parameters, result, priority, private, body })
}

/// Takes any `:long` or `:string`.
fn annotation(cursor: &mut Cursor<'_>) -> Result<Option<Type>> {
    if !cursor.eat(":") {
        Ok(None)
    } else if cursor.eat("long") {
        Ok(Some(Type::Long))
    } else if cursor.eat("string") {
        Ok(Some(Type::String))
    } else {
        Err(cursor.expected("`long` or `string`"))
    }
}

fn probe_or_alias(cursor: &mut Cursor<'_>, file: &mut File) -> Result<()> {
    let doc = cursor.peek().doc;
    cursor.advance();
    let first = points(cursor)?;
    let only_epilogue = cursor.eat("+=");
    if !only_epilogue && !cursor.eat("=") {
        file.probes.push(Probe { points: first, body: body(cursor)? });
        return Ok(());
    }
    let names = first.into_iter().map(alias_name).collect::<Result<_>>()?;
    let points = points(cursor)?;
    let prologue = if only_epilogue { Body::default() } else { body(cursor)? };
    let epilogue = if only_epilogue || cursor.eat(",") { body(cursor)? } else { Body::default() };
    file.aliases.push(AliasDefinition { names, doc: doc.map(Into::into), points, prologue, epilogue });
    Ok(())
}

fn alias_name(point: Point) -> Result<Name> {
    if point.has_arguments() || point.optional || point.condition.is_some() || point.path.contains('*') {
        return Err(Diagnostic::new(point.span, "the name of an alias is only words and dots"));
    }
    Ok(Name { text: point.path, span: point.span })
}
