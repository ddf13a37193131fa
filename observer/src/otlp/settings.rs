//! Reads `--otlp` and OpenTelemetry's standard variables. No error repeats a header or a URL, which may hold a secret.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use super::client::Client;
use super::endpoint::Endpoint;
use super::resource::Resources;
use super::tls;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Settings {
    pub(super) client: Client,
    pub(super) resources: Resources,
}

pub struct Variable {
    pub name: String,
    pub value: String,
}

/// Looks up a variable by its name.
pub struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    /// An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<Variable> {
        let value = self.0(name).filter(|value| !value.trim().is_empty())?;
        Some(Variable { name: name.into(), value: value.trim().into() })
    }

    /// The variable for profiles takes the place of the one for all signals.
    pub fn option(&self, option: &str) -> Option<Variable> {
        self.get(&format!("OTEL_EXPORTER_OTLP_PROFILES_{option}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{option}")))
    }
}

impl Variable {
    /// Reads `key=value,key=value`, with percent-encoding.
    fn pairs(&self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
        let pair = |item: &str| {
            let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((decode(key)?, decode(value)?))
        };
        let items = self.value.split(',').filter(|item| !item.trim().is_empty());
        items.map(pair).collect::<Option<_>>().with_context(|| {
            format!(
                "{} must be KEY=VALUE pairs with commas between them; write a comma in a value as %2C",
                self.name
            )
        })
    }
}

fn endpoint(url: Option<&str>, environment: &Environment<'_>) -> Result<Endpoint> {
    match (url, environment.option("ENDPOINT")) {
        (Some(url), _) => Endpoint::from_base(url).context("cannot use the URL of --otlp"),
        (None, Some(Variable { name, value })) => {
            let is_whole = name.contains("_PROFILES_");
            if is_whole { Endpoint::exactly(&value) } else { Endpoint::from_base(&value) }
                .with_context(|| format!("cannot use {name}"))
        }
        (None, None) => bail!("give --otlp the collector's URL, or set OTEL_EXPORTER_OTLP_ENDPOINT"),
    }
}

fn headers(variable: &Variable) -> Result<HeaderMap> {
    let header = |(name, value): (String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    variable.pairs()?.into_iter().map(header).collect::<Option<_>>().with_context(|| {
        format!("{} has a character that HTTP does not allow in a header; remove it", variable.name)
    })
}

/// Zero means no limit.
fn timeout(Variable { name, value }: &Variable) -> Result<Option<Duration>> {
    let ms: u32 =
        value.parse().ok().with_context(|| format!("{name} takes milliseconds, and not `{value}`"))?;
    Ok((ms > 0).then(|| Duration::from_millis(ms.into())))
}

fn is_gzip(Variable { name, value }: &Variable) -> Result<bool> {
    match &*value.to_lowercase() {
        "gzip" => Ok(true),
        "none" => Ok(false),
        _ => bail!("{name} takes gzip or none, and not `{value}`"),
    }
}

impl Settings {
    /// With no `url`, a variable must give one.
    pub fn from_environment(url: Option<&str>) -> Result<Self> {
        Self::read(url, &Environment(&|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned())))
    }

    fn read(url: Option<&str>, environment: &Environment<'_>) -> Result<Self> {
        if let Some(Variable { name, value }) = environment.option("PROTOCOL") {
            ensure!(
                value.eq_ignore_ascii_case("http/protobuf"),
                "{name} is `{value}`, but jvmscope sends only http/protobuf; set it to that, and use the collector's HTTP port, usually 4318"
            );
        }
        let endpoint = endpoint(url, environment)?;
        let tls = endpoint.is_https().then(|| tls::configure(environment)).transpose()?;
        let client = Client::new(
            endpoint,
            environment.option("HEADERS").map_or(Ok(HeaderMap::new()), |variable| headers(&variable))?,
            tls,
            environment.option("TIMEOUT").map_or(Ok(Some(DEFAULT_TIMEOUT)), |variable| timeout(&variable))?,
            environment.option("COMPRESSION").map_or(Ok(false), |variable| is_gzip(&variable))?,
        );
        let mut given =
            environment.get("OTEL_RESOURCE_ATTRIBUTES").map_or(Ok(Vec::new()), |all| all.pairs())?;
        given.extend(environment.get("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name.value)));
        Ok(Self { client, resources: Resources::new(given) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(variables: &[(&str, &str)], read: impl Fn(&Environment<'_>) -> T) -> T {
        let is_named = |name: &str, short: &str| name.strip_prefix("OTEL_EXPORTER_OTLP_") == Some(short);
        read(&Environment(&|name| Some(variables.iter().find(|(short, _)| is_named(name, short))?.1.into())))
    }

    #[test]
    fn the_option_comes_first_and_only_the_variable_for_profiles_is_a_whole_url() {
        let both = [("ENDPOINT", "http://all/otlp/"), ("PROFILES_ENDPOINT", "http://own/in")];
        let url = |option, variables| with(variables, |each| endpoint(option, each).unwrap().url.to_string());
        assert_eq!(url(Some("http://given:1"), &both), "http://given:1/v1development/profiles");
        assert_eq!(url(None, &both), "http://own/in");
        assert_eq!(
            url(None, &[both[0], ("PROFILES_ENDPOINT", "")]),
            "http://all/otlp/v1development/profiles"
        );
    }

    #[test]
    fn a_bad_variable_is_named_and_a_secret_is_not() {
        for (name, value) in [
            ("PROTOCOL", "grpc"),
            ("PROFILES_PROTOCOL", "http/json"),
            ("HEADERS", "Bearer secret"),
            ("HEADERS", "key=secret%0A"),
            ("HEADERS", "a secret=1"),
            ("TIMEOUT", "10s"),
            ("COMPRESSION", "zstd"),
            ("PROFILES_ENDPOINT", "user:secret@host"),
            ("CERTIFICATE", "/dev/null"),
        ] {
            let variables = [(name, value), ("ENDPOINT", "https://127.0.0.1:1")];
            let error = format!("{:#}", with(&variables, |each| Settings::read(None, each).err().unwrap()));
            assert!(error.contains(name) && !error.contains("secret"), "{error}");
        }
    }
}
