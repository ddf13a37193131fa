//! The native end of every hook. It runs no Java code, and on its usual path makes no system call and takes no lock.

use super::java::Java;
use super::jni::{Handle, Jni};
use super::lane::Lane;
use super::mounts;
use super::session::Session;
use super::threads::{State, Thread};
use crate::record::Step;
use crate::rewrite::hooks::point;

pub extern "C" fn record(jni: Jni, _class: Handle, point: i32, method: u32, mounted: u64) {
    // The calls of a busy thread are made on the agent's behalf.
    let Some(thread) = Thread::current().filter(|thread| !thread.is_busy() && !thread.is_own.get()) else {
        return;
    };
    thread.in_session(|session| {
        let mut state = thread.state.try_borrow_mut().ok().filter(|_| session.owns(method))?;
        state.introduce(session, jni, mounted);
        if mounted != 0 {
            mounts::note_caller(mounted);
        }
        let State { lane, constructors } = &mut *state;
        match point as u16 {
            point @ ..=point::THROW if constructors.is_empty() => lane.call(
                session,
                if point == point::ENTRY { Step::Entry } else { Step::Return },
                method,
                mounted,
            ),
            point => constructors
                .follow(point, method, mounted, |step, method| lane.call(session, step, method, mounted)),
        }
        Some(())
    });
}

pub fn record_switch(jni: Jni, step: Step, mounted: u64) {
    let Some(thread) = Thread::current().filter(|thread| !thread.is_busy()) else { return };
    thread.in_session(|session| {
        let mut state = thread.state.try_borrow_mut().ok()?;
        state.introduce(session, jni, mounted);
        state.lane.call(session, step, 0, mounted);
        Some(())
    });
}

impl State {
    #[inline]
    fn introduce(&mut self, session: &Session, jni: Jni, mounted: u64) {
        if self.lane.session != session.number || self.lane.announced != jni.0.addr() {
            // JNI would give a virtual thread's name, and not its carrier's.
            self.announce(session, jni, mounted == 0);
        }
    }

    pub fn join(&mut self, session: &Session) {
        if self.lane.session != session.number {
            *self = Self { lane: Lane::new(session), ..Self::default() };
        }
    }

    #[cold]
    fn announce(&mut self, session: &Session, jni: Jni, by_name: bool) {
        self.join(session);
        self.lane.announced = jni.0.addr();
        Java::get().inspect(|java| java.announce_thread(by_name.then_some(jni)));
    }
}
