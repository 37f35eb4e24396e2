//! JSON Web Tokens.

use foldhash::HashMap;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, Validation};
use serde::{Deserialize, Deserializer};

use crate::model::{Jwt, JwtKey, Secret};

/// A verifier forgets all its tokens when they take this much memory.
const MAX_REMEMBERED_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadToken {
    Malformed,
    BadSignature,
    /// Expired, or not valid yet.
    OutOfTime,
    /// Its `iat` is in the future, which only Fission minds.
    IssuedLater,
}

/// When a token holds, in Unix seconds. A claim that is absent sets no bound.
#[derive(Clone, Copy, Debug, Deserialize)]
struct Lifetime {
    #[serde(default, deserialize_with = "never_null")]
    exp: Option<f64>,
    nbf: Option<f64>,
    iat: Option<f64>,
}

/// An issuer that writes `"exp": null` by mistake must not make a token that holds for ever.
fn never_null<'de, D: Deserializer<'de>>(claim: D) -> Result<Option<f64>, D::Error> {
    f64::deserialize(claim).map(Some)
}

/// One worker's verifier. It remembers good signatures, so a token's later uses cost a lookup.
#[derive(Default)]
pub struct Verifier {
    checks_issue_time: bool,
    /// Without a usable key, nothing verifies.
    key: Option<(DecodingKey, Validation)>,
    verified: HashMap<Box<[u8]>, Lifetime>,
    remembered_bytes: usize,
}

impl Verifier {
    pub fn new(jwt: &Jwt) -> Result<Self, jsonwebtoken::errors::Error> {
        let key = match &jwt.key {
            JwtKey::Shared(secret) => DecodingKey::from_secret(secret.expose()),
            // The library takes a private RSA key too, which must not lie beside a config.
            JwtKey::Public(pem) if memchr::memmem::find(pem, b"PRIVATE KEY").is_some() => {
                Err(ErrorKind::InvalidKeyFormat.into())
            }
            JwtKey::Public(pem) => DecodingKey::from_rsa_pem(pem)
                .or_else(|_| DecodingKey::from_ec_pem(pem))
                .or_else(|_| DecodingKey::from_ed_pem(pem)),
        }?;
        let mut validation = Validation::new_for_family(key.family());
        let named = [("iss", &jwt.issuer), ("aud", &jwt.audience)];
        let required = named.iter().filter(|(_, value)| value.is_some());
        validation.required_spec_claims = required.map(|(claim, _)| claim.to_string()).collect();
        validation.iss = jwt.issuer.clone().map(|issuer| [issuer].into());
        validation.aud = jwt.audience.clone().map(|audience| [audience].into());
        // Times are judged on every use, and without the library's leeway.
        (validation.validate_exp, validation.validate_aud) = (false, jwt.audience.is_some());
        Ok(Self { key: Some((key, validation)), ..Self::default() })
    }

    /// As Fission's router checks: any issuer, and also not before `iat`.
    pub fn for_fission(secret: &Secret) -> Self {
        let jwt = Jwt { key: JwtKey::Shared(secret.clone()), issuer: None, audience: None };
        Self { checks_issue_time: true, ..Self::new(&jwt).unwrap_or_default() }
    }

    #[inline]
    pub fn verify(&mut self, token: &[u8], now: i64) -> Result<(), BadToken> {
        let lifetime = match self.verified.get(token) {
            Some(lifetime) => *lifetime,
            None => self.verify_signature(token)?,
        };
        let has_come = |time: f64| time as i64 <= now;
        if lifetime.exp.is_some_and(has_come) || !lifetime.nbf.is_none_or(has_come) {
            Err(BadToken::OutOfTime)
        } else if self.checks_issue_time && !lifetime.iat.is_none_or(has_come) {
            Err(BadToken::IssuedLater)
        } else {
            Ok(())
        }
    }

    fn verify_signature(&mut self, token: &[u8]) -> Result<Lifetime, BadToken> {
        let (key, validation) = self.key.as_ref().ok_or(BadToken::BadSignature)?;
        let decoded =
            jsonwebtoken::decode(token, key, validation).map_err(|error| match error.kind() {
                ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => BadToken::BadSignature,
                _ => BadToken::Malformed,
            })?;
        if self.remembered_bytes > MAX_REMEMBERED_BYTES {
            self.verified.clear();
            self.remembered_bytes = 0;
        }
        self.remembered_bytes += token.len() + size_of::<(Box<[u8]>, Lifetime)>();
        self.verified.insert(token.into(), decoded.claims);
        Ok(decoded.claims)
    }
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::{EncodingKey, Header};
    use serde_json::json;

    use super::*;

    fn token(key: &str, claims: serde_json::Value) -> Vec<u8> {
        let key = EncodingKey::from_secret(key.as_bytes()).unwrap();
        jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap().into_bytes()
    }

    #[test]
    fn a_remembered_token_still_expires_to_the_second() {
        let mut verifier = Verifier::for_fission(&Secret::new("key"));
        let token = token("key", json!({"nbf": 10, "exp": 20, "aud": "anyone"}));
        let outcomes = [9, 10, 19, 20].map(|now| verifier.verify(&token, now));
        assert_eq!(outcomes, [Err(BadToken::OutOfTime), Ok(()), Ok(()), Err(BadToken::OutOfTime)]);
    }

    #[test]
    fn a_null_expiry_and_a_future_issue_time_are_refused() {
        let mut verifier = Verifier::for_fission(&Secret::new("key"));
        let mut verify = |claims| verifier.verify(&token("key", claims), 10);
        assert_eq!(verify(json!({"exp": null})), Err(BadToken::Malformed));
        assert_eq!(verify(json!({"iat": 11})), Err(BadToken::IssuedLater));
        assert_eq!(verify(json!({"iat": 10})), Ok(()));
    }

    #[test]
    fn only_the_key_makes_a_token() {
        let mut verifier = Verifier::for_fission(&Secret::new("key"));
        assert_eq!(verifier.verify(&token("key", json!({})), 0), Ok(()));
        assert_eq!(verifier.verify(&token("other", json!({})), 0), Err(BadToken::BadSignature));
        // The header says `"alg":"none"`.
        assert!(verifier.verify(b"eyJhbGciOiJub25lIn0.e30.", 0).is_err());
        assert_eq!(verifier.verify(b"abc", 0), Err(BadToken::Malformed));
    }
}
