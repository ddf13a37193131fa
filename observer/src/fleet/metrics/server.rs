//! `/metrics` and `/healthz`, on a thread of their own, so that no scraper holds up the stream.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use socket2::{Domain, Socket, Type};
use tokio::task::JoinHandle;

use super::series;
use crate::fleet::SharedFleet;

/// A further connection closes the oldest, so that stalled clients cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 64;
const BACKLOG: i32 = 128;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
/// A stream that has not moved for this long is stuck.
const STALE_AFTER: Duration = Duration::from_secs(30);

/// What `--listen` names.
#[derive(Debug, PartialEq, Eq)]
pub enum ListenAddress {
    /// This port of every IPv4 and IPv6 address.
    Wildcard(u16),
    /// The first of a host's addresses that can be bound.
    Host(Vec<SocketAddr>),
}

impl ListenAddress {
    /// Takes `HOST:PORT`, `PORT` for loopback, or `:PORT` for every address.
    pub fn parse(text: &str) -> Result<Self> {
        let host = |whole: &str| anyhow::Ok(Self::Host(whole.to_socket_addrs()?.collect()));
        match text.rsplit_once(':') {
            None => host(&format!("127.0.0.1:{text}")),
            Some(("", port)) => port.parse().map(Self::Wildcard).map_err(Into::into),
            Some(_) => host(text),
        }
        .with_context(|| format!("--listen takes an address such as 127.0.0.1:9464, and not `{text}`"))
    }
}

fn bind_wildcard(port: u16) -> io::Result<TcpListener> {
    // A kernel without IPv6 refuses the socket, and so may a sandbox.
    let Ok(socket) = Socket::new(Domain::IPV6, Type::STREAM, None) else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
    };
    // The default comes from net.ipv6.bindv6only.
    socket.set_only_v6(false)?;
    // A restart must not wait for the last run's connections to leave TIME_WAIT.
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub struct Server(TcpListener);

impl Server {
    pub fn bind(address: &ListenAddress) -> Result<Self> {
        let (bound, wanted) = match address {
            ListenAddress::Wildcard(port) => (bind_wildcard(*port), format!(":{port}")),
            ListenAddress::Host(addresses) => {
                let first = addresses.first().context("the host to listen on has no address")?;
                (TcpListener::bind(addresses.as_slice()), first.to_string())
            }
        };
        let listener = bound
            .with_context(|| format!("cannot listen on {wanted} (choose another address with --listen)"))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.0.local_addr()?)
    }

    /// Serves until the process ends.
    pub fn start(self, fleet: SharedFleet) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(self.0) })?;
        std::thread::Builder::new()
            .name("metrics".into())
            .spawn(move || runtime.block_on(accept(listener, fleet)))?;
        Ok(())
    }
}

async fn accept(listener: tokio::net::TcpListener, fleet: SharedFleet) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The usual cause is a lack of file descriptors, which will not clear at once.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let fleet = fleet.clone();
        connections.push_back(tokio::spawn(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(respond(
                    request.method(),
                    request.uri().path(),
                    &fleet,
                )))
            });
            let mut http = http1::Builder::new();
            http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
            let _ = tokio::time::timeout(
                CONNECTION_TIMEOUT,
                http.serve_connection(TokioIo::new(stream), service),
            )
            .await;
        }));
    }
}

fn respond(method: &Method, path: &str, fleet: &SharedFleet) -> Response<String> {
    let counted_until =
        fleet.lock().counted_until.map(|time| UNIX_EPOCH + Duration::from_nanos(time.unix_ns));
    let age = counted_until.map(|time| SystemTime::now().duration_since(time).unwrap_or_default());
    let (status, body) = match (path, age) {
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
        }
        ("/metrics" | "/healthz", None) => (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into()),
        ("/metrics" | "/healthz", Some(age)) if age > STALE_AFTER => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("no event has been read for {} s\n", age.as_secs()))
        }
        ("/metrics", _) => {
            let copy = fleet.lock().clone();
            (StatusCode::OK, series::render(&copy))
        }
        ("/healthz", _) => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "jvmscope serves /metrics and /healthz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

#[cfg(test)]
mod tests {
    use super::ListenAddress;

    #[test]
    fn only_an_address_that_says_so_leaves_loopback() {
        let parse = |text| ListenAddress::parse(text).ok();
        let host = |address: &str| Some(ListenAddress::Host(vec![address.parse().unwrap()]));
        assert_eq!(parse("9000"), host("127.0.0.1:9000"));
        assert_eq!(parse(":9000"), Some(ListenAddress::Wildcard(9000)));
        assert_eq!(parse("[::1]:9000"), host("[::1]:9000"));
        assert_eq!(["127.0.0.1", "70000", ":70000", ":", ""].map(parse), [None, None, None, None, None]);
    }
}
