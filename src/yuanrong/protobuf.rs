//! The bodies of the `/client/v1/lease` routes.

use http::StatusCode;
use prost::Message;

use super::ClientId;
use super::operation::{Reply, SUCCEEDED};

const MANAGER_REFUSED: i32 = 3003;
const MANAGER_UNAVAILABLE: i32 = 3005;

#[derive(Message)]
struct LeaseRequest {
    #[prost(string, tag = "1")]
    remote_client_id: String,
}

#[derive(Message)]
struct LeaseResponse {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// `None` if the body cannot be decoded, or its id is empty.
pub fn read_request(body: &[u8]) -> Option<ClientId> {
    let id = LeaseRequest::decode(body).ok()?.remote_client_id;
    (!id.is_empty()).then(|| id.into())
}

/// What upstream's frontend makes of the manager's reply.
pub fn response(reply: &Reply) -> (StatusCode, Vec<u8>) {
    let Reply { code, message, .. } = reply;
    let body = match reply.status {
        // These words go with all three routes.
        StatusCode::OK if *code == SUCCEEDED => encode(0, "success create lease".into()),
        StatusCode::OK => encode(MANAGER_REFUSED, format!("code: {code}, message: {message}")),
        StatusCode::SERVICE_UNAVAILABLE => {
            encode(MANAGER_UNAVAILABLE, format!("failed to create new lease, err: {message}"))
        }
        status => return (status, Vec::new()),
    };
    (StatusCode::OK, body)
}

pub fn bypassed() -> (StatusCode, Vec<u8>) {
    (StatusCode::OK, encode(0, "lease bypassed".into()))
}

fn encode(code: i32, message: String) -> Vec<u8> {
    LeaseResponse { code, message }.encode_to_vec()
}
