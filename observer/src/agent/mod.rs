//! `--instrument`: gets the agent into a JVM, reads what it records, and sees it out again.

mod answer;
mod attach;
mod brief;
mod connection;
mod debugger;
mod invitation;
mod ledger;
mod load;
mod memory;
mod meter;
mod near;
mod reader;
mod room;
mod timebase;

pub use self::attach::load_into;
pub use self::brief::Brief;
pub use self::connection::Agent;
pub use self::invitation::{Connection, Invitation};
pub use self::memory::Pools;
pub use self::meter::HookMeter;
pub use self::reader::Call;
pub use self::timebase::hook_cost_ns;
