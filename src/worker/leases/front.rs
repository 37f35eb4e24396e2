//! Reads what a request says about leases: a call to their API, or the token of an invocation.

use http::StatusCode;

use crate::http1::Answer;
use crate::lease::api::{self, Endpoint, Wish};
use crate::lease::token::Claim;
use crate::model::{Failure, LeaseId, LeaseSettings};
use crate::worker::front::{Detour, Planning};

pub enum ApiCall {
    Create(Wish),
    Renew(Claim),
    Delete(Claim),
}

/// What an invocation claims.
pub struct Claimed {
    pub claim: Option<Claim>,
    /// How many segments of its path only carried the token.
    pub segments: usize,
}

impl Planning<'_> {
    /// Takes a request for the lease API off the way to the routes. `path` is normalised.
    #[inline]
    pub fn read_lease(&mut self, path: &[u8]) -> Result<Claimed, Detour> {
        let settings = self.worker.settings.borrow();
        let Some(settings) = &settings.leases else {
            return Ok(Claimed { claim: None, segments: 0 });
        };
        let call = match Endpoint::at(path) {
            None => {
                let claim = api::claim_in(self.head.fields)?;
                return Ok(Claimed { claim, segments: 0 });
            }
            Some(Endpoint::Under(token)) if settings.in_url => {
                let claim = Some(Claim::parse(token).ok_or(Failure::TokenMalformed)?);
                return Ok(Claimed { claim, segments: api::TOKEN_SEGMENTS });
            }
            Some(Endpoint::Under(_)) => {
                self.request.explanation = "a token in the path needs `inUrl: true`".to_owned();
                return Err(Failure::NoRoute.into());
            }
            Some(Endpoint::Unknown) => return Err(Failure::NoRoute.into()),
            Some(Endpoint::Leases) => self.read_create(settings)?,
            Some(Endpoint::Lease(id)) => self.read_change(id, settings)?,
        };
        Err(Detour::Lease(call))
    }

    fn read_create(&mut self, settings: &LeaseSettings) -> Result<ApiCall, Detour> {
        self.check_origin_and_method("POST", settings)?;
        api::check_key(self.head.fields, settings)?;
        let wish = Wish::parse(&self.whole_body(api::MAX_BODY_BYTES)?, settings);
        wish.map(ApiCall::Create).map_err(|cause| {
            self.request.explanation = cause;
            Failure::BadLeaseRequest.into()
        })
    }

    fn read_change(&mut self, id: &[u8], settings: &LeaseSettings) -> Result<ApiCall, Detour> {
        self.check_origin_and_method("PUT, DELETE", settings)?;
        let claim = api::claim_in(self.head.fields)?.ok_or(Failure::TokenMissing)?;
        if LeaseId::parse(id) != Some(claim.id) {
            return Err(Failure::TokenOfAnotherLease.into());
        }
        if !self.head.framing.is_empty() {
            let body = self.whole_body(api::MAX_BODY_BYTES)?;
            if !matches!(body.trim_ascii(), b"" | b"{}") {
                self.request.explanation = "only a create takes a body".to_owned();
                return Err(Failure::BadLeaseRequest.into());
            }
        }
        Ok(match self.head.method {
            "PUT" => ApiCall::Renew(claim),
            _ => ApiCall::Delete(claim),
        })
    }

    /// Also answers a browser's preflight.
    fn check_origin_and_method(
        &mut self,
        methods: &str,
        settings: &LeaseSettings,
    ) -> Result<(), Detour> {
        let origin = api::check_origin(self.head.fields, settings)?;
        self.request.lease_origin.extend(origin.unwrap_or_default());
        if methods.split(',').any(|it| it.trim_start() == self.head.method) {
            return Ok(());
        }
        if origin.is_some() && self.head.method == "OPTIONS" {
            let answer = Answer::new(StatusCode::NO_CONTENT)
                .with("Access-Control-Allow-Methods", methods)
                .with("Access-Control-Allow-Headers", "Authorization, Content-Type, Fngate-Lease")
                .with("Access-Control-Max-Age", "600");
            return Err(answer.into());
        }
        self.request.allowed_methods = methods.to_owned();
        Err(Failure::WrongMethod.into())
    }
}
