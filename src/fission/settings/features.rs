//! The chart's feature config, which turns logging in on. The file holds base64 of YAML.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::Credentials;
use crate::model::Login;

pub const FEATURE_CONFIG_PATH: &str = "/etc/config/config.yaml";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FeatureError {
    #[error("it must hold YAML in base64: {0}")]
    NotBase64(base64::DecodeError),
    #[error("its decoded YAML is wrong: {0}")]
    BadYaml(String),
    #[error("it turns auth on, but JWT_SIGNING_KEY is empty, so anyone could make a token")]
    NoSigningKey,
}

#[derive(Default, Deserialize)]
struct Features {
    auth: Option<Auth>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Auth {
    enabled: Option<bool>,
    auth_uri_path: Option<String>,
    jwt_expiry_time: Option<u32>,
    jwt_issuer: Option<String>,
}

impl Credentials {
    /// What the feature config in `file` asks for. An empty file turns nothing on.
    pub fn login(&self, file: &[u8]) -> Result<Option<Login>, FeatureError> {
        let mut encoded = file.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(file).to_vec();
        encoded.retain(|byte| !byte.is_ascii_whitespace());
        let yaml = BASE64_STANDARD.decode(encoded).map_err(FeatureError::NotBase64)?;
        let features: Option<Features> = serde_saphyr::from_slice(&yaml)
            .map_err(|error| FeatureError::BadYaml(error.without_snippet().to_string()))?;
        let auth = features.unwrap_or_default().auth;
        let Some(auth) = auth.filter(|auth| auth.enabled == Some(true)) else {
            return Ok(None);
        };
        if self.signing_key.expose().is_empty() {
            return Err(FeatureError::NoSigningKey);
        }
        let path = auth.auth_uri_path.filter(|path| !path.is_empty());
        Ok(Some(Login {
            path: path.unwrap_or("/auth/login".into()),
            signing_key: self.signing_key.clone(),
            issuer: auth.jwt_issuer.unwrap_or_default(),
            token_lifetime: Duration::from_secs(auth.jwt_expiry_time.unwrap_or(0).into()),
            username: self.username.clone(),
            password: self.password.clone(),
        }))
    }
}
