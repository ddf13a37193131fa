//! Makes one request, and reads its outcome as the OTLP specification says.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use observer_report::export::otlp::{read_failure, read_success};
use ureq::Agent;
use ureq::http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, StatusCode};
use ureq::tls::TlsConfig;

use super::endpoint::Endpoint;

const PROTOBUF: &str = "application/x-protobuf";
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
const MAX_MESSAGE_CHARS: usize = 300;
/// A shorter word would be found in any message.
const SHORTEST_SECRET: usize = 4;

pub struct Client {
    agent: Agent,
    endpoint: Endpoint,
    headers: HeaderMap,
    is_gzip: bool,
    /// A collector may quote these in its messages. The longest comes first.
    secrets: Vec<String>,
}

pub enum Outcome {
    /// The collector has taken all but `rejected` of the profiles. It may have a message even if that is none.
    Accepted { rejected: u64, message: String },
    /// The request must not be repeated.
    Refused(String),
    /// The request should be repeated, though not sooner than `retry_after`.
    Failed { reason: String, retry_after: Duration },
}

/// The header has seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

fn gzip(body: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body)?;
    encoder.finish()
}

impl Client {
    pub fn new(
        endpoint: Endpoint,
        mut headers: HeaderMap,
        tls: Option<TlsConfig>,
        timeout: Option<Duration>,
        is_gzip: bool,
    ) -> Self {
        let basic =
            endpoint.credentials.as_ref().map(|both| format!("Basic {}", BASE64_STANDARD.encode(both)));
        if let Some(basic) = basic.and_then(|text| HeaderValue::try_from(text).ok()) {
            headers.entry(AUTHORIZATION).or_insert(basic);
        }
        let values = Vec::from_iter(headers.values().map(|value| String::from_utf8_lossy(value.as_bytes())));
        let words = values.iter().flat_map(|value| value.split(' ')).chain(endpoint.private_parts());
        let mut secrets =
            Vec::from_iter(words.filter(|word| word.len() >= SHORTEST_SECRET).map(String::from));
        secrets.sort_by_key(|secret| !secret.len());

        headers.insert(CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
        headers.remove(CONTENT_LENGTH);
        headers.remove(CONTENT_ENCODING);
        headers.extend(is_gzip.then(|| (CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
        // The headers go only to the host that the user named, and so through no proxy and no redirect.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(timeout)
            .user_agent(concat!("jvmscope/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.unwrap_or_default());
        Self { agent: config.build().new_agent(), endpoint, headers, is_gzip, secrets }
    }

    pub fn origin(&self) -> &str {
        &self.endpoint.origin
    }

    pub fn post(&self, body: &[u8]) -> Outcome {
        self.try_post(body).unwrap_or_else(|error| Outcome::Failed {
            reason: self.for_the_log(&error.to_string()),
            retry_after: Duration::ZERO,
        })
    }

    fn try_post(&self, body: &[u8]) -> Result<Outcome, ureq::Error> {
        let body = if self.is_gzip { Cow::Owned(gzip(body)?) } else { Cow::Borrowed(body) };
        let request = self.agent.post(&self.endpoint.url);
        let mut response = self
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, value))
            .send(&*body)?;
        // The status stands even if the rest does not come, since a retry could count the profiles twice.
        let mut answer = Vec::new();
        _ = response.body_mut().as_reader().take(MAX_RESPONSE_BYTES).read_to_end(&mut answer);
        Ok(self.outcome(response.status(), response.headers(), &answer))
    }

    fn outcome(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Outcome {
        let is_html = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        if status.is_success() && is_html {
            return Outcome::Refused("it answered with a web page, so the URL is not a collector's".into());
        }
        if status.is_success() {
            let partial = read_success(body).unwrap_or_default();
            let rejected = partial.rejected_profiles.try_into().unwrap_or(0);
            return Outcome::Accepted { rejected, message: self.for_the_log(&partial.error_message) };
        }
        let reason = match read_failure(body).filter(|message| !message.is_empty()) {
            Some(message) => format!("{status}: {}", self.for_the_log(&message)),
            None => status.to_string(),
        };
        match status.as_u16() {
            429 | 502 | 503 | 504 => {
                Outcome::Failed { reason, retry_after: retry_after(headers).unwrap_or_default() }
            }
            404 => Outcome::Refused(format!(
                "{reason}; check the URL, and that the collector has a profiles pipeline"
            )),
            401 | 403 => Outcome::Refused(format!("{reason}; check OTEL_EXPORTER_OTLP_HEADERS")),
            _ => Outcome::Refused(reason),
        }
    }

    /// Gives one short line with no secret.
    fn for_the_log(&self, message: &str) -> String {
        let message =
            self.secrets.iter().fold(message.to_owned(), |message, secret| message.replace(secret, "***"));
        message.replace('\n', " ").chars().take(MAX_MESSAGE_CHARS).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_four_statuses_are_retried() {
        let client = Client::new(
            Endpoint::from_base("http://127.0.0.1:1").unwrap(),
            HeaderMap::new(),
            None,
            None,
            false,
        );
        let outcome = |code| client.outcome(StatusCode::from_u16(code).unwrap(), &HeaderMap::new(), b"\xff");
        let retried = (200..600).filter(|code| matches!(outcome(*code), Outcome::Failed { .. }));
        assert_eq!(Vec::from_iter(retried), [429, 502, 503, 504]);
        assert!((200..600).all(|code| matches!(outcome(code), Outcome::Accepted { .. }) == (code < 300)));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let seconds = |text: &str| {
            Some(retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]))?.as_secs())
        };
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(matches!(seconds(&in_an_hour), Some(3000..=3600)));
        assert_eq!(["7", "-1", "Sun, 06 Nov 1994 08:49:37 GMT"].map(seconds), [Some(7), None, None]);
    }
}
