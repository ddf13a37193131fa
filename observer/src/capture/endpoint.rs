//! Decodes what the kernel says a system call was for.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use bytemuck::Zeroable;
use nix::libc::{AF_INET, AF_INET6, AF_UNIX};
use observer_ebpf::record::{EndpointRecord, MAX_PATH_BYTES};
use observer_events::event::wait::WaitKind;

/// The kind of wait, and the peer or the path if there is one.
pub type Endpoint = (WaitKind, Option<Rc<str>>);

pub const PIPE: &str = "pipe";
pub const UNIX_SOCKET: &str = "unix";

/// `None` for a socket that has no peer. Java reaches IPv4 peers through IPv6 sockets.
pub fn peer_name(peer: SocketAddr) -> Option<Rc<str>> {
    (peer.port() != 0).then(|| SocketAddr::new(peer.ip().to_canonical(), peer.port()).to_string().into())
}

pub fn decode(bytes: &[u8]) -> Option<Endpoint> {
    let (mut record, path) = (EndpointRecord::zeroed(), bytes.get(EndpointRecord::FIXED_BYTES..)?);
    bytemuck::bytes_of_mut(&mut record)[..EndpointRecord::FIXED_BYTES]
        .copy_from_slice(&bytes[..EndpointRecord::FIXED_BYTES]);
    let mut names =
        path.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(String::from_utf8_lossy);
    let port = u16::from_be(record.port);
    Some(match (record.kind, record.family.into()) {
        (EndpointRecord::SOCKET, AF_INET) => {
            (WaitKind::Socket, peer_name((IpAddr::from(*record.address.first_chunk::<4>()?), port).into()))
        }
        (EndpointRecord::SOCKET, AF_INET6) => {
            (WaitKind::Socket, peer_name((IpAddr::from(record.address), port).into()))
        }
        (EndpointRecord::SOCKET, family) => {
            (WaitKind::Socket, (family == AF_UNIX).then(|| UNIX_SOCKET.into()))
        }
        (EndpointRecord::PATH | EndpointRecord::PATH_END, _) => {
            let start = if record.kind == EndpointRecord::PATH { "" } else { "…" };
            (WaitKind::File, Some(format!("{start}/{}", Vec::from_iter(names.rev()).join("/")).into()))
        }
        (EndpointRecord::GIVEN_PATH, _) => {
            let end = if path.len() < MAX_PATH_BYTES { "" } else { "…" };
            (WaitKind::File, names.next().map(|path| format!("{path}{end}").into()))
        }
        (EndpointRecord::PIPE, _) => (WaitKind::File, Some(PIPE.into())),
        (EndpointRecord::PAGE_FAULT, _) => (WaitKind::PageFault, None),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detail(record: EndpointRecord, path: &[u8]) -> Option<Rc<str>> {
        decode(&[&bytemuck::bytes_of(&record)[..EndpointRecord::FIXED_BYTES], path].concat()).unwrap().1
    }

    #[test]
    fn a_path_comes_from_its_last_name_to_its_first() {
        let of_kind = |kind| EndpointRecord { kind, ..EndpointRecord::zeroed() };
        assert_eq!(
            detail(of_kind(EndpointRecord::PATH), b"a b.log\0log\0var\0").as_deref(),
            Some("/var/log/a b.log")
        );
        assert_eq!(detail(of_kind(EndpointRecord::PATH_END), b"b\0a\0").as_deref(), Some("…/a/b"));
        assert_eq!(decode(&[0; 8]), None);
    }

    #[test]
    fn an_ipv4_peer_of_an_ipv6_socket_is_shown_as_ipv4() {
        let peer = |address: &str, port: u16| {
            let address = address.parse::<std::net::Ipv6Addr>().unwrap().octets();
            let (kind, family) = (EndpointRecord::SOCKET, AF_INET6 as u16);
            detail(
                EndpointRecord { kind, family, port: port.to_be(), address, ..EndpointRecord::zeroed() },
                b"",
            )
        };
        assert_eq!(peer("::ffff:127.0.0.1", 5432).as_deref(), Some("127.0.0.1:5432"));
        assert_eq!(peer("::1", 80).as_deref(), Some("[::1]:80"));
        assert_eq!(peer("::", 0), None);
    }
}
