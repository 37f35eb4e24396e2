//! Plans a request as the Fission router would, on its public listener or its internal one.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::call::Call;
use super::front::{Detour, Plan, Planning};
use super::series::SharedSeries;
use super::tables::{LiveRoute, Routes};
use crate::auth::jwt::Verifier;
use crate::cors::Preflight;
use crate::fission::own::{self, OwnRoute};
use crate::fission::signature::{self, Message, SigningKey};
use crate::fission::sticky::StickyKey;
use crate::fission::{errors, forward, login, path};
use crate::forwarding::{Sender, given_request_id};
use crate::http1::Answer;
use crate::link::SeriesKey;
use crate::model::{Failure, Listener, Methods, Readiness, Router, Tail, Trigger};
use crate::routing::Lookup;

/// A signed request with a longer body gets 413.
const MAX_SIGNED_BODY_BYTES: usize = 64 * 1024 * 1024;

/// The router's settings, with their keys made ready.
pub struct LiveRouter {
    pub settings: Arc<Router>,
    internal_keys: Vec<SigningKey>,
    tokens: Option<RefCell<Verifier>>,
}

impl LiveRouter {
    pub fn new(settings: Arc<Router>) -> Self {
        let secrets = settings.internal_secrets.iter();
        Self {
            internal_keys: secrets
                .map(|master| SigningKey::new(master, "router-internal"))
                .collect(),
            tokens: settings.login.as_ref().map(|it| Verifier::for_fission(&it.signing_key).into()),
            settings,
        }
    }
}

/// What a target of a trigger keeps from its first call on.
pub struct Prepared {
    callee_fields: Vec<u8>,
    calls: SharedSeries,
    /// Only on the public listener.
    http: Option<SharedSeries>,
}

/// What the dialect keeps of a request.
pub struct RouterRequest {
    pub live: Rc<LiveRouter>,
    /// As a metric's label.
    pub method: &'static str,
    pub asks_for_cause: bool,
    /// Where the request counts as in flight.
    http: Option<SharedSeries>,
}

impl RouterRequest {
    #[inline]
    pub fn end(self, status: u16, duration: Duration) {
        if let Some(series) = &self.http {
            series.borrow_mut().latency_of(self.method, status).observe(duration);
        }
    }
}

impl Drop for RouterRequest {
    #[inline]
    fn drop(&mut self) {
        if let Some(series) = &self.http {
            series.borrow_mut().in_flight.subtract_one(self.method);
        }
    }
}

