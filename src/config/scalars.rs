//! The single values that keys hold: numbers, durations, names and the like.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use ipnet::IpNet;
use schemars::{Schema, json_schema};

use super::problem::{Problem, Problems, quoted};
use super::section::Value;
use super::yaml::{Content, Entry};

const MAX_DURATION_DAYS: u64 = 30;
const MAX_NAME_BYTES: usize = 63;

/// A [`Value`] that is parsed from one piece of text, however YAML would have typed it.
pub(super) trait Scalar: Sized {
    /// Completes "the key needs …".
    const EXPECTED: &str;
    const EXAMPLE: &str;

    /// The error says how to fix the text.
    fn parse(text: &Arc<str>) -> Result<Self, String>;

    fn schema() -> Schema {
        json_schema!({"type": "string", "examples": [Self::EXAMPLE]})
    }
}

impl<T: Scalar> Value for T {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        let Content::Scalar(text) = &entry.value.content else {
            let fix = format!("write a value such as `{}`", T::EXAMPLE);
            problems.add(entry.wrong_shape(T::EXPECTED, fix));
            return None;
        };
        problems.check(T::parse(text).map_err(|fix| {
            let (key, text) = (quoted(&entry.key), quoted(text));
            let message = format!("{key} cannot be {text}");
            Problem::new(entry.value.span, message, fix)
        }))
    }

    fn schema() -> Schema {
        <T as Scalar>::schema()
    }
}

impl Scalar for bool {
    const EXPECTED: &str = "true or false";
    const EXAMPLE: &str = "true";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err("write true or false".into()),
        }
    }

    fn schema() -> Schema {
        json_schema!({"type": "boolean"})
    }
}

#[derive(Clone, Copy)]
pub(super) struct Count<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> Scalar for Count<MIN, MAX> {
    const EXPECTED: &str = "a whole number";
    const EXAMPLE: &str = "10";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        let count = text.parse().ok().filter(|n| (MIN..=MAX).contains(n));
        let fix = || format!("write a number from {MIN} to {MAX}, in digits only");
        count.map(Self).ok_or_else(fix)
    }

    fn schema() -> Schema {
        json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX})
    }
}

/// A duration of at least this many milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Time<const MIN_MILLIS: u64 = 1>(pub Duration);

impl<const MIN_MILLIS: u64> Scalar for Time<MIN_MILLIS> {
    const EXPECTED: &str = "a duration";
    const EXAMPLE: &str = "30s";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        let longest = Duration::from_secs(MAX_DURATION_DAYS * 24 * 60 * 60);
        let range = Duration::from_millis(MIN_MILLIS)..=longest;
        match humantime::parse_duration(text) {
            Ok(time) if range.contains(&time) => Ok(Self(time)),
            Ok(_) if text.ends_with('M') => Err("`M` means months: write `m` for minutes".into()),
            Ok(_) => Err(format!("write one from `{MIN_MILLIS}ms` to `{MAX_DURATION_DAYS}d`")),
            Err(_) if text.parse().is_ok_and(|n: f32| n.is_normal() && n > 0.0) => {
                Err(format!("add a unit: `{text}s`, `{text}m` or `{text}ms`"))
            }
            Err(_) => {
                Err("write a number and one of ms, s, m, h or d, as in `30s` or `1h30m`".into())
            }
        }
    }
}

/// Safe as a file's name, a metric's label and a command's argument.
pub(super) struct Name(pub Arc<str>);

impl Scalar for Name {
    const EXPECTED: &str = "a name";
    const EXAMPLE: &str = "my-name";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let fits = (1..=MAX_NAME_BYTES).contains(&text.len());
        if fits && text.bytes().all(allowed) && !text.starts_with(['.', '-']) {
            return Ok(Self(text.clone()));
        }
        Err(format!(
            "use up to {MAX_NAME_BYTES} ASCII letters, digits, `_`, `-` and `.`, \
             and start with neither of the last two"
        ))
    }
}

impl Scalar for Arc<str> {
    const EXPECTED: &str = "some text";
    const EXAMPLE: &str = "NAME";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        Ok(text.clone())
    }
}

/// Absolute, or relative to the config's folder.
pub(super) struct FilePath(pub Arc<str>);

impl Scalar for FilePath {
    const EXPECTED: &str = "a path";
    const EXAMPLE: &str = "./name";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        if text.is_empty() || text.starts_with("~/") {
            return Err("write it in full, or relative to the config's folder".into());
        }
        Ok(Self(text.clone()))
    }
}

/// What a request line can carry as its target.
pub(super) struct UrlPath(pub Arc<str>);

impl Scalar for UrlPath {
    const EXPECTED: &str = "a URL's path";
    const EXAMPLE: &str = "/healthz";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        if text.starts_with('/') && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Ok(Self(text.clone()));
        }
        Err("start with `/`, as in `/healthz`, and percent-encode spaces and non-ASCII".into())
    }
}

impl Scalar for IpNet {
    const EXPECTED: &str = "an IP address or range";
    const EXAMPLE: &str = "10.0.0.0/8";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        let address = text.parse::<IpAddr>().map(|ip| ip.to_canonical().into());
        let net = address.or_else(|_| text.parse());
        net.map_err(|_| {
            "write `127.0.0.1`, `10.0.0.0/8` or `fd00::/8`, with no name or port".into()
        })
    }
}

impl Scalar for Uri {
    const EXPECTED: &str = "a URL";
    const EXAMPLE: &str = "http://127.0.0.1:9000/ended";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        let is_plain = |url: &Self| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url
                    .authority()
                    .is_some_and(|it| !it.host().is_empty() && !it.as_str().contains('@'))
        };
        let url = text.parse().ok().filter(is_plain);
        url.ok_or_else(|| "write `http://` or `https://` and a host, with no user name".into())
    }
}
