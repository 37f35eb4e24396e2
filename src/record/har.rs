//! Records as an HTTP Archive 1.2, which browsers and load testers read.
//!
//! An archive is [`opening`], the entries with commas between them, and [`CLOSING`], so that one of
//! any size can be written piece by piece. Fields that start with `_` are fngate's own.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Extent, Header, Message, Record};

pub const CLOSING: &str = "]}}";

pub fn opening() -> String {
    let creator = json!({"name": "fngate", "version": env!("CARGO_PKG_VERSION")});
    format!(r#"{{"log":{{"version":"1.2","creator":{creator},"entries":["#)
}

pub fn entry(record: &Record) -> Value {
    let summary = &record.summary;
    let millis = |micros: u64| micros as f64 / 1000.0;
    json!({
        "startedDateTime": summary.time,
        "time": millis(summary.total_micros),
        "request": request(record),
        "response": response(record),
        "cache": {},
        "timings": {
            "send": 0,
            "wait": millis(summary.wait_micros),
            "receive": millis(summary.total_micros.saturating_sub(summary.wait_micros)),
        },
        "_id": summary.id,
        "_requestId": summary.request_id,
        "_route": summary.route,
        "_function": summary.function,
        "_failure": summary.failure,
        "_replayOf": summary.replay_of,
    })
}

fn request(record: &Record) -> Value {
    let message = &record.contents.request;
    let query = record.summary.target.split_once('?').unwrap_or_default().1;
    let parameters =
        form_urlencoded::parse(query.as_bytes()).map(|(name, value)| pair(&name, &value));
    let mut request = common(Some(message));
    request["method"] = json!(record.summary.method);
    request["url"] = json!(record.url());
    request["queryString"] = parameters.collect();
    if message.chunked || message.length.is_some_and(|length| length > 0) {
        // The format gives a request's body no `encoding`.
        request["postData"] = body(message, &message.body.0, "_encoding");
    }
    request
}

fn response(record: &Record) -> Value {
    let reply = record.contents.reply.as_ref();
    let message = reply.map(|reply| &reply.message);
    let location = message.and_then(|it| it.header("location"));
    let mut response = common(message);
    response["status"] = json!(reply.map_or(0, |it| it.status));
    response["statusText"] = json!(reply.map_or("", |it| &it.reason));
    response["redirectURL"] = json!(String::from_utf8_lossy(location.unwrap_or_default()));
    response["content"] = json!({"size": 0, "mimeType": ""});
    if let Some(message) = message {
        let content = message.content();
        response["content"] = body(message, &content, "encoding");
        response["content"]["size"] = json!(content.len());
    }
    response
}

fn common(message: Option<&Message>) -> Value {
    let headers = message.iter().flat_map(|it| &it.headers);
    let is_as_sent = |it: &&Message| it.extent == Extent::Whole && !it.redacted;
    let kept_size = message.filter(is_as_sent).map(|it| it.body.0.len() as u64);
    json!({
        "httpVersion": "HTTP/1.1",
        "cookies": [],
        "headers": headers.map(|it: &Header| pair(&it.name, &it.text())).collect::<Value>(),
        "headersSize": -1,
        "bodySize": message.and_then(|it| it.length).or(kept_size).map_or(json!(-1), Value::from),
    })
}

fn body(message: &Message, bytes: &[u8], encoding_key: &str) -> Value {
    let mut body = json!({"mimeType": message.content_type(), "_extent": message.extent, "_redacted": message.redacted});
    body["text"] = match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => {
            body[encoding_key] = "base64".into();
            BASE64_STANDARD.encode(bytes).into()
        }
    };
    body
}

fn pair(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}
