//! Values that are compact in the store and readable in JSON.

use std::fmt;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::forwarding;

/// A version 4 UUID. `X-Fission-ReqUID` is `REQ` and this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordId([u8; 36]);

impl RecordId {
    pub fn new(high: u64, low: u64) -> Self {
        Self(forwarding::uuid(high, low))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let is_fit = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b'-';
        text.try_into().ok().filter(|_| text.iter().all(is_fit)).map(Self)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    /// Enough to name it on a command line.
    pub fn short(&self) -> &str {
        &self.as_str()[..13]
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for RecordId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for RecordId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(text.as_bytes()).ok_or_else(|| D::Error::custom("not a record's id"))
    }
}

/// Microseconds since 1970. In JSON it is in RFC 3339's form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        Self(since_epoch.unwrap_or_default().as_micros() as u64)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH + Duration::from_micros(self.0))
            .fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => serializer.serialize_u64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return u64::deserialize(deserializer).map(Self);
        }
        let time = humantime::parse_rfc3339(&String::deserialize(deserializer)?);
        time.map(Self::from).map_err(D::Error::custom)
    }
}

/// Any bytes. In JSON they are a string if they are UTF-8, and `{"base64": …}` if not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Octets(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Readable<T> {
    Text(T),
    Binary { base64: String },
}

impl Serialize for Octets {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_bytes(&self.0);
        }
        let binary = |_| Readable::Binary { base64: BASE64_STANDARD.encode(&self.0) };
        str::from_utf8(&self.0).map_or_else(binary, Readable::Text).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Octets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.to_vec()));
        }
        match Readable::<String>::deserialize(deserializer)? {
            Readable::Text(text) => Ok(Self(text.into_bytes())),
            Readable::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map(Self).map_err(D::Error::custom)
            }
        }
    }
}
