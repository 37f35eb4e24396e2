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
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| credentials.trim_ascii())
}

/// Whether the request shows one of `keys` in `X-Api-Key`, and whether it does in `Authorization`.
pub fn find_keys(fields: Fields, keys: &Keys) -> [bool; 2] {
    let shown = [fields.first(API_KEY), fields.first(AUTHORIZATION).and_then(bearer)];
    shown.map(|key| !keys.is_empty() && key.is_some_and(|key| keys.contains(key)))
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

    /// Returns the fields that the function must not see: a key is the gateway's secret, while a
    /// token that has been verified tells the function who calls. `now` is in Unix seconds.
    pub fn admit(&mut self, fields: Fields, now: i64) -> Result<&'static [&'static str], Failure> {
        match find_keys(fields, &self.keys) {
            [true, false] if self.tokens.is_none() || self.check_token(fields, now).is_ok() => {
                Ok(&[API_KEY])
            }
            [true, _] => Ok(&[API_KEY, AUTHORIZATION]),
            [false, true] => Ok(&[AUTHORIZATION]),
            [false, false] => self.check_token(fields, now).map(|()| &[][..]),
        }
    }

    fn check_token(&mut self, fields: Fields, now: i64) -> Result<(), Failure> {
        let mut values = fields.all(AUTHORIZATION);
        match (values.next().and_then(bearer), &mut self.tokens) {
            // The function might read another than the one that was checked.
            (Some(_), _) if values.next().is_some() => Err(Failure::BadCredentials),
            (Some(token), Some(tokens)) => tokens.verify(token, now).map_err(|fault| match fault {
                BadToken::OutOfTime | BadToken::IssuedLater => Failure::TokenOutOfTime,
                BadToken::Malformed | BadToken::BadSignature => Failure::BadCredentials,
            }),
            (None, _) if fields.first(API_KEY).is_none() => Err(Failure::NoCredentials),
            _ => Err(Failure::BadCredentials),
        }
    }
}
