//! A fleet's statistics as Prometheus metrics, and the HTTP server for them.

mod exposition;
mod series;
mod server;

pub use self::exposition::Metric;
pub use self::server::{ListenAddress, Server};
