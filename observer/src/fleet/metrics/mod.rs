//! A fleet's figures as Prometheus metrics, and the server that offers them.

mod exposition;
mod series;
mod server;

pub use self::server::Server;
