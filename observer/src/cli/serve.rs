//! `jvmscope serve`: the node daemon.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use observer_events::notice;
use observer_events::probe::Catalog;
use observer_events::stream::Consumer;

use super::args;
use super::job::{Job, conclude};
use super::watch::{Watch, WatchArgs};
use crate::fleet;
use crate::fleet::metrics::Server;

#[derive(Args)]
pub struct ServeArgs {
    /// HOST:PORT, PORT on loopback, or :PORT on all IPv4
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9464")]
    listen: String,
    /// How long to keep a JVM's metrics after it exits
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = args::duration)]
    expire_after: Duration,
    #[command(flatten)]
    watch: WatchArgs,
}

/// An error is a usage error.
pub fn prepare(args: ServeArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let output = &args.watch.output;
    ensure!(
        !output.json && output.file().is_none(),
        "serve only answers HTTP requests; leave out --json and -o"
    );
    let addresses = addresses(&args.listen)?;
    let options = fleet::Options { describes_events: false, expire_after: args.expire_after };
    let watch = Watch::plan(args.watch, options, catalog)?;
    Ok(Job::run(move || {
        let server = Server::bind(&addresses)?;
        let mut address = Some(server.address()?);
        server.start(watch.fleet.clone())?;
        // Scrapes succeed from the first tick on.
        let announcement = Consumer::on_tick(move |_, _| {
            if let Some(address) = address.take() {
                notice::say(format_args!("serving http://{address}/metrics"));
            }
        });
        Ok(conclude(watch.run(catalog, [announcement])?, false))
    }))
}

fn addresses(text: &str) -> Result<Vec<SocketAddr>> {
    let whole = match text.rsplit_once(':') {
        None => format!("127.0.0.1:{text}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(_) => text.into(),
    };
    let found = whole.to_socket_addrs();
    Ok(found
        .with_context(|| format!("--listen takes an address such as 127.0.0.1:9464, and not `{text}`"))?
        .collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_address_that_says_so_leaves_loopback() {
        let first = |text| super::addresses(text).map(|addresses| addresses[0].to_string()).ok();
        assert_eq!(first("9000").unwrap(), "127.0.0.1:9000");
        assert_eq!(first(":9000").unwrap(), "0.0.0.0:9000");
        assert_eq!(first("[::1]:9000").unwrap(), "[::1]:9000");
        assert_eq!([first("127.0.0.1"), first("70000"), first("")], [None, None, None]);
    }
}
