//! A reply that the gateway makes itself.

use http::StatusCode;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: StatusCode,
    pub fields: Vec<(&'static str, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn new(status: StatusCode) -> Self {
        Self { status, fields: Vec::new(), body: Vec::new() }
    }

    pub fn text(status: StatusCode, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::new(status) }
            .with("Content-Type", "text/plain; charset=utf-8")
    }

    pub fn json(status: StatusCode, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::new(status) }.with("Content-Type", "application/json")
    }

    /// `value` must be fit for a field: no line breaks or other control bytes.
    pub fn with(mut self, name: &'static str, value: impl Into<Vec<u8>>) -> Self {
        self.fields.push((name, value.into()));
        self
    }
}