impl Planning<'_> {
    #[inline]
    pub fn public(&mut self, router: &Rc<LiveRouter>, triggers: &Routes) -> Plan {
        let (head, settings) = (self.head, &*router.settings);
        self.adopt(router);
        self.identify();
        let escaped = path::escaped(head.path);
        let mut scratch = self.worker.path_scratch.borrow_mut();
        let path = path::matched(escaped.as_bytes(), settings.matches_encoded_path, &mut scratch)?;
        let preflight = Preflight::of(head);
        let lookup = |method| triggers.lookup(method, head.host, path);
        // A preflight is about the route of the request that would follow.
        let found = match preflight.map(|preflight| lookup(preflight.method)) {
            Some(found @ Lookup::Found(_)) => found,
            _ => lookup(head.method),
        };
        let own = OwnRoute::at(path, settings)
            .filter(|&own| own != OwnRoute::Root || !matches!(found, Lookup::Found(_)));
        // Browsers send no credentials with a preflight, and no body.
        let is_exempt = (preflight.is_some() && head.framing.is_empty())
            || own.is_some_and(|it| !it.needs_token(head.method));
        if let Some(tokens) = router.tokens.as_ref().filter(|_| !is_exempt) {
            login::check_token(&mut tokens.borrow_mut(), head.fields, self.worker.unix_seconds())?;
        }
        let route = match (own, found) {
            (Some(own), _) => return Err(self.own_route(own, path, settings)?.into()),
            (None, Lookup::Found(route)) => route,
            (None, Lookup::NotFound) => {
                self.count_as("<not found>");
                return Err(miss(settings).unwrap_or_else(errors::not_found).into());
            }
            (None, Lookup::WrongMethod) => {
                return Err(self.wrong_method(&triggers.allowed_methods(head.host, path)));
            }
        };
        if !route.definition.pattern.methods.overlaps(Methods::requested(head.method)) {
            return Err(self.wrong_method(&triggers.allowed_methods(head.host, path)));
        }
        let Some(cors) = &route.definition.cors else {
            return self.call(route, triggers, &escaped, path, settings);
        };
        if let Some(preflight) = preflight {
            self.count_in(self.prepared(route, 0).and_then(|prepared| prepared.http.clone()));
            return Err(preflight.answer(cors).unwrap_or_else(errors::cross_origin).into());
        }
        self.request.cors.decide(cors, head);
        self.call(route, triggers, &escaped, path, settings)
    }

    #[inline]
    pub fn internal(&mut self, router: &Rc<LiveRouter>, functions: &Routes) -> Plan {
        let (head, settings) = (self.head, &*router.settings);
        self.adopt(router);
        self.request.cors.deny_all();
        if Preflight::of(head).is_some() {
            return Err(errors::cross_origin().into());
        }
        // A signature is good for a minute only, and a replay has come through the admin listener.
        if !router.internal_keys.is_empty() && !self.request.is_replay {
            self.check_signature(&router.internal_keys)?;
        }
        self.identify();
        let escaped = path::escaped(head.path);
        let mut scratch = self.worker.path_scratch.borrow_mut();
        let path = path::matched(escaped.as_bytes(), settings.matches_encoded_path, &mut scratch)?;
        if let Lookup::Found(route) = functions.lookup(head.method, head.host, path) {
            return self.call(route, functions, &escaped, path, settings);
        }
        Err(miss(settings).unwrap_or_else(|| own::internal(head.method, path)).into())
    }

    #[inline]
    fn adopt(&mut self, router: &Rc<LiveRouter>) {
        let head = self.head;
        let method = Methods::NAMES.into_iter().find(|&known| known == head.method);
        let asks_for_cause = router.settings.debug && self.has_field("x-fission-debug", b"true");
        let method = method.unwrap_or("other");
        self.request.router =
            Some(RouterRequest { live: router.clone(), method, asks_for_cause, http: None });
    }

    #[inline]
    fn identify(&mut self) {
        let (worker, fields) = (self.worker, self.head.fields);
        self.request.identify(worker, given_request_id(fields, forward::REQUEST_ID));
        self.request.span = worker.begin_span(fields);
    }

    #[inline]
    fn has_field(&self, name: &str, value: &[u8]) -> bool {
        self.head.fields.first(name).is_some_and(|given| given.eq_ignore_ascii_case(value))
    }

    fn check_signature(&self, keys: &[SigningKey]) -> Result<(), Detour> {
        let head = self.head;
        let refusal = |status| Detour::from(Answer::new(status));
        // A slow upload must not outlive its timestamp, so it is judged by when the head came.
        let now = self.worker.unix_seconds()
            - self.worker.now().since(self.request.arrived).as_secs() as i64;
        let timestamp = head.fields.first(signature::TIMESTAMP_FIELD);
        let timestamp = timestamp.and_then(|value| signature::fresh_timestamp(value, now));
        let given = head.fields.first(signature::SIGNATURE_FIELD).filter(|it| !it.is_empty());
        let (timestamp, given) =
            timestamp.zip(given).ok_or_else(|| refusal(StatusCode::UNAUTHORIZED))?;
        let body = self.whole_body(MAX_SIGNED_BODY_BYTES).map_err(|detour| match detour {
            Detour::Refuse(Failure::BodyTooLarge) => refusal(StatusCode::PAYLOAD_TOO_LARGE),
            other => other,
        })?;
        let message = Message {
            method: head.method,
            path: head.path,
            query: head.query,
            body: &body,
            timestamp,
        };
        let is_signed = keys.iter().any(|key| key.verifies(&message, given));
        if is_signed { Ok(()) } else { Err(refusal(StatusCode::UNAUTHORIZED)) }
    }

    fn own_route(
        &mut self,
        own: OwnRoute,
        path: &[u8],
        settings: &Router,
    ) -> Result<Answer, Detour> {
        if !own.takes(self.head.method) {
            return Err(self.wrong_method(own.methods()));
        }
        self.count_as(&String::from_utf8_lossy(path));
        self.request.cors.deny_all();
        Ok(match (own, &settings.login) {
            _ if Preflight::of(self.head).is_some() => errors::cross_origin(),
            (OwnRoute::Login, Some(login)) => login::log_in(
                login,
                &self.whole_body(login::MAX_BODY_BYTES)?,
                self.worker.unix_seconds(),
            ),
            (OwnRoute::Ready, _) => own::readiness(settings.readiness),
            (OwnRoute::Version, _) => own::version(SystemTime::now()),
            _ => Answer::new(StatusCode::OK),
        })
    }

    fn wrong_method(&mut self, allowed: &str) -> Detour {
        self.count_as("<method not allowed>");
        errors::wrong_method(allowed).into()
    }

    /// Chooses the function, and writes the head that it is to receive.
    #[inline]
    fn call(
        &mut self,
        route: &Rc<LiveRoute>,
        table: &Routes,
        escaped: &str,
        path: &[u8],
        settings: &Router,
    ) -> Plan {
        let Self { worker, head, .. } = *self;
        let redirected = self.redirect(route)?;
        let route = redirected.as_ref().unwrap_or(route);
        let definition = &route.definition;
        let trigger = definition.trigger.as_deref().ok_or(Failure::NoRoute)?;
        let target = match trigger.split_by.as_ref().and_then(|source| StickyKey::of(source, head))
        {
            Some(key) => usize::from(!key.picks_primary(definition.targets[0].weight)),
            None => route.draw_target(worker),
        };
        let prepared = self.prepared(route, target).ok_or(Failure::NoRoute)?;
        let callee = definition.targets[target].callee.as_deref().ok_or(Failure::NoRoute)?;
        self.count_in(prepared.http.clone());
        if self.is_async(trigger) {
            return Err(errors::async_is_off().into());
        }

        // A router sits behind an ingress, so until proxies are named, every peer counts as one.
        let trusted = self.sender.trusted || worker.settings.borrow().trusted_proxies.is_empty();
        let sender = Sender { trusted, ..self.sender };
        let span = (!head.asks_for_websocket()).then_some(&self.request.span);
        let seen_path =
            path::rewrite(escaped.as_bytes(), trigger.rewrite, settings.matches_encoded_path);
        let mut parameters = Ok(());
        let host = head.write(seen_path, self.out, |out| {
            forward::write_fields(head, sender, self.request.id(), span, out);
            out.extend_from_slice(&prepared.callee_fields);
            if definition.pattern.has_parameters() {
                table.parameters(&definition.key, path, |name, value| {
                    parameters = parameters.and(forward::write_parameter(name, value, out));
                });
            }
        });
        parameters?;

        let mut call = Call::new(route.clone(), target);
        call.instance_host = Some(host);
        call.time_limit = Some(callee.time_limit);
        call.sticky_key = callee.sticky.as_ref().and_then(|source| StickyKey::of(source, head));
        call.series = Some(prepared.calls.clone());
        Ok(call)
    }

    #[inline]
    fn is_async(&self, trigger: &Trigger) -> bool {
        // An async dispatcher's own delivery is always synchronous.
        let is_delivery = || {
            trigger.listener == Listener::Internal
                && self.head.fields.first("x-fission-invocation-id").is_some()
        };
        (trigger.is_async || self.has_field("x-fission-invoke-mode", b"async")) && !is_delivery()
    }

    #[inline]
    fn prepared<'r>(&self, route: &'r LiveRoute, target: usize) -> Option<&'r Prepared> {
        let definition = &route.definition;
        let (trigger, callee) =
            (definition.trigger.as_ref()?, definition.targets.get(target)?.callee.as_ref()?);
        let series = |key| self.worker.router_stats.series(key, self.worker.now());
        Some(route.targets[target].prepared.get_or_init(|| {
            let lacks_slash =
                definition.pattern.tail == Tail::Below && !trigger.label.ends_with('/');
            let pattern = if lacks_slash {
                format!("{}/", trigger.label).into()
            } else {
                trigger.label.clone()
            };
            Box::new(Prepared {
                callee_fields: forward::callee_fields(callee),
                calls: series(SeriesKey::Calls {
                    namespace: callee.namespace.clone(),
                    name: callee.name.clone(),
                    version: callee.version.clone(),
                    path: trigger.label.clone(),
                }),
                http: (trigger.listener == Listener::Public)
                    .then(|| series(SeriesKey::Http { path: pattern })),
            })
        }))
    }

    fn count_as(&mut self, path: &str) {
        let key = SeriesKey::Http { path: path.into() };
        self.count_in(Some(self.worker.router_stats.series(key, self.worker.now())));
    }

    #[inline]
    fn count_in(&mut self, series: Option<SharedSeries>) {
        if let (Some(series), Some(request)) = (series, &mut self.request.router)
            && !self.head.asks_for_websocket()
        {
            series.borrow_mut().in_flight.add(request.method, 1);
            request.http = Some(series);
        }
    }
}

/// While routes are still loading, a 404 would be a lie that callers act on.
fn miss(settings: &Router) -> Option<Answer> {
    (settings.readiness == Readiness::LoadingRoutes).then(|| own::readiness(settings.readiness))
}
