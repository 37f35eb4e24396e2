//! The checks on a trigger that its CRD cannot express, so that they are left to the router.

use http::HeaderValue;

use crate::fission::objects::{CorsConfig, Flaw, IngressConfig};
use crate::fission::settings::go_duration;
use crate::model::Cors;

/// What Kubernetes allows one object.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// `methods` are the trigger's own.
pub fn cors(config: &CorsConfig, methods: &[&str]) -> Result<Cors, Flaw> {
    let flaw =
        |field: &str, problem: String| Flaw::new(&format!("spec.corsConfig.{field}"), problem);
    for origin in &config.allow_origins {
        if origin == "*" && config.allow_credentials {
            let problem = "browsers refuse `*` together with allowCredentials; list the origins";
            return Err(flaw("allowOrigins", problem.into()));
        }
        if origin != "*" && !is_origin(origin) {
            let problem = format!("{origin:?} is not scheme://host[:port] with nothing after it");
            return Err(flaw("allowOrigins", problem));
        }
    }
    let max_age = match config.max_age.as_str() {
        "" => 0,
        text => go_duration(text)
            .ok_or_else(|| flaw("maxAge", format!("{text:?} is not a time such as 10m")))?
            .as_secs(),
    };
    let header = |field, value: String| match HeaderValue::from_str(&value) {
        Ok(_) => Ok(value),
        Err(_) => Err(flaw(field, format!("{value:?} does not fit in a header"))),
    };
    let allow_methods = match config.allow_methods.is_empty() {
        true => methods.join(", "),
        false => config.allow_methods.join(", "),
    };
    Ok(Cors {
        origins: config.allow_origins.clone(),
        allow_methods: header("allowMethods", allow_methods)?,
        allow_headers: header("allowHeaders", config.allow_headers.join(", "))?,
        expose_headers: header("exposeHeaders", config.expose_headers.join(", "))?,
        allow_credentials: config.allow_credentials,
        max_age_seconds: max_age,
    })
}

fn is_origin(text: &str) -> bool {
    let (scheme, authority) = text.split_once("://").unwrap_or_default();
    let after_host = authority.rsplit(']').next().unwrap_or_default();
    let port = after_host.split_once(':').unwrap_or_default().1;
    scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        && !authority.is_empty()
        && !authority.contains(|c: char| c.is_control() || " /?#@\\".contains(c))
        && port.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn ingress(config: &IngressConfig) -> Result<(), Flaw> {
    let IngressConfig { host, path, annotations, .. } = config;
    let flaw =
        |field: &str, problem| Err(Flaw::new(&format!("spec.ingressconfig.{field}"), problem));
    if !path.is_empty() && !path.starts_with('/') {
        return flaw("path", format!("{path:?} does not start with `/`"));
    }
    if !is_posix_expression(path) {
        return flaw("path", format!("{path:?} is not a POSIX regular expression"));
    }
    if !matches!(&**host, "" | "*") && !is_subdomain(host.strip_prefix("*.").unwrap_or(host)) {
        return flaw("host", format!("{host:?} is not a lower-case DNS name"));
    }
    if let Some(key) = annotations.keys().find(|key| !is_qualified_name(key)) {
        return flaw("annotations", format!("{key:?} is not a valid key"));
    }
    let size: usize = annotations.iter().map(|(k, v)| k.len() + v.len()).sum();
    if size > MAX_ANNOTATION_BYTES {
        return flaw("annotations", "they are larger than 256 KiB".into());
    }
    Ok(())
}

/// Whether `text` has only letters, digits and `inner`, and none of those at its ends.
fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

/// As RFC 1123 has it.
fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(|label| is_word(label, "-"))
}

fn is_qualified_name(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let (has_good_prefix, name) = match key.split_once('/') {
        Some((prefix, name)) => (is_subdomain(prefix), name),
        None => (true, key.as_str()),
    };
    has_good_prefix && name.len() <= 63 && is_word(name, "-_.")
}

/// Whether Go's `regexp.CompilePOSIX` takes it. The `regex` crate cannot tell: it refuses the `{id}`
/// that this takes as text, and takes the `\d` and `(?:` that this refuses.
fn is_posix_expression(text: &str) -> bool {
    let mut characters = text.chars();
    let (mut depth, mut can_repeat) = (0, false);
    while let Some(character) = characters.next() {
        match character {
            '\\' if !characters.next().is_some_and(is_posix_escape) => return false,
            '[' => match after_class(characters.as_str()) {
                Some(rest) => characters = rest.chars(),
                None => return false,
            },
            '(' => depth += 1,
            ')' if depth == 0 => return false,
            ')' => depth -= 1,
            '*' | '+' | '?' if !can_repeat => return false,
            _ => {}
        }
        can_repeat = !matches!(character, '(' | '|');
    }
    depth == 0
}

fn is_posix_escape(character: char) -> bool {
    character.is_ascii() && (!character.is_alphanumeric() || "0afnrtvx".contains(character))
}

/// What follows a class whose `[` came just before `text`, if the class is sound.
fn after_class(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('^').unwrap_or(text);
    let mut rest = inside.strip_prefix(']').unwrap_or(inside);
    loop {
        let mut characters = rest.chars();
        rest = match (characters.next()?, characters.as_str()) {
            (']', after) => return Some(after),
            ('[', after) if after.starts_with(':') => after.split_once(":]")?.1,
            ('\\', after) => after.strip_prefix(is_posix_escape)?,
            (low, after) => {
                let high = after.strip_prefix('-').and_then(|end| end.chars().next());
                high.is_none_or(|high| matches!(high, ']' | '\\') || low <= high)
                    .then_some(after)?
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_a_scheme_and_an_authority() {
        for good in ["https://a.test", "http://[::1]:80", "capacitor://localhost"] {
            assert!(is_origin(good), "{good}");
        }
        for bad in ["a.test", "https://a.test/", "https://u@a.test", "http://a:b"] {
            assert!(!is_origin(bad), "{bad}");
        }
    }

    #[test]
    fn ingress_paths_are_posix_expressions() {
        for good in ["", "/u/{id}", "/a(/|$)(.*)", "/[]a-z-]+", r"/[[:digit:]]\.", "/*"] {
            assert!(is_posix_expression(good), "{good}");
        }
        for bad in ["/(", "/)", "/[a", r"/\d", "/(?:a)", "/[z-a]", "/\\", "/(*)"] {
            assert!(!is_posix_expression(bad), "{bad}");
        }
    }
}
