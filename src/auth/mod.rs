//! Checking who may call.

pub mod jwt;

use crate::http1::Fields;
use crate::model::{Auth, Failure, Keys};
use jwt::{BadToken, Verifier};

const AUTHORIZATION: &str = "authorization";
const API_KEY: &str = "x-api-key";

/// The credentials in a value of `Authorization`, if its scheme is `Bearer`.
pub fn bearer(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, credentials) = authorization.split_at_checked("bearer ".len())?;
    scheme
        .eq_ignore_ascii_case(b"bearer ")
        .then(|| credentials.trim_ascii())
}

/// The name of the field that holds one of `keys`.
pub fn find_key(fields: Fields, keys: &Keys) -> Option<&'static str> {
    let holds = |key: Option<&[u8]>| !keys.is_empty() && key.is_some_and(|key| keys.contains(key));
    if holds(fields.first(API_KEY)) {
        return Some(API_KEY);
    }
    holds(fields.first(AUTHORIZATION).and_then(bearer)).then_some(AUTHORIZATION)
}

/// One worker's check of one route's `auth`.
pub struct Guard {
    keys: Keys,
    tokens: Option<Verifier>,
}

impl Guard {
    pub fn new(auth: &Auth) -> Self {
        Self {
            keys: auth.keys.clone(),
            tokens: auth.jwt.as_ref().and_then(|jwt| Verifier::new(jwt).ok()),
        }
    }

    /// Returns the field that the function must not see: a key is the gateway's secret, while a
    /// token tells the function who calls. `now` is in Unix seconds.
    pub fn admit(&mut self, fields: Fields, now: i64) -> Result<Option<&'static str>, Failure> {
        if let Some(field) = find_key(fields, &self.keys) {
            return Ok(Some(field));
        }
        let mut values = fields.all(AUTHORIZATION);
        match (values.next().and_then(bearer), &mut self.tokens) {
            // The function might read another than the one that was checked.
            (Some(_), _) if values.next().is_some() => Err(Failure::BadCredentials),
            (Some(token), Some(tokens)) => {
                tokens
                    .verify(token, now)
                    .map(|()| None)
                    .map_err(|fault| match fault {
                        BadToken::OutOfTime => Failure::TokenOutOfTime,
                        BadToken::Malformed | BadToken::BadSignature => Failure::BadCredentials,
                    })
            }
            (None, _) if fields.first(API_KEY).is_none() => Err(Failure::NoCredentials),
            _ => Err(Failure::BadCredentials),
        }
    }
}
