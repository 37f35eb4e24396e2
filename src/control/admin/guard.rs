//! Who may use the admin listener.
//!
//! A web page can make a browser call a port on loopback. Such a call carries the page's `Origin`,
//! or, if the page's own name was pointed at this machine, that name as `Host`.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};

use crate::auth;
use crate::model::Secret;

#[derive(Clone)]
pub struct AdminToken(Secret);

impl AdminToken {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("the admin token must be one word of visible ASCII characters");
        }
        Ok(Self(Secret::new(text)))
    }

    pub(super) fn header(&self) -> Vec<u8> {
        [b"Bearer ", self.0.expose()].concat()
    }

    fn is_in(&self, authorization: &HeaderValue) -> bool {
        auth::bearer(authorization.as_bytes()).is_some_and(|offered| self.0.matches(offered))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    ForeignOrigin,
    ForeignHost,
    NoToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Health checks, which tell nothing and come from programs that cannot hold a secret.
    Open,
    Restricted,
}

/// `local` is the address that the client connected to.
pub fn check(
    headers: &HeaderMap,
    local: IpAddr,
    token: Option<&AdminToken>,
    access: Access,
) -> Result<(), Denial> {
    let host = headers.get(HOST).map(HeaderValue::as_bytes);
    if let Some(origin) = headers.get(ORIGIN).map(HeaderValue::as_bytes) {
        let site = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        if !site.zip(host).is_some_and(|(site, host)| site.eq_ignore_ascii_case(host)) {
            return Err(Denial::ForeignOrigin);
        }
    }
    // No page knows the token, so with one the gateway may be called by any name.
    match token {
        Some(_) if access == Access::Open => Ok(()),
        Some(token) if headers.get(AUTHORIZATION).is_some_and(|it| token.is_in(it)) => Ok(()),
        Some(_) => Err(Denial::NoToken),
        None if host.is_none_or(|host| names_this_machine(host, local)) => Ok(()),
        None => Err(Denial::ForeignHost),
    }
}

fn names_this_machine(host: &[u8], local: IpAddr) -> bool {
    let Ok(authority) = Authority::try_from(host) else {
        return false;
    };
    let name = authority.host();
    match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.is_loopback() || address == local,
        Err(_) => name.eq_ignore_ascii_case("localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(
        headers: &[(&'static str, &str)],
        token: Option<&str>,
        access: Access,
    ) -> Result<(), Denial> {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let token = token.map(|it| AdminToken::new(it).unwrap());
        check(&headers.collect(), [127, 0, 0, 1].into(), token.as_ref(), access)
    }

    #[test]
    fn only_this_machines_names_are_served() {
        for host in ["localhost:8890", "LOCALHOST", "127.0.0.1:1", "[::1]:8890"] {
            assert_eq!(verdict(&[("host", host)], None, Access::Restricted), Ok(()));
        }
        for host in ["evil.example", "localhost.evil.example", "127.0.0.1.example", "192.0.2.1", ""]
        {
            assert_eq!(verdict(&[("host", host)], None, Access::Open), Err(Denial::ForeignHost));
        }
    }

    #[test]
    fn only_its_own_origin_is_served() {
        let from =
            |origin| verdict(&[("host", "localhost:1"), ("origin", origin)], None, Access::Open);
        assert_eq!(from("http://localhost:1"), Ok(()));
        for origin in ["http://localhost:2", "https://evil.example", "null"] {
            assert_eq!(from(origin), Err(Denial::ForeignOrigin));
        }
    }

    #[test]
    fn a_token_guards_all_but_health() {
        let with = |value| {
            let headers = [("host", "gate.example"), ("authorization", value)];
            verdict(&headers, Some("\u{feff}s3cret\r\n"), Access::Restricted)
        };
        assert_eq!(with("bearer s3cret"), Ok(()));
        for wrong in ["Bearer s3cre", "Bearer s3crets", "Basic s3cret", "s3cret", ""] {
            assert_eq!(with(wrong), Err(Denial::NoToken));
        }
        assert_eq!(verdict(&[], Some("s3cret"), Access::Open), Ok(()));
    }
}
