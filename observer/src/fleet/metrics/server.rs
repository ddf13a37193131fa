//! `/metrics` and `/healthz`, on a thread of their own, so that no scraper holds up the stream.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::task::JoinHandle;

use super::series;
use crate::fleet::SharedFleet;

/// A further connection closes the oldest, so that stalled clients cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
/// A stream that has not moved for this long is stuck.
const STALE_AFTER: Duration = Duration::from_secs(30);

pub struct Server(TcpListener);

impl Server {
    pub fn bind(addresses: &[SocketAddr]) -> Result<Self> {
        let wanted = addresses.first().context("the host to listen on has no address")?;
        let listener = TcpListener::bind(addresses)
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
