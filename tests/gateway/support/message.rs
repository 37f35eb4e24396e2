//! A request or a reply, as it came off the wire.

use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Message {
    /// The request line or the status line.
    pub line: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    /// Without its framing.
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
}

impl Message {
    #[track_caller]
    pub fn status(&self) -> u16 {
        assert!(self.line.starts_with("HTTP/1."), "not a status line: {:?}", self.line);
        self.line[9..12].parse().expect("a status")
    }

    pub fn target(&self) -> &str {
        self.line.split(' ').nth(1).expect("a request line")
    }

    pub fn values(&self, name: &str) -> Vec<&str> {
        let named = self.headers.iter().filter(|(known, _)| known == name);
        named.map(|(_, value)| value.as_str()).collect()
    }

    /// The value of a header that may appear once at most.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let values = self.values(name);
        assert!(values.len() <= 1, "{name} is repeated: {values:?}");
        values.first().copied()
    }

    /// The members of a comma-separated header, however many lines it takes.
    pub fn list(&self, name: &str) -> Vec<String> {
        let members = self.values(name).into_iter().flat_map(|value| value.split(','));
        members.map(|member| member.trim().to_lowercase()).collect()
    }

    pub fn is_chunked(&self) -> bool {
        self.list("transfer-encoding") == ["chunked"]
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(error) => panic!("{error} in the body of {}: {}", self.line, self.text()),
        }
    }

    /// Checks that the status is 200.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status(), 200, "{}", self.text());
        self
    }

    /// Checks that this is the gateway's own error reply.
    #[track_caller]
    pub fn assert_failure(&self, status: u16, component: &str, reason: &str) {
        assert_eq!(self.status(), status, "{}", self.text());
        assert_eq!(self.header("content-type"), Some("application/json"));
        let body = self.json();
        assert_eq!([&body["component"], &body["reason"]], [component, reason]);
        assert!(body["requestId"].as_str().is_some_and(|id| !id.is_empty()), "{body}");
    }
}
