//! The JVM's own names for the causes of garbage collections.
//!
//! Their numbers change with nearly every JDK and are not exported. So the table of `GCCause::to_string`
//! is found from its x86-64 code, and trusted only if it gives cause 0 its well-known name.

use super::Vm;
use super::memory::{Address, Memory};
use crate::arch::x86_64::decode;

const FIRST_CAUSE: &str = "System.gc()";
/// How much code is searched for an address: of the function, and of one case of its switch.
const FUNCTION_BYTES: usize = 48;
const CASE_BYTES: usize = 12;
const MAX_CAUSES: u32 = 64;
const MAX_NAME_BYTES: usize = 64;

impl Vm {
    /// The names by number, or none if the table cannot be found. Entries past the JDK's last cause are meaningless.
    pub fn gc_causes(&self) -> Vec<String> {
        let Some(table) = self.gc_cause_names.and_then(|code| self.first_address_taken(code, FUNCTION_BYTES))
        else {
            return Vec::new();
        };
        // A compiler turns the switch into either a table of relative jumps or a table of the strings.
        let by_jump = |number: u32| {
            let distance: i32 = self.memory.read(table.element(number.into(), 4)).ok()?;
            self.first_address_taken(table.plus(i64::from(distance) as u64), CASE_BYTES)
        };
        let by_pointer = |number: u32| self.memory.read(table.element(number.into(), 8)).ok();
        let name = |address: Option<Address>| self.memory.c_string(address?, MAX_NAME_BYTES).ok();
        let forms: [&dyn Fn(u32) -> Option<Address>; 2] = [&by_jump, &by_pointer];
        let form = forms.into_iter().find(|form| name(form(0)).as_deref() == Some(FIRST_CAUSE));
        form.map_or_else(Vec::new, |form| (0..MAX_CAUSES).map_while(|number| name(form(number))).collect())
    }

    /// The first address that the `length` bytes at `code` compute from the pc.
    fn first_address_taken(&self, code: Address, length: usize) -> Option<Address> {
        decode::first_address_taken(&self.memory.bytes(code, length).ok()?, code.0).map(Address)
    }
}
