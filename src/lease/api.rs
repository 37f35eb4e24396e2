//! The lease API on the public listener: its paths, what it accepts, and how it words a lease.

use std::io::Write;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use humantime::format_duration;
use memchr::memmem::Finder;
use serde::Deserialize;

use super::token::{self, Claim, Token};
use crate::http1::{Field, Fields};
use crate::model::{Failure, LeaseId, LeaseSettings, Params, Renewal};

pub const TOKEN_FIELD: &str = "fngate-lease";
/// What precedes a token in a path.
const TOKEN_PREFIX: &[u8] = b"/_fngate/l/";
/// How many segments that prefix and the token take.
pub const TOKEN_SEGMENTS: usize = 3;
pub const MAX_BODY_BYTES: usize = 16 * 1024;
const MAX_PARAM_BYTES: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Endpoint<'a> {
    Leases,
    /// With what stands for its id.
    Lease(&'a [u8]),
    /// An invocation, with what stands for its token.
    Under(&'a [u8]),
    Unknown,
}

impl<'a> Endpoint<'a> {
    /// `None` for a path that is left to the routes. `path` is normalised.
    #[inline]
    pub fn at(path: &'a [u8]) -> Option<Self> {
        let mut segments = path.strip_prefix(b"/_fngate/")?.split(|&byte| byte == b'/');
        Some(match (segments.next(), segments.next(), segments.next()) {
            (Some(b"leases"), None | Some(b""), None) => Self::Leases,
            (Some(b"leases"), Some(id), None) => Self::Lease(id),
            (Some(b"l"), Some(token), _) => Self::Under(token),
            _ => Self::Unknown,
        })
    }
}

/// The claim in a request's header, if it has one.
#[inline]
pub fn claim_in(fields: Fields) -> Result<Option<Claim>, Failure> {
    let mut tokens = fields.all(TOKEN_FIELD);
    match (tokens.next(), tokens.next()) {
        (None, _) => Ok(None),
        (Some(token), None) => Claim::parse(token).map(Some).ok_or(Failure::TokenMalformed),
        (Some(_), Some(_)) => Err(Failure::TokenMalformed),
    }
}

/// Whether a function must not see this field. A browser repeats a page's path in `Referer`, and
/// some proxies repeat the request's.
#[inline]
pub fn bears_token(field: &Field) -> bool {
    static PREFIX: LazyLock<Finder> = LazyLock::new(|| Finder::new(TOKEN_PREFIX));
    field.name.eq_ignore_ascii_case(TOKEN_FIELD)
        || (field.value.len() > token::LENGTH && PREFIX.find(field.value).is_some())
}

/// The request's origin, if it comes from a page that may call the API.
pub fn check_origin<'a>(
    fields: Fields<'a>,
    settings: &LeaseSettings,
) -> Result<Option<&'a [u8]>, Failure> {
    let is_listed = |origin: &[u8]| {
        settings.origins.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(origin))
    };
    match fields.all("origin").all(is_listed) {
        true => Ok(fields.first("origin")),
        false => Err(Failure::OriginRefused),
    }
}

/// Whether the request may create a lease.
pub fn check_key(fields: Fields, settings: &LeaseSettings) -> Result<(), Failure> {
    let is_known = crate::auth::find_keys(fields, &settings.keys).contains(&true);
    (is_known || settings.keys.is_empty()).then_some(()).ok_or(Failure::KeyRefused)
}

/// What a create asks for, with the defaults filled in.
#[derive(Debug, PartialEq, Eq)]
pub struct Wish {
    pub ttl: Duration,
    pub renew: Renewal,
    pub params: Option<Arc<Params>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    ttl: Option<serde_json::Value>,
    renew: Option<Renewal>,
    params: Option<Params>,
}

impl Wish {
    /// The error names the cause, for the client.
    pub fn parse(body: &[u8], settings: &LeaseSettings) -> Result<Self, String> {
        let body: Body = match body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body).trim_ascii() {
            [] => Body::default(),
            json @ [b'{', ..] => serde_json::from_slice(json).map_err(|why| why.to_string())?,
            _ => return Err(r#"the body must be a JSON object, such as {"ttl":"30s"}"#.into()),
        };
        let params = body.params.filter(|params| !params.is_empty());
        for (name, value) in params.iter().flatten() {
            check_param(name, value, settings)?;
        }
        Ok(Self {
            ttl: body.ttl.map_or(Ok(settings.ttl), |ttl| parse_ttl(&ttl, settings))?,
            renew: body.renew.unwrap_or(settings.renew),
            params: params.map(Arc::new),
        })
    }
}

