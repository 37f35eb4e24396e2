//! The router's login, and its check of the tokens that login gives.

use http::StatusCode;
use jsonwebtoken::{EncodingKey, Header};
use serde::Serialize;
use serde_json::{Map, Value};

use super::errors::line;
use crate::auth::jwt::{BadToken, Verifier};
use crate::http1::{Answer, Fields};
use crate::model::{Login, Secret};

/// A longer login request gets 413.
pub const MAX_BODY_BYTES: usize = 64 * 1024;

#[derive(Debug, Default, PartialEq)]
struct Credentials {
    username: String,
    password: String,
}

impl Credentials {
    /// As Go reads JSON: keys match in any case, and `null` leaves things empty.
    fn read(body: &[u8]) -> Option<Self> {
        let fields: Option<Map<String, Value>> = serde_json::from_slice(body).ok()?;
        let mut given = Self::default();
        for (key, value) in fields.into_iter().flatten() {
            let field = match &*key.to_ascii_lowercase() {
                "username" => &mut given.username,
                "password" => &mut given.password,
                _ => continue,
            };
            if !value.is_null() {
                *field = value.as_str()?.to_owned();
            }
        }
        Some(given)
    }
}

#[derive(Serialize)]
struct Claims<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    iss: &'a str,
    exp: i64,
    nbf: i64,
}

/// `now` is in Unix seconds.
pub fn log_in(login: &Login, body: &[u8], now: i64) -> Answer {
    if login.username.is_empty() || login.password.expose().is_empty() {
        return line(StatusCode::BAD_REQUEST, "AUTH_USERNAME or AUTH_PASSWORD is not set");
    }
    // The parser's own message could quote a password.
    let Some(given) = Credentials::read(body) else {
        return line(StatusCode::BAD_REQUEST, "expected JSON with a username and a password");
    };
    let is_user = Secret::new(&login.username).matches(given.username.as_bytes());
    if !(is_user & login.password.matches(given.password.as_bytes())) {
        return unauthorized("invalid username or password");
    }
    let exp = now.saturating_add_unsigned(login.token_lifetime.as_secs());
    let claims = Claims { iss: &login.issuer, exp, nbf: now };
    let token = EncodingKey::from_secret(login.signing_key.expose())
        .and_then(|key| jsonwebtoken::encode(&Header::default(), &claims, &key));
    match token {
        Ok(token) => Answer::text(
            StatusCode::CREATED,
            format!(r#"{{"accesstoken":"{token}","tokentype":"Bearer"}}"#),
        ),
        Err(_) => line(StatusCode::INTERNAL_SERVER_ERROR, "cannot sign a token"),
    }
}

/// The refusal, unless the request has a good token.
#[inline]
pub fn check_token(verifier: &mut Verifier, fields: Fields, now: i64) -> Result<(), Answer> {
    const SCHEME: &[u8] = b"Bearer ";
    let value = fields.first("authorization").unwrap_or_default();
    let token = memchr::memmem::find(value, SCHEME).map(|at| &value[at + SCHEME.len()..]);
    token.ok_or(BadToken::Malformed).and_then(|token| verifier.verify(token, now)).map_err(
        |fault| {
            unauthorized(match fault {
                BadToken::Malformed => "malformed token",
                BadToken::BadSignature => "signature is invalid",
                BadToken::OutOfTime => "token is either expired or not active yet",
                BadToken::IssuedLater => "Token used before issued",
            })
        },
    )
}

fn unauthorized(cause: &str) -> Answer {
    line(StatusCode::UNAUTHORIZED, &format!("unauthorized: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_read_as_go_reads_them() {
        let read = |body: &str| Credentials::read(body.as_bytes());
        for empty in ["null", r#"{"username":null}"#] {
            assert_eq!(read(empty), Some(Credentials::default()));
        }
        for wrong in ["[]", r#"["a","b"]"#, r#"{"password":1}"#, ""] {
            assert_eq!(read(wrong), None);
        }
        let given = read(r#"{"Username":"a","PASSWORD":"b","x":1}"#).unwrap();
        assert_eq!([given.username, given.password], ["a", "b"]);
    }
}
