//! What a class declares, whether that is read from its file or asked of a JVM.

use alloc::vec::Vec;

use crate::rewrite::access;
use crate::selection::glob;

pub type Name = Vec<u8>;
/// A method's name and descriptor.
pub type Signature = [Name; 2];

#[derive(Clone)]
pub struct Member {
    pub signature: Signature,
    pub access: u16,
}

impl Member {
    pub fn name(&self) -> &[u8] {
        let [name, _] = &self.signature;
        name
    }

    pub fn is_abstract(&self) -> bool {
        self.access & access::ABSTRACT != 0
    }
}

/// A lambda expression or a method reference.
pub struct Lambda {
    /// There are several after a cast to an intersection.
    pub interfaces: Vec<Name>,
    pub method: Signature,
    /// The method that runs, and its class.
    pub target: Signature,
    pub owner: Name,
    /// The compiler wrote the target for this lambda, so nothing else calls it.
    pub has_own_body: bool,
}

#[derive(Default)]
pub struct Shape {
    pub name: Name,
    /// The direct superclass and interfaces.
    pub supertypes: Vec<Name>,
    pub is_interface: bool,
    pub is_abstract: bool,
    /// The JVM does not list the methods of a class that it has not linked.
    pub methods: Option<Vec<Member>>,
    /// Only the class's file tells these.
    pub lambdas: Option<Vec<Lambda>>,
}

impl Shape {
    pub(super) fn matching<'a>(&'a self, pattern: &'a [u8]) -> impl Iterator<Item = &'a Member> {
        self.methods.iter().flatten().filter(move |method| glob(pattern, method.name()))
    }

    pub(super) fn inheritable(&self) -> impl Iterator<Item = &Member> {
        let stays = if self.is_interface { access::PRIVATE | access::STATIC } else { access::PRIVATE };
        let methods = self.methods.iter().flatten();
        methods.filter(move |method| method.access & stays == 0 && !method.name().starts_with(b"<"))
    }
}
