//! The agent's end of the socket to jvmscope.

use core::ffi::{c_int, c_void};

const AF_UNIX: u16 = 1;
const SOCK_SEQPACKET: c_int = 5;
const SOCK_CLOEXEC: c_int = 0o2_000_000;
const SOL_SOCKET: c_int = 1;
const SCM_RIGHTS: c_int = 1;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
const MSG_NOSIGNAL: c_int = 0x4000;
const MSG_DONTWAIT: c_int = 0x40;
const UNIX_PATH_MAX: usize = 108;
const POLLIN: i16 = 1;
const POLLRDHUP: i16 = 0x2000;
const F_DUPFD_CLOEXEC: c_int = 1030;
const EINTR: c_int = 4;

/// A `sockaddr_un`.
#[repr(C)]
struct Address {
    family: u16,
    path: [u8; UNIX_PATH_MAX],
}

/// A `cmsghdr` with one descriptor.
#[repr(C)]
#[derive(Default)]
struct Rights {
    length: usize,
    level_and_kind: [c_int; 2],
    descriptor: c_int,
}

/// A `msghdr`.
#[repr(C)]
struct Message<'a> {
    name: [usize; 2],
    buffer: &'a mut [usize; 2],
    buffers: usize,
    control: &'a mut Rights,
    control_bytes: usize,
    flags: c_int,
}

/// A `pollfd`.
#[repr(C)]
struct Polled(c_int, i16, i16);

unsafe extern "C" {
    fn poll(polled: &mut Polled, count: usize, milliseconds: c_int) -> c_int;
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    safe fn socketpair(family: c_int, kind: c_int, protocol: c_int, pair: &mut [c_int; 2]) -> c_int;
    fn fcntl(descriptor: c_int, command: c_int, ...) -> c_int;
    fn connect(socket: c_int, address: &Address, bytes: u32) -> c_int;
    fn recvmsg(socket: c_int, message: &mut Message<'_>, flags: c_int) -> isize;
    fn send(socket: c_int, bytes: *const c_void, length: usize, flags: c_int) -> isize;
    fn close(descriptor: c_int) -> c_int;
    safe fn __errno_location() -> &'static c_int;
}

pub struct Descriptor(pub c_int);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor.
        unsafe { close(self.0) };
    }
}

pub fn has_hung_up(socket: c_int) -> bool {
    // SAFETY: there is one entry. A descriptor that has been closed meanwhile is only looked at.
    unsafe { poll(&mut Polled(socket, POLLRDHUP, 0), 1, 0) > 0 }
}

pub struct Socket(pub Descriptor);

impl Socket {
    pub fn connect(path: &[u8]) -> Option<Self> {
        let mut address = Address { family: AF_UNIX, path: [0; UNIX_PATH_MAX] };
        for (slot, byte) in address.path.iter_mut().zip(path) {
            *slot = *byte;
        }
        let descriptor = socket(AF_UNIX.into(), SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        if descriptor < 0 {
            return None;
        }
        let socket = Descriptor(descriptor);
        // SAFETY: the length is the address's.
        (unsafe { connect(socket.0, &address, size_of::<Address>() as u32) } == 0).then_some(Self(socket))
    }

    pub fn pair() -> Option<[Self; 2]> {
        let mut pair = [0; 2];
        (socketpair(AF_UNIX.into(), SOCK_SEQPACKET | SOCK_CLOEXEC, 0, &mut pair) == 0)
            .then(|| pair.map(Descriptor).map(Self))
    }

    pub fn duplicate(&self) -> Option<Self> {
        // SAFETY: this command takes a number, and no pointer.
        let copy = unsafe { fcntl(self.0.0, F_DUPFD_CLOEXEC, 0) };
        (copy >= 0).then(|| Self(Descriptor(copy)))
    }

    /// Waits for a message. Returns `None` once the other end has closed.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<(&'a [u8], Option<Descriptor>)> {
        loop {
            let mut rights = Rights::default();
            let mut message = Message {
                name: [0; 2],
                buffer: &mut [buffer.as_mut_ptr().expose_provenance(), buffer.len()],
                buffers: 1,
                control: &mut rights,
                control_bytes: size_of::<Rights>(),
                flags: 0,
            };
            // SAFETY: each length in the message is that of its buffer.
            match unsafe { recvmsg(self.0.0, &mut message, MSG_CMSG_CLOEXEC) } {
                length @ 1.. => {
                    let descriptor = (rights.level_and_kind == [SOL_SOCKET, SCM_RIGHTS])
                        .then(|| Descriptor(rights.descriptor));
                    return Some((buffer.get(..length as usize)?, descriptor));
                }
                -1 if *__errno_location() == EINTR => {}
                _ => return None,
            }
        }
    }

    /// Whether a message has come, or the other end has closed, within that time.
    pub fn is_readable(&self, milliseconds: u32) -> bool {
        // SAFETY: there is one entry.
        unsafe { poll(&mut Polled(self.0.0, POLLIN, 0), 1, milliseconds.min(i32::MAX as u32) as c_int) > 0 }
    }

    /// The message is dropped if the socket is full, because a stopped jvmscope must not delay restoring.
    pub fn send(&self, message: &crate::message::Message) {
        self.send_bytes(&message.encode());
    }

    pub fn send_bytes(&self, bytes: &[u8]) {
        self.try_send(bytes);
    }

    /// Returns false if the socket is full or closed.
    pub fn try_send(&self, bytes: &[u8]) -> bool {
        // SAFETY: the length is the slice's.
        unsafe { send(self.0.0, bytes.as_ptr().cast(), bytes.len(), MSG_NOSIGNAL | MSG_DONTWAIT) >= 0 }
    }
}
