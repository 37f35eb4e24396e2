//! Which names and values look like credentials.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::syntax::Syntax;
use crate::model::Recording;

// Names are compared by their letters and digits alone, so `api_key` is also `X-Api-Key`.
const EXACT: &[&str] =
    &["auth", "xauth", "pass", "pin", "otp", "sig", "sid", "csrf", "fngatelease"];
const ENDINGS: &[&str] = &[
    "authorization",
    "cookie",
    "cookies",
    "token",
    "secret",
    "secrets",
    "passwd",
    "pwd",
    "passphrase",
    "credential",
    "credentials",
    "jwt",
    "assertion",
    "session",
    "sessionid",
    "sessid",
    "apikey",
    "apikeys",
    "accesskey",
    "secretkey",
    "privatekey",
    "authkey",
    "signingkey",
    "encryptionkey",
    "masterkey",
    "accountkey",
    "connectionstring",
    "codeverifier",
    "samlresponse",
    "subscriptionkey",
    "functionskey",
    "cardnumber",
    "cvv",
    "cvc",
];
const PARTS: &[&str] = &["password", "signature", "xfissionauth"];
/// Secret in a URL or a form (API keys, OAuth's code), and everyday words in JSON.
const PARAMETERS: &[&str] = &["key", "code"];
const HARMLESS_ENDINGS: &[&str] = &["allowcredentials", "pagetoken", "continuationtoken"];

/// Secrets that are known by their shape: a lease's token, a JWT, the password in a URL, and a
/// private key. The group that matches is the secret.
pub static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let lease = r"\b[0-9a-f]{16}\.([0-9a-f]{8,32})\b";
    // No word boundary, since the escape before it may end in a letter, as `\n` does.
    let jwt = r"(eyJ[\w-]{8,}\.[\w-]+\.[\w-]*)";
    let password = r"://[\w.%~+-]*:([\w.%~+!$*=-]+)@";
    let key = r#"PRIVATE KEY(?: BLOCK)?-----((?:[^"-]|-[^"-]){32,})"#;
    Regex::new(&format!("(?-u){lease}|{jwt}|{password}|{key}")).expect("a valid expression")
});

pub fn is_secret(name: &[u8], syntax: Syntax, recording: &Recording) -> bool {
    let folded: String = fold(name).collect();
    let names = |given: &String| fold(given.as_bytes()).eq(folded.chars());
    let ends = |ending: &&str| folded.ends_with(ending);
    if recording.redact.iter().any(names) {
        return true;
    }
    if recording.keep.iter().any(names) || HARMLESS_ENDINGS.iter().any(ends) {
        return false;
    }
    EXACT.contains(&&*folded)
        || ENDINGS.iter().any(ends)
        || PARTS.iter().any(|part| folded.contains(part))
        || (syntax == Syntax::Form && PARAMETERS.contains(&&*folded))
}

fn fold(name: &[u8]) -> impl Iterator<Item = char> {
    let kept = name.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
    kept.map(|byte| char::from(byte.to_ascii_lowercase()))
}
