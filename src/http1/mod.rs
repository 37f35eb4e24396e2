//! HTTP/1.0 and 1.1 for a proxy, to RFC 9110 and 9112. Bytes in, bytes out, no I/O.
//!
//! Heads and chunk framing are never passed on as they came. They are parsed strictly and written
//! anew, so the next hop cannot read a message's bounds differently than we did.

mod answer;
mod body;
mod chunked;
mod exchange;
mod fields;
mod head_end;
mod reply;
mod request;
mod text;

pub use answer::Answer;
pub use body::{BadBody, Body, Framing};
pub use exchange::{Direction, Exchange};
pub use fields::{Field, FieldSpace, Fields, list, put_field};
pub use head_end::HeadEnd;
pub use reply::ReplyHead;
pub use request::RequestHead;
pub use text::{fill_hex, has_prefix};

/// A longer request head is answered with 431 and the connection is closed.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
