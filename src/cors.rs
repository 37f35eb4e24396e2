//! Cross-origin requests: answering preflights, and telling a browser who may read a reply.

use http::StatusCode;

use crate::http1::{Answer, Fields, RequestHead, has_prefix, put_field};
use crate::model::Cors;

pub const ALLOW_ORIGIN: &str = "Access-Control-Allow-Origin";
const ALLOW_METHODS: &str = "Access-Control-Allow-Methods";
const ALLOW_HEADERS: &str = "Access-Control-Allow-Headers";
const ALLOW_CREDENTIALS: &str = "Access-Control-Allow-Credentials";
const EXPOSE_HEADERS: &str = "Access-Control-Expose-Headers";

/// A browser's question whether it may send a request.
#[derive(Clone, Copy, Debug)]
pub struct Preflight<'a> {
    origin: &'a [u8],
    fields: Fields<'a>,
    /// The method of the request that would follow.
    pub method: &'a str,
}

impl<'a> Preflight<'a> {
    #[inline]
    pub fn of(head: &RequestHead<'a>) -> Option<Self> {
        if head.method != "OPTIONS" {
            return None;
        }
        let given = |name| head.fields.first(name).filter(|value| !value.is_empty());
        let method = str::from_utf8(given("access-control-request-method")?).unwrap_or_default();
        Some(Self { origin: given("origin")?, fields: head.fields, method })
    }

    /// As [`answer`](Self::answer), but it allows the method, and the headers that are asked for
    /// unless `cors` lists some. The caller has checked that the route takes the method.
    pub fn answer_as_asked(self, cors: &Cors) -> Option<Answer> {
        let mut answer = self.answer(cors)?.with(ALLOW_METHODS, self.method);
        if cors.allow_headers.is_empty() {
            let asked = self.fields.all("access-control-request-headers");
            answer.fields.extend(asked.map(|names| (ALLOW_HEADERS, names.to_vec())));
        }
        Some(
            answer.with(
                "Vary",
                "Origin, Access-Control-Request-Method, Access-Control-Request-Headers",
            ),
        )
    }

    /// `None` if the origin is not allowed.
    pub fn answer(self, cors: &Cors) -> Option<Answer> {
        let origin = allowed_origin(cors, self.origin)?;
        let max_age = Some(cors.max_age_seconds).filter(|&age| age > 0).map(|age| age.to_string());
        let optional = [
            (ALLOW_METHODS, cors.allow_methods.as_str()),
            (ALLOW_HEADERS, &cors.allow_headers),
            (ALLOW_CREDENTIALS, if cors.allow_credentials { "true" } else { "" }),
            ("Access-Control-Max-Age", max_age.as_deref().unwrap_or_default()),
        ];
        let answer = Answer::new(StatusCode::NO_CONTENT).with(ALLOW_ORIGIN, origin);
        let given = optional.into_iter().filter(|(_, value)| !value.is_empty());
        Some(given.fold(answer, |answer, (name, value)| answer.with(name, value)))
    }
}

/// What CORS does to one reply's fields. It is reused, so that deciding allocates nothing.
#[derive(Debug, Default)]
pub struct Grant {
    removes_all: bool,
    varies: bool,
    /// The value of `Access-Control-Allow-Origin`, or empty if nothing is granted.
    origin: Vec<u8>,
    credentials: bool,
    exposed: String,
}

impl Grant {
    /// Leaves the function's own fields alone.
    #[inline]
    pub fn clear(&mut self) {
        (self.removes_all, self.varies) = (false, false);
        self.origin.clear();
    }

    pub fn deny_all(&mut self) {
        self.removes_all = true;
    }

    pub fn decide(&mut self, cors: &Cors, head: &RequestHead) {
        self.removes_all = cors.origins.is_empty();
        let asking = head.fields.first("origin").filter(|origin| !origin.is_empty());
        if let Some(origin) = asking.and_then(|origin| allowed_origin(cors, origin)) {
            self.origin.extend_from_slice(origin);
            self.credentials = cors.allow_credentials;
            self.exposed.clone_from(&cors.expose_headers);
        }
    }

    /// As [`decide`](Self::decide), but the function has no say, and caches are told.
    pub fn decide_alone(&mut self, cors: &Cors, head: &RequestHead) {
        self.decide(cors, head);
        (self.removes_all, self.varies) = (true, true);
    }

    pub fn is_for_any_origin(&self) -> bool {
        self.origin == b"*"
    }

    /// Whether a field of the function's reply has to go, so that each has one value.
    #[inline]
    pub fn removes(&self, name: &str) -> bool {
        if self.removes_all {
            return has_prefix(name, "access-control-");
        }
        self.fields().any(|(ours, _)| name.eq_ignore_ascii_case(ours))
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        self.fields().for_each(|(name, value)| put_field(out, name, value));
        if self.varies {
            out.extend_from_slice(b"Vary: Origin\r\n");
        }
    }

    #[inline]
    fn fields(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        let granted = (!self.origin.is_empty()).then(|| {
            let credentials: &[u8] = if self.credentials { b"true" } else { b"" };
            [
                (ALLOW_ORIGIN, &self.origin[..]),
                (ALLOW_CREDENTIALS, credentials),
                (EXPOSE_HEADERS, self.exposed.as_bytes()),
            ]
        });
        granted.into_iter().flatten().filter(|(_, value)| !value.is_empty())
    }
}

fn allowed_origin<'a>(cors: &'a Cors, origin: &[u8]) -> Option<&'a [u8]> {
    let listed = |wanted: &[u8]| cors.origins.iter().map(String::as_bytes).find(|&it| it == wanted);
    listed(origin).or_else(|| listed(b"*"))
}
