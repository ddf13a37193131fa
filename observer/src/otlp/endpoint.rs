//! A collector's URL. All but its origin may be secret.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

const PATH: &str = "/v1development/profiles";
const EXPECTED: &str = "it must look like http://HOST:4318 or https://HOST/PATH, with any @, /, ? or # in a password percent-encoded";

pub struct Endpoint {
    /// It has no user and no password.
    pub url: Uri,
    /// The scheme, the host and the port.
    pub origin: String,
    /// `USER:PASSWORD`, decoded.
    pub credentials: Option<String>,
}

impl Endpoint {
    /// Adds the signal's path, unless the URL ends with it.
    pub fn from_base(text: &str) -> Result<Self> {
        let (base, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        let base = base.trim_end_matches('/');
        Self::exactly(&format!("{}{PATH}{query}", base.strip_suffix(PATH).unwrap_or(base)))
    }

    pub fn exactly(text: &str) -> Result<Self> {
        let whole: Uri = text.parse().ok().context(EXPECTED)?;
        let (scheme @ ("http" | "https"), Some(authority)) =
            (whole.scheme_str().unwrap_or(""), whole.authority())
        else {
            anyhow::bail!(EXPECTED)
        };
        let (user, address) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let path = whole.path_and_query().map_or("/", |path| path.as_str());
        // Otherwise the start of a password could pass for the host or the port.
        let is_plain = !path.contains('@') && !text.contains('#');
        let has_address =
            !authority.host().is_empty() && (address == authority.host() || authority.port().is_some());
        ensure!(is_plain && has_address, EXPECTED);
        let (origin, colon) = (format!("{scheme}://{address}"), if user.contains(':') { "" } else { ":" });
        Ok(Self {
            url: format!("{origin}{path}").parse().ok().context(EXPECTED)?,
            origin,
            credentials: (!user.is_empty())
                .then(|| format!("{}{colon}", percent_decode_str(user).decode_utf8_lossy())),
        })
    }

    pub fn is_https(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// The parts of the URL that the user chose, but for its origin.
    pub fn private_parts(&self) -> impl Iterator<Item = &str> {
        let path = self.url.path().trim_end_matches(PATH).split('/');
        let query = self.url.query().into_iter().flat_map(|query| query.split(['&', '=']));
        path.chain(query).chain(self.credentials.iter().flat_map(|both| both.splitn(2, ':')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_added_once_and_credentials_are_set_apart() {
        for base in
            ["https://me:p%40ss@[::1]:8/a?k=v", "https://me:p%40ss@[::1]:8/a/v1development/profiles/?k=v"]
        {
            let endpoint = Endpoint::from_base(base).unwrap();
            assert_eq!(endpoint.url, "https://[::1]:8/a/v1development/profiles?k=v");
            assert_eq!(
                (&*endpoint.origin, endpoint.credentials.as_deref()),
                ("https://[::1]:8", Some("me:p@ss"))
            );
        }
    }

    #[test]
    fn a_url_that_could_be_misread_is_refused() {
        for bad in [
            "",
            "host:4318",
            "grpc://host",
            "http://",
            "http://:1",
            "http://a:99999",
            "http://me:12/3@host",
            "http://me:1#2@host",
        ] {
            assert!(Endpoint::from_base(bad).is_err(), "{bad}");
        }
    }
}
