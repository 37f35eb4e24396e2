//! The spans of a request: one for all of it, and one within that for each kind of wait.

use std::time::{Duration, SystemTime};

use prost::Message;

use super::Settings;
use super::proto::{self, AnyValue, KeyValue, Span, Value};
use crate::link::{self, Visit};
use crate::model::{Methods, Route, Tick};

pub fn encode(visits: &[Visit], settings: &Settings) -> Vec<u8> {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let now = link::now();
    let unix_nanos = |tick: Tick| since_epoch.saturating_sub(now.since(tick)).as_nanos() as u64;
    let mut spans = Vec::with_capacity(visits.len());
    for visit in visits {
        let span = |name: String, id: u64, parent: u64, (start, end)| Span {
            trace_id: visit.span.trace_id.to_be_bytes().into(),
            span_id: id.to_be_bytes().into(),
            parent_span_id: match parent {
                0 => Vec::new(),
                parent => parent.to_be_bytes().into(),
            },
            name,
            kind: proto::KIND_INTERNAL,
            start_time_unix_nano: unix_nanos(start),
            end_time_unix_nano: unix_nanos(end),
            ..Span::default()
        };
        let (own, times) = (visit.span, (visit.arrived, visit.ended));
        spans.push(describe(visit, span(name(visit), own.id, own.parent, times)));
        // Only their lengths are known. A start usually comes first.
        let mut start = visit.arrived;
        for (name, wait) in [("cold start", visit.waits.cold), ("queue", visit.waits.queue)] {
            if wait > Duration::ZERO {
                let times = (start, start + wait);
                spans.push(span(name.into(), fastrand::u64(1..), own.id, times));
                start = times.1;
            }
        }
    }
    let attributes = settings.resource.iter().map(|(key, it)| text(key, it));
    let resource_spans = proto::ResourceSpans {
        resource: proto::Resource { attributes: attributes.collect() },
        scope_spans: proto::ScopeSpans {
            scope: proto::InstrumentationScope {
                name: env!("CARGO_PKG_NAME").into(),
                version: env!("CARGO_PKG_VERSION").into(),
            },
            spans,
        },
    };
    proto::ExportTraceServiceRequest { resource_spans }.encode_to_vec()
}

/// Few distinct names, as the conventions ask: never the client's own text.
fn name(visit: &Visit) -> String {
    let method = known_method(visit).unwrap_or("HTTP");
    match visit.route().map(template) {
        None | Some("") => method.to_owned(),
        Some(template) => [method, " ", template].concat(),
    }
}

/// Fills in what OpenTelemetry's conventions for an HTTP server ask for.
fn describe(visit: &Visit, span: Span) -> Span {
    let mut attributes = Vec::with_capacity(12);
    attributes.extend([
        text("http.request.method", known_method(visit).unwrap_or("_OTHER")),
        text("url.scheme", if visit.uses_tls { "https" } else { "http" }),
        text("url.path", visit.method_and_path().1),
        attribute("http.response.status_code", Value::Number(visit.status.into())),
        text("client.address", visit.client.to_string()),
        text("fngate.request_id", &visit.request_id),
    ]);
    if let (Some(route), Some(function)) = (visit.route(), visit.function()) {
        attributes.extend([
            text("http.route", template(route)),
            text("faas.invoked_name", &**function),
            attribute("faas.coldstart", Value::Flag(!visit.waits.cold.is_zero())),
            text("fngate.instance", &visit.instance),
        ]);
    }
    if let Some(callee) = visit.target().and_then(|it| it.callee.as_ref()) {
        attributes.extend([
            text("fission.function.name", &*callee.name),
            text("fission.function.namespace", &*callee.namespace),
        ]);
    }
    // A reply that was cut has a good status, and a 4xx is the client's error.
    let verdict = visit.failure.map(|failure| failure.verdict());
    let is_error = visit.status >= 500 || verdict.is_some_and(|it| it.status.is_server_error());
    match verdict {
        Some(verdict) if is_error => attributes.push(text("error.type", verdict.reason)),
        Some(verdict) => attributes.push(text("fngate.reason", verdict.reason)),
        None if is_error => attributes.push(text("error.type", visit.status.to_string())),
        None => {}
    }
    Span {
        kind: proto::KIND_SERVER,
        attributes,
        status: is_error.then_some(proto::Status { code: proto::STATUS_ERROR }),
        ..span
    }
}

fn known_method(visit: &Visit) -> Option<&'static str> {
    let (method, _) = visit.method_and_path();
    Methods::NAMES.into_iter().find(|&known| known == method)
}

/// The route's path as it was written.
fn template(route: &Route) -> &str {
    match &route.trigger {
        Some(trigger) => &trigger.label,
        None => &route.key[route.key.find('/').unwrap_or(0)..],
    }
}

fn text(key: &str, value: impl Into<String>) -> KeyValue {
    attribute(key, Value::Text(value.into()))
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.to_owned(), value: AnyValue { value: Some(value) } }
}
