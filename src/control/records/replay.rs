//! Sends a replay through a worker, as one more client.
//!
//! The connection is a socket pair that never leaves the process. It alone makes a worker believe
//! `Fngate-Replay`, so there is no secret to steal or guess.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::link::{Order, Peer, PeerOrder, Workers};
use crate::model::Listener;
use crate::record::{Replay, Tape};

/// Returns as much of the reply as came within `timeout`, and as a record would keep.
pub async fn resend(replay: &Replay, workers: &Workers, timeout: Duration) -> io::Result<Tape> {
    let contents = &replay.record().contents;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    theirs.set_nonblocking(true)?;
    let mut ours = tokio::net::UnixStream::from_std(ours)?;
    let peer = Peer {
        address: contents.origin.client,
        listener: if contents.origin.internal { Listener::Internal } else { Listener::Public },
        is_bridged: contents.origin.tls,
        is_replay: true,
    };
    let mailbox = &workers.mailboxes()[0];
    mailbox.connections.fetch_add(1, Ordering::Relaxed);
    mailbox.send(Order::Peer(PeerOrder::Serve(theirs.into(), peer)));

    let ((reader, mut writer), mut tape) = (ours.split(), Tape::default());
    let send = async {
        // A function may answer without reading it all.
        let _ = writer.write_all(&replay.to_bytes()).await;
        std::future::pending().await
    };
    let receive = async {
        let mut reader = reader.take(Tape::limit(&contents.recording) as u64);
        while matches!(reader.read_buf(&mut tape.bytes).await, Ok(1..))
            && !tape.bytes.starts_with(b"HTTP/1.1 101 ")
        {}
    };
    tokio::select! {
        () = send => {}
        () = receive => {}
        () = tokio::time::sleep(timeout) => {}
    }
    Ok(tape)
}
