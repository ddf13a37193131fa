//! `jvmscope serve`, and scrapes of it.

use std::process::Command;

use super::{Host, Jdk, Launch, Process, wait_until};

pub struct Daemon {
    pub process: Process,
    pub address: String,
}

/// The status and body of a request to a server of the test's own, or `None` if it does not answer.
pub fn get(url: &str, query: &[(&str, &str)]) -> Option<(u16, String)> {
    let request = ureq::get(url).query_pairs(query.iter().copied());
    let mut response = request.config().proxy(None).http_status_as_error(false).build().call().ok()?;
    Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
}

impl Daemon {
    pub fn start(host: &Host, options: &str) -> Daemon {
        Daemon::of(&mut host.enter(&Jdk::jdk17().jvmscope(&format!("serve --listen 127.0.0.1:0 {options}"))))
    }

    pub fn of(command: &mut Command) -> Daemon {
        let process = command.start();
        process.await_output("/metrics\n");
        let address = process.stderr().split("http://").nth(1).unwrap().split('/').next().unwrap().into();
        Daemon { process, address }
    }

    pub fn scrape(&self) -> String {
        let (status, page) = get(&format!("http://{}/metrics", self.address), &[]).unwrap();
        assert_eq!(status, 200, "{page}");
        page
    }

    /// The sum of the metric's series whose labels hold each of `labels`, if it has any.
    pub fn sum(&self, metric: &str, labels: &[&str]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(metric)?.rsplit_once(' ')?;
            let matches = (series.is_empty() || series.starts_with('{'))
                && labels.iter().all(|label| series.contains(label));
            matches.then(|| value.parse::<f64>().unwrap())
        };
        self.scrape().lines().filter_map(value).reduce(|all, one| all + one)
    }

    /// Waits until the sum has reached `wanted`, and gives it.
    pub fn await_sum(&self, metric: &str, labels: &[&str], wanted: f64) -> f64 {
        wait_until(&format!("{metric} {labels:?} reaches {wanted}"), || {
            self.sum(metric, labels) >= Some(wanted)
        });
        self.sum(metric, labels).unwrap()
    }
}
