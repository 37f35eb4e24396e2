//! How a value is escaped where it stands.

use std::borrow::Cow;

use super::REDACTED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Bytes that need no escapes: a header, or a part of a multipart form.
    Plain,
    Form,
    /// The inside of a string.
    Json,
}

impl Syntax {
    /// Never fails, since the text may be cut anywhere. JSON's escapes beyond ASCII stay as written.
    pub fn decode(self, written: &[u8]) -> Cow<'_, [u8]> {
        let has_escapes = match self {
            Self::Plain => false,
            Self::Form => memchr::memchr2(b'%', b'+', written).is_some(),
            Self::Json => written.contains(&b'\\'),
        };
        match has_escapes {
            true => self.units(written).map(|(byte, _)| byte).collect(),
            false => written.into(),
        }
    }

    /// [`REDACTED`] stays as it is, so that people and replays can find it.
    pub fn encode(self, text: &str) -> String {
        let escape = |text: &str| match self {
            Self::Plain => text.to_owned(),
            Self::Form => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
            Self::Json => {
                let quoted = serde_json::Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
        };
        Vec::from_iter(text.split(REDACTED).map(escape)).join(REDACTED)
    }

    /// Each decoded byte, with the number of bytes that it is written as.
    pub fn units(self, mut written: &[u8]) -> impl Iterator<Item = (u8, usize)> {
        std::iter::from_fn(move || {
            let unit = self.leading_escape(written).or(Some((*written.first()?, 1)))?;
            written = &written[unit.1..];
            Some(unit)
        })
    }

    fn leading_escape(self, written: &[u8]) -> Option<(u8, usize)> {
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let hex = |high, low| Some((digit(high)? * 16 + digit(low)?) as u8);
        match (self, written) {
            (Self::Form, [b'+', ..]) => Some((b' ', 1)),
            (Self::Form, &[b'%', high, low, ..]) => Some((hex(high, low)?, 3)),
            (Self::Json, &[b'\\', b'u', b'0', b'0', high @ b'0'..=b'7', low, ..]) => {
                Some((hex(high, low)?, 6))
            }
            (Self::Json, [b'\\', letter, ..]) => {
                let place = br#""\/bfnrt"#.iter().position(|it| it == letter)?;
                Some((b"\"\\/\x08\x0c\n\r\t"[place], 2))
            }
            _ => None,
        }
    }
}
