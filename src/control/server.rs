//! Accepts connections for control's own HTTP servers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::panics::contained;

/// A client that takes no byte of its reply for this long is cut off, and frees its place. hyper
/// has no such timer, so the kernel keeps it.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// Accepting fails while descriptors are short.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The future runs `converse` on each connection, and never ends. Connections past `max` wait in
/// the kernel's backlog. The listener must be non-blocking.
pub fn accept<F: Future + 'static>(
    listener: std::net::TcpListener,
    max: usize,
    converse: impl Fn(TcpStream) -> F,
) -> io::Result<impl Future<Output = ()>> {
    let (listener, places) = (TcpListener::from_std(listener)?, Arc::new(Semaphore::new(max)));
    Ok(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            // A sandbox may lack the option.
            let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_LIMIT));
            let talk = converse(stream);
            spawn_local(contained(async move { drop((talk.await, place)) }));
        }
    })
}
