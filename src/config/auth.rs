//! A route's `auth`, and the secrets that it and others name.

use std::sync::Arc;

use schemars::{Schema, json_schema};

use super::problem::{Problem, Problems, Span};
use super::scalars::FilePath;
use super::section::{Field, Value, section};
use super::sources::Sources;
use super::yaml::{Content, Entry};
use crate::auth::jwt::Verifier;
use crate::model::{Auth, Jwt, JwtKey, Keys, Secret};

/// RFC 7518 asks for as many bits as the hash has. A shorter one can be guessed from any token.
const MIN_JWT_SECRET_BYTES: usize = 32;

section! {
    pub(super) struct AuthKeys {
        /// API keys, sent as `Authorization: Bearer` or `X-Api-Key`. A source may hold one per line.
        "keys" => keys: Vec<SecretValue>,
        /// Accepts JSON Web Tokens, sent as `Authorization: Bearer`.
        "jwt" => jwt: JwtKeys,
    }
}

section! {
    struct JwtKeys {
        /// The shared secret of HS256, HS384 and HS512 tokens: 32 bytes or more.
        "secret" => secret: SecretValue,
        /// A PEM file with the issuer's public key: RSA, P-256, P-384 or Ed25519.
        "publicKey" => public_key: FilePath,
        /// What a token's `iss` must be.
        "issuer" => issuer: Arc<str>,
        /// What a token's `aud` must name.
        "audience" => audience: Arc<str>,
    }
}

section! {
    pub(super) struct SecretSource {
        /// The gateway's environment variable that holds the secret. Functions do not inherit it.
        "env" => env: Arc<str>,
        /// The file that holds the secret. A change applies live.
        "file" => file: FilePath,
    }
}

/// No problem here marks or quotes a value.
pub(super) enum SecretValue {
    Written(Secret),
    Named(Span, SecretSource),
}

impl Value for SecretValue {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        match &entry.value.content {
            // Taken as written, it would be a secret that anyone can guess.
            Content::Scalar(text) if text.starts_with('$') => {
                let (message, fix) = ("variables are not expanded here", "write `{env: NAME}`");
                problems.check(Err(Problem::new(entry.key_span, message, fix)))
            }
            Content::Scalar(text) => Some(Self::Written(Secret::new(&**text))),
            _ => SecretSource::read(entry, problems)
                .map(|source| Self::Named(entry.key_span, source)),
        }
    }

    fn schema() -> Schema {
        json_schema!({"anyOf": [SecretSource::schema(), {"type": "string", "minLength": 1}]})
    }
}

impl SecretValue {
    pub fn resolve(&self, sources: &mut Sources) -> Result<Secret, Problem> {
        let (span, SecretSource { env, file }) = match self {
            Self::Written(secret) => return Ok(secret.clone()),
            Self::Named(span, source) => (*span, source),
        };
        match (&env.value, &file.value) {
            (Some(name), None) => sources.variable(env, name),
            (None, Some(name)) => sources.file(file, &name.0),
            _ => Err(Problem::new(
                span,
                "a secret needs one source",
                "write `{env: NAME}` or `{file: PATH}`",
            )),
        }
    }
}

pub(super) fn lower_keys(
    listed: &Field<Vec<SecretValue>>,
    sources: &mut Sources,
) -> Result<Keys, Problem> {
    Ok(resolve_keys(listed, sources)?.iter().map(Secret::expose).collect())
}

/// A list that yields no key is an error, because it would be taken for no list.
pub(super) fn resolve_keys(
    listed: &Field<Vec<SecretValue>>,
    sources: &mut Sources,
) -> Result<Vec<Secret>, Problem> {
    let Some(values) = &listed.value else {
        return Ok(Vec::new());
    };
    let secrets: Vec<_> =
        values.iter().map(|value| value.resolve(sources)).collect::<Result<_, _>>()?;
    let lines = secrets.iter().flat_map(|secret| secret.expose().split(|&byte| byte == b'\n'));
    let keys: Vec<_> =
        lines.map(<[u8]>::trim_ascii).filter(|key| !matches!(key, [] | [b'#', ..])).collect();
    if keys.is_empty() || !keys.iter().all(|key| key.iter().all(u8::is_ascii_graphic)) {
        return Err(listed.problem(
            "there is no key, or one is not fit for a header",
            "use ASCII without spaces, such as the output of `openssl rand -hex 16`",
        ));
    }
    Ok(keys.into_iter().map(Secret::new).collect())
}

pub(super) fn lower(
    section: &Field<AuthKeys>,
    sources: &mut Sources,
) -> Result<Option<Arc<Auth>>, Problem> {
    let Some(AuthKeys { keys, jwt }) = &section.value else {
        return Ok(None);
    };
    if keys.span.is_none() && jwt.span.is_none() {
        return Err(section.problem("`auth` names no way in", "add `keys` or `jwt`"));
    }
    let lowered = jwt.value.as_ref().map(|keys| lower_jwt(jwt, keys, sources)).transpose()?;
    Ok(Some(Arc::new(Auth { keys: lower_keys(keys, sources)?, jwt: lowered })))
}

fn lower_jwt(
    section: &Field<JwtKeys>,
    keys: &JwtKeys,
    sources: &mut Sources,
) -> Result<Jwt, Problem> {
    let key = match (&keys.secret.value, &keys.public_key.value) {
        (Some(secret), None) => {
            let secret = Secret::new(secret.resolve(sources)?.expose().trim_ascii());
            if secret.expose().starts_with(b"-----BEGIN") {
                return Err(keys
                    .secret
                    .problem("the secret is a PEM key", "name its file with `publicKey`"));
            }
            if secret.expose().len() < MIN_JWT_SECRET_BYTES {
                let message = format!("the secret is shorter than {MIN_JWT_SECRET_BYTES} bytes");
                return Err(keys
                    .secret
                    .problem(message, "use the output of `openssl rand -hex 32`"));
            }
            JwtKey::Shared(secret)
        }
        (None, Some(name)) => {
            JwtKey::Public(sources.file(&keys.public_key, &name.0)?.expose().into())
        }
        _ => {
            return Err(
                section.problem("`jwt` needs one key", "give either `secret` or `publicKey`")
            );
        }
    };
    let text = |field: &Field<Arc<str>>| field.value.as_deref().map(str::to_owned);
    let jwt = Jwt { key, issuer: text(&keys.issuer), audience: text(&keys.audience) };
    Verifier::new(&jwt).map_err(|_| {
        let fix = "`openssl pkey -pubout` makes one from a private key";
        keys.public_key
            .problem("the file holds no PEM public key of RSA, P-256, P-384 or Ed25519", fix)
    })?;
    Ok(jwt)
}
