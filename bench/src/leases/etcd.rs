//! A one-member etcd, and callers of its lease service. They share one HTTP/2 connection, as those
//! of its own client do, which lets it batch its reads and writes.

use std::{
    cell::Cell,
    process::Command,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    runtime::{Builder, Runtime},
    task::{JoinSet, LocalSet},
    time::timeout,
};

use super::gateway::CLIENTS;
use crate::{
    contender::{Contender, Running},
    net::{self, PATIENCE},
};

const TTL_SECONDS: i64 = 3600;
/// gRPC's flag for compression, and a length.
const PREFIX_BYTES: usize = 5;
const WINDOW_BYTES: u32 = 16 << 20;

#[derive(Message)]
struct GrantRequest {
    #[prost(int64, tag = "1")]
    ttl: i64,
    #[prost(int64, tag = "2")]
    id: i64,
}

#[derive(Message)]
struct KeepAliveRequest {
    #[prost(int64, tag = "1")]
    id: i64,
}

/// The part that the replies to both have in common.
#[derive(Message)]
struct Reply {
    #[prost(int64, tag = "3")]
    ttl: i64,
}

pub struct Etcd {
    pub running: Running,
    runtime: Runtime,
    connection: SendRequest<Bytes>,
    /// The leases have the ids from 1 to this.
    granted: Rc<Cell<i64>>,
    _data: TempDir,
}

/// A folder beside the harness. `/tmp` may be in memory, where a commit costs nothing.
pub fn on_disk() -> Result<TempDir> {
    let program = std::env::current_exe()?;
    Ok(tempfile::tempdir_in(program.parent().context("no folder")?)?)
}

impl Etcd {
    pub fn start(contender: &Contender, cpu: usize) -> Result<Self> {
        let ([listen, peer], data) = (net::free_addresses()?, on_disk()?);
        let mut command = Command::new(&contender.program);
        command.args(["--log-level", "error", "--data-dir"]).arg(data.path());
        command.args([
            format!("--listen-client-urls=http://{listen}"),
            format!("--advertise-client-urls=http://{listen}"),
            format!("--listen-peer-urls=http://{peer}"),
        ]);
        let mut running = contender.spawn(command, listen, tempfile::tempdir()?, cpu)?;
        let ready = running.wait_until(PATIENCE, || {
            net::get(listen, "/health").is_ok_and(|it| it.status == Some(200))
        });
        running.blame(ready)?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let stream = runtime.block_on(TcpStream::connect(listen))?;
        stream.set_nodelay(true)?;
        let handshake = h2::client::Builder::new()
            .initial_connection_window_size(WINDOW_BYTES)
            .handshake(stream);
        let (connection, driver) = runtime.block_on(handshake)?;
        runtime.spawn(driver);
        Ok(Self { running, runtime, connection, granted: Rc::default(), _data: data })
    }

    pub fn granted(&self) -> usize {
        self.granted.get() as usize
    }

    /// Returns how many leases were granted.
    pub fn grant_for(&self, span: Duration) -> Result<usize> {
        self.run(span, async |connection, granted, end| {
            let mut calls = 0;
            while Instant::now() < end {
                granted.update(|id| id + 1);
                let request = frame(&GrantRequest { ttl: TTL_SECONDS, id: granted.get() });
                let (reply, mut requests) = open(&connection, "LeaseGrant").await?;
                requests.send_data(request, true)?;
                let mut replies = reply.await?.into_body();
                check_next(&mut replies).await?;
                replies.trailers().await?;
                calls += 1;
            }
            Ok(calls)
        })
    }

    /// Each caller has a stream, with one keep-alive at a time on it. Returns how many there were.
    pub fn renew_for(&self, span: Duration) -> Result<usize> {
        self.run(span, async |connection, granted, end| {
            let next = || frame(&KeepAliveRequest { id: fastrand::i64(1..=granted.get()) });
            let (reply, mut requests) = open(&connection, "LeaseKeepAlive").await?;
            requests.send_data(next(), false)?;
            let mut replies = reply.await?.into_body();
            for calls in 1.. {
                check_next(&mut replies).await?;
                if Instant::now() >= end {
                    requests.send_data(Bytes::new(), true)?;
                    replies.trailers().await?;
                    return Ok(calls);
                }
                requests.send_data(next(), false)?;
            }
            unreachable!("the time is up first")
        })
    }

    fn run(
        &self,
        span: Duration,
        caller: impl AsyncFn(SendRequest<Bytes>, Rc<Cell<i64>>, Instant) -> Result<usize>
        + Copy
        + 'static,
    ) -> Result<usize> {
        let end = Instant::now() + span;
        let calls = LocalSet::new().block_on(&self.runtime, async {
            let mut callers = JoinSet::new();
            for _ in 0..CLIENTS {
                let (connection, granted) = (self.connection.clone(), self.granted.clone());
                callers.spawn_local(async move { caller(connection, granted, end).await });
            }
            timeout(span + PATIENCE, callers.join_all()).await?.into_iter().sum()
        });
        self.running.blame(calls)
    }
}

async fn open(
    connection: &SendRequest<Bytes>,
    method: &str,
) -> Result<(ResponseFuture, h2::SendStream<Bytes>)> {
    let request = http::Request::post(format!("http://etcd/etcdserverpb.Lease/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    Ok(connection.clone().ready().await?.send_request(request.body(())?, false)?)
}

fn frame(message: &impl Message) -> Bytes {
    let length = (message.encoded_len() as u32).to_be_bytes();
    [&[0][..], &length, &message.encode_to_vec()].concat().into()
}

async fn check_next(replies: &mut h2::RecvStream) -> Result<()> {
    let data = replies.data().await.context("etcd refused a call")??;
    replies.flow_control().release_capacity(data.len())?;
    let reply = Reply::decode(data.get(PREFIX_BYTES..).unwrap_or_default())?;
    ensure!(reply.ttl == TTL_SECONDS, "etcd gave a TTL of {}", reply.ttl);
    Ok(())
}
