//! The frontend's call that kills every instance of a job.

use http::header::{HeaderValue, InvalidHeaderValue};
use http::{Request, StatusCode, Uri, request};
use serde::Deserialize;
use serde_json::{Value, json};

const PATH: &str = "/serverless/v1/posix/instance/kill";
/// The platform's code for "the whole job". It is no Unix signal.
const WHOLE_JOB: i32 = 2;

/// In JSON rather than protobuf, where any server's empty 200 would read as success.
pub fn request(
    frontend: &Uri,
    id: &str,
    token: Option<&str>,
) -> Result<(request::Builder, Value), InvalidHeaderValue> {
    let base = frontend.to_string();
    let mut request = Request::post(format!("{}{PATH}", base.trim_end_matches('/')));
    // Only a frontend that checks tokens reads it, so an id that fits no header is still sent.
    if let Ok(id) = HeaderValue::from_bytes(id.as_bytes()) {
        request = request.header("x-remote-client-id", id);
    }
    if let Some(token) = token {
        let token = token.trim_start_matches('\u{feff}').trim();
        request = request.header("x-auth", HeaderValue::from_str(token)?);
    }
    Ok((request, json!({"instanceID": id, "signal": WHOLE_JOB})))
}

/// A job that the platform does not know counts as killed, so a kill can be repeated.
pub fn check_reply(status: StatusCode, body: &[u8]) -> Result<(), String> {
    #[derive(Deserialize)]
    struct KillResponse {
        code: i64,
    }
    match serde_json::from_slice(body) {
        Ok(KillResponse { code: 0 }) if status == StatusCode::OK => Ok(()),
        _ => {
            let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
            Err(format!("the frontend answered {status}: {start:?}"))
        }
    }
}
