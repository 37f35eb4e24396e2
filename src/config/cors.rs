//! A route's `cors`.

use std::sync::Arc;

use http::{HeaderName, Uri};

use super::problem::Problem;
use super::scalars::{Scalar, Time};
use super::section::{Field, section};
use crate::model::Cors;

const DEFAULT_MAX_AGE_SECONDS: u64 = 600;

section! {
    pub(super) struct CorsKeys {
        /// The web pages that may call the route, such as `https://app.example.com`, or `*`.
        "origins" => origins: Vec<OriginOrAny>,
        /// The request headers that they may send. Default: any.
        "headers" => headers: Vec<HeaderName>,
        /// The reply headers that they may read, beyond the usual ones.
        "expose" => expose: Vec<HeaderName>,
        /// Whether they may send cookies. Default: false.
        "credentials" => credentials: bool,
        /// How long a browser may remember the answer to a preflight. Default: 10m.
        "maxAge" => max_age: Time<0>,
    }
}

pub(super) fn lower(section: &Field<CorsKeys>) -> Result<Option<Arc<Cors>>, Problem> {
    let Some(keys) = &section.value else {
        return Ok(None);
    };
    if keys.origins.span.is_none() {
        return Err(
            section.problem("`cors` names no origin", "add `origins: [https://app.example.com]`")
        );
    }
    let joined =
        |names: &Field<Vec<HeaderName>>| names.value.as_deref().unwrap_or_default().join(", ");
    let cors = Cors {
        origins: keys.origins.value.iter().flatten().map(|origin| origin.0.clone()).collect(),
        allow_methods: String::new(),
        allow_headers: joined(&keys.headers),
        expose_headers: joined(&keys.expose),
        allow_credentials: keys.credentials.value.unwrap_or(false),
        max_age_seconds: keys
            .max_age
            .value
            .map_or(DEFAULT_MAX_AGE_SECONDS, |time| time.0.as_secs()),
    };
    if cors.allow_credentials && cors.origins.iter().any(|origin| origin == "*") {
        let message = "with `*`, every web page could act for a user who is logged in";
        return Err(keys.credentials.problem(message, "list the origins, or remove `credentials`"));
    }
    Ok(Some(cors.into()))
}

/// As a browser sends it: in lower case, and without its scheme's usual port.
pub(super) struct Origin(pub String);

impl Scalar for Origin {
    const EXPECTED: &str = "an origin";
    const EXAMPLE: &str = "https://app.example.com";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        let origin = text.strip_suffix('/').unwrap_or(text).to_ascii_lowercase();
        let usual_port = match origin.split_once("://") {
            Some((_, host))
                if origin.parse::<Uri>().is_err() || host.contains(['/', '?', '@', '*']) =>
            {
                None
            }
            Some(("https", _)) => Some(":443"),
            Some(("http", _)) => Some(":80"),
            other => other.map(|_| ""),
        };
        let port = usual_port
            .ok_or("write a scheme and one host, as in `https://app.example.com:8443`")?;
        Ok(Self(origin.strip_suffix(port).unwrap_or(&origin).to_owned()))
    }
}

struct OriginOrAny(String);

impl Scalar for OriginOrAny {
    const EXPECTED: &str = "an origin or `*`";
    const EXAMPLE: &str = Origin::EXAMPLE;

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        Ok(Self(if &**text == "*" { "*".to_owned() } else { Origin::parse(text)?.0 }))
    }
}

impl Scalar for HeaderName {
    const EXPECTED: &str = "a header's name";
    const EXAMPLE: &str = "X-Total-Count";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        text.parse().map_err(|_| "write one name, without spaces, commas or a colon".into())
    }
}
