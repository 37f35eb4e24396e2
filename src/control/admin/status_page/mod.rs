//! The status page's files. They hold no data: the script gets that from the API.

use http::HeaderValue;
use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};

use super::reply::{Reply, reply};

/// Trusted Types make the browser refuse any string as markup, should the script ever offer one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Clone, Copy)]
pub struct Asset {
    content_type: &'static str,
    text: &'static str,
}

impl Asset {
    pub const PAGE: Self =
        Self { content_type: "text/html; charset=utf-8", text: include_str!("index.html") };

    pub fn at(path: &str) -> Option<Self> {
        const SCRIPT: &str = "text/javascript; charset=utf-8";
        let (content_type, text) = match path.strip_prefix("/assets/")? {
            "page.css" => ("text/css; charset=utf-8", include_str!("page.css")),
            "page.js" => (SCRIPT, include_str!("page.js")),
            "draw.js" => (SCRIPT, include_str!("draw.js")),
            "trend.js" => (SCRIPT, include_str!("trend.js")),
            "icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
            _ => return None,
        };
        Some(Self { content_type, text })
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = reply(self.content_type, self.text.to_owned());
        let headers = reply.headers_mut();
        headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
        reply
    }
}
