//! Finds a class's lambda expressions and method references, from the call sites of `LambdaMetafactory`.

use alloc::vec::Vec;

use super::bytes::Reader;
use super::descriptor::{self, ValueType};
use super::{Attribute, Class, Result, access};
use crate::hierarchy::Lambda;

const METAFACTORY: &[u8] = b"java/lang/invoke/LambdaMetafactory";

/// A method handle constant, and the constants that are its arguments.
type BootstrapMethod = (u16, Vec<u16>);

impl Class<'_> {
    fn bootstrap_methods(&self) -> Result<Vec<BootstrapMethod>> {
        let [.., closing] = self.parts;
        let attributes = Reader(closing).list(|reader| Attribute::read(reader, &self.constants))?;
        match attributes.iter().find(|attribute| attribute.name == b"BootstrapMethods") {
            Some(table) => Reader(table.body).list(|reader| Ok((reader.u16()?, reader.list(Reader::u16)?))),
            None => Ok(Vec::new()),
        }
    }

    /// Kotlin does not mark every body as synthetic, and javac's bridges to private members have other callers.
    fn is_lambda_body(&self, [owner, name, descriptor]: [&[u8]; 3]) -> bool {
        let is_synthetic = || {
            let mut methods = self.methods.iter().filter(|method| method.signature() == [name, descriptor]);
            methods.any(|method| method.access & access::SYNTHETIC != 0)
        };
        owner == self.name
            && (name.windows(7).any(|part| part == b"lambda$")
                || !name.starts_with(b"access$") && is_synthetic())
    }

    pub(super) fn lambdas(&self) -> Vec<Lambda> {
        let (constants, bootstrap_methods) = (&self.constants, self.bootstrap_methods().unwrap_or_default());
        let lambda = |(position, [method, factory]): (u16, [&[u8]; 2])| {
            let (bootstrap, arguments) = bootstrap_methods.get(usize::from(position))?;
            constants.handled_method(*bootstrap).ok().filter(|[class, ..]| *class == METAFACTORY)?;
            let [erased_type, handle] = *arguments.first_chunk()?;
            let target @ [owner, name, descriptor] = constants.handled_method(handle).ok()?;
            let ValueType::Reference(interface) = ValueType::of(descriptor::parse(factory).ok()?.result?)
            else {
                return None;
            };
            let further_interfaces = arguments.iter().filter_map(|argument| constants.class(*argument).ok());
            Some(Lambda {
                interfaces: further_interfaces.chain([interface]).map(Vec::from).collect(),
                method: [method, constants.method_type(erased_type).ok()?].map(Vec::from),
                target: [name, descriptor].map(Vec::from),
                owner: owner.into(),
                has_own_body: self.is_lambda_body(target),
            })
        };
        constants.call_sites().filter_map(lambda).collect()
    }
}
