//! Decides which values a method's hooks pass to the agent.

use alloc::vec::Vec;

use super::constant_pool::{METHOD_REF, PoolAdditions};
use super::descriptor::{Descriptor, ValueType};
use super::hooks::{self, what};
use super::{Method, Result, access};
use crate::capture::{Root, Wanted};

/// One call of [`hooks::VALUE`].
#[derive(Clone, Copy)]
pub struct ValueHook<'a> {
    /// The value's local variable and type. With none, a zero is passed.
    pub source: Option<(u16, ValueType<'a>)>,
    pub what: u16,
    /// The constant of the method to call.
    pub method: u16,
}

#[derive(Default)]
pub struct ValueHooks<'a> {
    pub at_entry: Vec<ValueHook<'a>>,
    pub at_return: Vec<ValueHook<'a>>,
}

impl<'a> ValueHooks<'a> {
    /// A path whose root the method lacks is left out. A constructor may not pass its `this` as it begins.
    pub fn new(
        wanted: &Wanted,
        method: &Method<'_>,
        descriptor: &Descriptor<'a>,
        result_local: u16,
        hooks_class: &[u8],
        pool: &mut PoolAdditions<'_>,
    ) -> Result<Self> {
        let has_this = method.access & access::STATIC == 0;
        let mut next_local = u16::from(has_this);
        let mut arguments = Vec::from_iter(descriptor.parameters.iter().map(|parameter| {
            let local = next_local;
            next_local = local.saturating_add(ValueType::of(parameter).slots());
            (local, *parameter)
        }));
        arguments.drain(..wanted.lambda_arguments.map_or(0, |own| arguments.len().saturating_sub(own)));
        let result = descriptor.result.map(|result| (result_local, result));
        let mut hooks = Self::default();
        let mut add = |at_return: bool, source: Option<(u16, &'a [u8])>, what: u16| {
            let [name, descriptor] = hooks::value_hook(source.map_or(b"I", |(_, descriptor)| descriptor));
            let list = if at_return { &mut hooks.at_return } else { &mut hooks.at_entry };
            list.push(ValueHook {
                source: source.map(|(local, descriptor)| (local, ValueType::of(descriptor))),
                what: if list.is_empty() { what | what::FIRST } else { what },
                method: pool.member(METHOD_REF, hooks_class, name, descriptor)?,
            });
            Ok(())
        };
        if wanted.whole {
            let first = arguments.first().copied();
            add(false, first, if first.is_some() { what::FIRST_ARGUMENT } else { what::NO_ARGUMENTS })?;
            arguments.iter().skip(1).try_for_each(|argument| add(false, Some(*argument), what::ARGUMENT))?;
            result.into_iter().try_for_each(|result| add(true, Some(result), what::RESULT))?;
        }
        for &(root, path) in &wanted.paths {
            let source = match root {
                Root::This => {
                    (has_this && method.name != b"<init>").then_some((0, &b"Ljava/lang/Object;"[..]))
                }
                Root::Argument(number) => arguments.get(usize::from(number).wrapping_sub(1)).copied(),
                Root::Result => result,
                Root::Thrown => None,
            };
            source.into_iter().try_for_each(|source| add(root == Root::Result, Some(source), path))?;
        }
        Ok(hooks)
    }
}
