//! `--instrument`: gets the agent into a JVM, reads what it records, and sees it out again.

mod answer;
mod attach;
mod invitation;
mod ledger;
mod memory;
mod near;
mod meter;
mod reader;
mod timebase;

use std::io::IoSlice;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use observer_agent::control::{MAX_ORDER_BYTES, Orders, Unrestored};
use observer_agent::pool::BLOCK_WORDS;

pub use self::meter::HookMeter;
pub use self::attach::load_into;
pub use self::invitation::{Connection, Invitation};
use self::ledger::{Ledger, counted, first_of};
use self::memory::Memory;
pub use self::memory::Pools;
pub use self::reader::{Call, Reader};
use self::timebase::Timebase;
pub use self::timebase::hook_cost_ns;
use crate::event::decode_name;
use crate::notice;
use crate::stream::Filter;
use crate::target::Process;

/// What every agent of a run is told.
pub struct Brief {
    orders: Orders,
    message: Vec<u8>,
    include: Vec<String>,
    pub pools: Arc<Pools>,
}

impl Brief {
    /// The pool's size goes with the ring's.
    pub fn new(orders: Orders, ring_bytes: u32, filter: &Filter) -> Result<Self> {
        let orders = Orders {
            blocks: ring_bytes / (BLOCK_WORDS * 8) as u32 * 2,
            reads_counter: timebase::trusts_counter(),
            ..orders
        };
        let encoded = |patterns: &[String]| {
            Vec::from_iter(patterns.iter().map(|pattern| simd_cesu8::mutf8::encode(pattern).into_owned()))
        };
        let message = orders.encode(&encoded(&filter.include), &encoded(&filter.exclude));
        ensure!(
            message.len() <= MAX_ORDER_BYTES,
            "--instrument takes at most {MAX_ORDER_BYTES} bytes of patterns"
        );
        Ok(Self { orders, message, include: filter.include.clone(), pools: Arc::default() })
    }
}

/// One at work. Dropping it has the classes restored, without waiting for that.
pub struct Agent {
    pub reader: Reader,
    process: Arc<Process>,
    socket: UnixStream,
    began: Instant,
    /// For a running JVM: what to say of it once its loaded classes have been changed.
    greeting: Option<String>,
}

impl Agent {
    pub fn start(
        connection: Connection,
        process: Arc<Process>,
        brief: &Brief,
        greeting: Option<String>,
    ) -> Result<Self> {
        let (memory, file) = Memory::new(brief.orders.blocks as usize)
            .context("cannot make the agent's buffers; lower --ring-size")?;
        let memory = Arc::new(memory);
        brief.pools.add(&memory);
        let timebase = match brief.orders.reads_counter {
            true => Timebase::counter(),
            false => Timebase::Clock { offset_ns: process.clock_offset_ns() },
        };
        let reader = Reader::new(memory, Ledger::new(process.pid, &brief.include), timebase);
        let (text, rights) =
            ([IoSlice::new(&brief.message)], [ControlMessage::ScmRights(&[file.as_raw_fd()])]);
        let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
        sendmsg::<()>(connection.socket.as_raw_fd(), &text, &rights, flags, None)
            .context("the agent has gone")?;
        Ok(Self { reader, process, socket: connection.socket, began: Instant::now(), greeting })
    }

    /// Whether a running JVM's classes are still being changed.
    pub fn is_starting(&self) -> bool {
        self.greeting.is_some()
    }

    /// Says what has come of starting, once that is known.
    pub fn check(&mut self) -> Result<()> {
        let (pid, ledger) = (self.process.pid, &mut self.reader.ledger);
        if let Some(failure) = &ledger.failure {
            bail!("the agent cannot work in pid {pid}: {failure}");
        }
        if let Some(greeting) = self.greeting.take_if(|_| ledger.is_ready) {
            ledger.warn(false);
            notice::say(format_args!(
                "{greeting}: instrumented {} in {:.2}s; native methods, and calls already under way, are not seen",
                ledger.changes(),
                self.began.elapsed().as_secs_f64()
            ));
        }
        // `--duration` has not begun, so nothing else would end the wait.
        ensure!(
            self.greeting.is_none() || !self.process.is_stopped(),
            "pid {pid} is stopped, and cannot finish instrumenting; continue it, and try again"
        );
        // It speaks only as it leaves.
        let has_left = !ledger.is_ready
            && nix::sys::socket::recv(
                self.socket.as_raw_fd(),
                &mut [0],
                MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_PEEK,
            )
            .is_ok();
        ensure!(
            !has_left || self.process.is_exiting(),
            "the agent could not start in pid {pid}, which may be short of memory or descriptors"
        );
        Ok(())
    }

    /// `waits` is for a JVM that is to run on.
    pub fn finish(mut self, waits: bool) {
        let pid = self.process.pid;
        self.reader.warn_of_faults();
        if self.is_starting() {
            self.reader.ledger.forget_unmatched();
        }
        self.reader.ledger.warn(true);
        let changes = self.reader.ledger.changes();
        if self.is_starting() {
            notice::warn(format_args!(
                "tracing ended before all the selected classes of pid {pid} were instrumented"
            ));
        }
        match waits.then(|| self.await_restoring()) {
            Some(Ok(Unrestored { count: 0, .. })) => {
                notice::say(format_args!("pid {pid} has its own code back, in place of {changes}"))
            }
            Some(Ok(unrestored)) => {
                let names =
                    Vec::from_iter(unrestored.names().map(|name| decode_name(name, Some(name.len()))));
                names.iter().for_each(|name| tracing::debug!(?name, "not restored"));
                notice::warn(format_args!(
                    "pid {pid} would not restore {}, whose hooks stay and do nothing: {}",
                    counted(unrestored.count as usize, "class"),
                    first_of(&Vec::from_iter(names.iter().map(|name| &**name)))
                ));
            }
            Some(Err(error)) if !self.process.is_exiting() => notice::warn(format_args!(
                "pid {pid} has not said that it has restored its classes: {error:#}; it will restore them when it runs again"
            )),
            _ => {
                notice::say(format_args!("instrumented {changes} in pid {pid}; native methods are not seen"))
            }
        }
    }

    /// If this gives up, the agent goes on restoring by itself.
    fn await_restoring(&mut self) -> Result<Unrestored> {
        self.socket.shutdown(Shutdown::Write)?;
        let mut reply = [0; Unrestored::MAX_BYTES];
        let length = answer::read(&self.socket, &self.process, &mut reply)?;
        Unrestored::decode(&reply[..length]).context("its agent has hung up")
    }
}