fn parse_ttl(ttl: &serde_json::Value, settings: &LeaseSettings) -> Result<Duration, String> {
    let (least, most) = (LeaseSettings::MIN_TTL, settings.max_ttl);
    match ttl.as_str().map(humantime::parse_duration) {
        Some(Ok(ttl)) if (least..=most).contains(&ttl) => Ok(ttl),
        Some(Ok(_)) => {
            let (least, most) = (format_duration(least), format_duration(most));
            Err(format!("`ttl` must be from {least} to {most} (`maxTtl`)"))
        }
        _ => Err(r#"`ttl` must be a duration with a unit, such as "30s""#.into()),
    }
}

fn check_param(name: &str, value: &str, settings: &LeaseSettings) -> Result<(), String> {
    if !settings.params.iter().any(|allowed| allowed == name) {
        return Err(format!("param {name:?} is not listed in `leases.params`"));
    }
    if value.len() > MAX_PARAM_BYTES || value.contains('\0') {
        return Err(format!("param {name:?} holds a NUL, or more than {MAX_PARAM_BYTES} bytes"));
    }
    Ok(())
}

/// The reply to a create, which alone has the token, or to a renewal.
pub fn describe(id: LeaseId, token: Option<&Token>, ttl: Duration, expires: SystemTime) -> Vec<u8> {
    let mut body = Vec::with_capacity(160);
    let (ttl, expires) = (ttl.as_millis() as u64, humantime::format_rfc3339_millis(expires));
    // Writing to memory cannot fail, and none of these needs escaping.
    let _ = write!(body, r#"{{"id":"{id}","#);
    if let Some(token) = token {
        let _ = write!(body, r#""token":"{}","#, token.reveal());
    }
    let _ = writeln!(body, r#""ttlMs":{ttl},"expiresAt":"{expires}"}}"#);
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(body: &str) -> Result<Wish, String> {
        let params = vec!["repo".to_owned()];
        Wish::parse(body.as_bytes(), &LeaseSettings { params, ..LeaseSettings::default() })
    }

    #[test]
    fn a_body_is_optional_and_may_be_saved_any_way() {
        let plain = parse("").unwrap();
        assert_eq!(plain.ttl, Duration::from_secs(300));
        for body in ["{}", "\u{feff}{}\r\n", " \n", r#"{"ttl":null,"params":{}}"#] {
            assert_eq!(parse(body).as_ref(), Ok(&plain), "{body:?}");
        }
        let full = parse(r#"{"ttl":"1m 30s","renew":"use","params":{"repo":"x"}}"#).unwrap();
        assert_eq!((full.ttl.as_secs(), full.renew), (90, Renewal::Use));
        assert_eq!(full.params.unwrap()["repo"], "x");
    }

    #[test]
    fn a_bad_body_is_refused_with_its_cause() {
        let deep = format!(r#"{{"ttl":{}"#, "[".repeat(10_000));
        for (body, cause) in [
            (r#"{"tll":"1s"}"#, "unknown field `tll`"),
            (r#"{"ttl":"1s","ttl":"2s"}"#, "duplicate field `ttl`"),
            (r#"{"ttl":30}"#, "with a unit"),
            (r#"{"ttl":"-1s"}"#, "with a unit"),
            (r#"{"ttl":"99999999999999999999y"}"#, "with a unit"),
            (r#"{"ttl":"0s"}"#, "from 100ms to 1day"),
            (r#"{"ttl":"25h"}"#, "`maxTtl`"),
            (r#"{"renew":"never"}"#, "`explicit` or `use`"),
            (r#"{"params":{"PATH":"x"}}"#, "not listed"),
            (r#"{"params":{"repo":1}}"#, "expected a string"),
            (r#"{"params":{"repo":"\u0000"}}"#, "NUL"),
            (r#"["1s",null,null]"#, "JSON object"),
            ("ttl=1s", "JSON object"),
            (&deep, "recursion limit"),
        ] {
            let refusal = parse(body).unwrap_err();
            assert!(refusal.contains(cause), "{body}: {refusal}");
        }
    }
}
