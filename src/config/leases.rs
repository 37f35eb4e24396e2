//! The `leases` section.

use std::sync::Arc;

use http::Uri;
use schemars::{Schema, json_schema};

use super::auth::{SecretValue, lower_keys};
use super::cors::Origin;
use super::problem::{Problem, Problems, Span, quoted};
use super::scalars::{Count, Scalar, Time};
use super::section::{Field, section};
use super::sources::Sources;
use crate::model::{Function, LeaseSettings, Renewal, param_variable};

const MAX_LEASES: u32 = 100_000_000;
const MIN_TTL_MILLIS: u64 = LeaseSettings::MIN_TTL.as_millis() as u64;

section! {
    pub(super) struct LeaseKeys {
        /// How long a lease lives without a renewal, unless its client asks otherwise. Default: 5m.
        "ttl" => ttl: Time<MIN_TTL_MILLIS>,
        /// The longest TTL that a client may ask for. Default: 24h.
        "maxTtl" => max_ttl: Time<MIN_TTL_MILLIS>,
        /// How many leases may live at once. Default: 1000000.
        "max" => max: Count<1, MAX_LEASES>,
        /// `explicit` (the default): only PUT renews a lease. `use`: each request does too.
        "renew" => renew: Renewal,
        /// Whether `/_fngate/l/TOKEN/...` may stand in for the header. Default: false.
        "inUrl" => in_url: bool,
        /// The names that a client may set. Each reaches its instances as `$FNGATE_PARAM_NAME`.
        "params" => params: Vec<ParamName>,
        /// If there are any, a create needs `Authorization: Bearer` with one of them.
        "keys" => keys: Vec<SecretValue>,
        /// Lets anyone create leases without a key, also off loopback. Default: false.
        "open" => open: bool,
        /// The web pages that may call the lease API, such as `https://app.example.com`.
        "origins" => origins: Vec<Origin>,
        /// A URL that gets a POST for each lease that ends, until it answers with 2xx.
        "onEnd" => on_end: Uri,
    }
}

/// `None` if the config has no use for leases. `proxies` is where it names trusted ones.
pub(super) fn lower(
    section: Field<LeaseKeys>,
    functions: &[Function],
    proxies: Option<Span>,
    sources: &mut Sources,
    problems: &mut Problems,
) -> Option<LeaseSettings> {
    if section.span.is_none() && !functions.iter().any(Function::has_seats) {
        return None;
    }
    let (keys, default) = (section.value.unwrap_or_default(), LeaseSettings::default());
    let max_ttl = keys.max_ttl.value.map_or(default.max_ttl, |time| time.0);
    let ttl = keys.ttl.value.map_or(default.ttl.min(max_ttl), |time| time.0);
    if ttl > max_ttl {
        let message =
            format!("`ttl` is above the `maxTtl` of {}", humantime::format_duration(max_ttl));
        problems.add(keys.ttl.problem(message, "lower it, or raise `maxTtl`"));
    }
    check_params(&keys.params, problems);
    let api_keys = problems.check(lower_keys(&keys.keys, sources)).unwrap_or_default();
    let keys_are_bad = keys.keys.span.is_some() && api_keys.is_empty();
    let settings = LeaseSettings {
        ttl,
        max_ttl,
        max: keys.max.value.map_or(default.max, |count| count.0 as usize),
        renew: keys.renew.value.unwrap_or(default.renew),
        in_url: keys.in_url.value.unwrap_or(default.in_url),
        params: keys.params.value.into_iter().flatten().map(|it| it.0).collect(),
        keys: api_keys,
        open: keys.open.value.unwrap_or(default.open),
        origins: keys.origins.value.into_iter().flatten().map(|it| it.0).collect(),
        on_end: keys.on_end.value,
    };
    if let Some(span) = proxies.filter(|_| settings.is_only_for_loopback() && !keys_are_bad) {
        let message = "behind a proxy, anyone could create a lease and so start a process";
        problems.add(Problem::new(span, message, LeaseSettings::HOW_TO_EXPOSE));
    }
    Some(settings)
}

fn check_params(params: &Field<Vec<ParamName>>, problems: &mut Problems) {
    let mut variables = foldhash::HashSet::default();
    for ParamName(name) in params.value.iter().flatten() {
        let variable = param_variable(name);
        if !variables.insert(variable.clone()) {
            let message = format!("{} is the second param that becomes ${variable}", quoted(name));
            problems.add(params.problem(message, "remove or rename one"));
        }
    }
}

struct ParamName(String);

impl Scalar for ParamName {
    const EXPECTED: &str = "a name";
    const EXAMPLE: &str = "repo";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if (1..=63).contains(&text.len()) && text.bytes().all(allowed) {
            return Ok(Self(text.to_string()));
        }
        Err("use up to 63 ASCII letters, digits, `_` and `-`".into())
    }
}

impl Scalar for Renewal {
    const EXPECTED: &str = "`explicit` or `use`";
    const EXAMPLE: &str = "use";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "explicit" => Ok(Self::Explicit),
            "use" => Ok(Self::Use),
            _ => Err("write `explicit` if only PUT renews a lease, or `use` if requests do".into()),
        }
    }

    fn schema() -> Schema {
        json_schema!({"enum": ["explicit", "use"]})
    }
}
