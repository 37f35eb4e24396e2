//! An fngate that holds leases, and whose state outlasts its process.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    os::fd::OwnedFd,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tempfile::TempDir;

use crate::{
    contender::{Contender, Kind, Running},
    load::traffic::request,
    net::{self, Address, PATIENCE},
};

pub const CLIENTS: usize = 256;

/// The folder that holds a gateway's state.
pub struct Home(TempDir);

pub struct Gateway {
    pub running: Running,
    pub admin: SocketAddr,
    /// Where the function of every route is to be served.
    pub function: OwnedFd,
}

#[derive(Deserialize)]
pub struct Lease {
    id: String,
    token: String,
}

impl Lease {
    pub fn request(&self, method: &str, target: &str) -> Bytes {
        request(method, target, &[&format!("Fngate-Lease: {}", self.token)], &[])
    }

    pub fn renewal(&self) -> Bytes {
        self.request("PUT", &format!("/_fngate/leases/{}", self.id))
    }
}

pub fn create_request(ttl_seconds: u64) -> Bytes {
    request("POST", "/_fngate/leases", &[], format!(r#"{{"ttl":"{ttl_seconds}s"}}"#).as_bytes())
}

impl Home {
    pub fn new() -> Result<Self> {
        Ok(Self(super::etcd::on_disk()?))
    }

    pub fn start(&self, contender: &Contender, cpu: usize) -> Result<Gateway> {
        self.start_with(contender, cpu, &[])
    }

    pub fn start_with(
        &self,
        contender: &Contender,
        cpu: usize,
        flags: &[String],
    ) -> Result<Gateway> {
        let folder = tempfile::Builder::new().prefix("fngate-bench").tempdir()?;
        let socket = folder.path().join("function.sock");
        let function = Address::Unix(socket.clone()).listen()?;
        let socket = socket.display();
        let keys = match contender.kind {
            // The instance only stands in, so that both kinds reach the same function.
            Kind::FngateLeased => format!(
                "scope: lease, socket: unix, run: 'ln -s {socket} $FNGATE_SOCKET && exec sleep 3600'"
            ),
            _ => format!("upstream: 'unix:{socket}'"),
        };
        let config = format!(
            "functions: {{f: {{{keys}}}}}\nroutes: {{/fn/*: f}}\nleases: {{max: 100000000}}\n"
        );
        fs::write(folder.path().join("fngate.yaml"), config)?;
        let workers = match contender.kind {
            Kind::FngatePair | Kind::FngateLeased => "2",
            _ => "1",
        };
        let [listen, admin] = net::free_addresses()?;
        let mut command = Command::new(&contender.program);
        command.args(["serve", "--listen", &listen.to_string(), "--admin", &admin.to_string()]);
        command
            .args(["--workers", workers, "--io", "uring", "--state"])
            .arg(self.0.path())
            .args(flags);
        let mut running = contender.spawn(command, listen, folder, cpu)?;
        let ready = running.wait_until(PATIENCE, || {
            net::get(admin, "/readyz").is_ok_and(|it| it.status == Some(200))
        });
        running.blame(ready)?;
        Ok(Gateway { running, admin, function })
    }
}

impl Gateway {
    pub fn fill(&self, count: usize, ttl_seconds: u64) -> Result<Vec<Lease>> {
        let (create, mut leases) = (create_request(ttl_seconds), Vec::with_capacity(count));
        let clients = (0..CLIENTS).map(|_| Client::connect(self.running.listen));
        let mut clients = clients.collect::<Result<Vec<_>>>()?;
        while leases.len() < count {
            let round = &mut clients[..CLIENTS.min(count - leases.len())];
            round.iter_mut().try_for_each(|client| client.send(&create))?;
            for client in round {
                leases.push(
                    self.running
                        .blame(client.reply(201).and_then(|it| Ok(serde_json::from_str(&it)?)))?,
                );
            }
        }
        Ok(leases)
    }

    pub fn crash(self) -> Result<()> {
        let pid = Pid::from_raw(self.running.pid().cast_signed()).context("no pid")?;
        Ok(kill_process(pid, Signal::KILL)?)
    }
}

pub fn living_leases(admin: SocketAddr) -> Result<usize> {
    Ok(metric(admin, "fngate_leases")? as usize)
}

/// The sum of a metric's series.
pub fn metric(server: SocketAddr, name: &str) -> Result<f64> {
    let (Client(mut client), mut page) = (Client::connect(server)?, String::new());
    // In this version, the page comes without chunks.
    (client.get_mut()).write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
    client.read_to_string(&mut page)?;
    let series = (page.lines()).filter(|line| line.split(['{', ' ']).next() == Some(name));
    let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.reduce(|sum, it| sum + it).with_context(|| format!("no metric {name}"))
}

/// A blocking client, for the few calls whose bodies matter.
pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, request: &[u8]) -> Result<()> {
        Ok(self.0.get_mut().write_all(request)?)
    }

    pub fn reply(&mut self, status: u16) -> Result<String> {
        let mut head = String::new();
        while self.0.read_line(&mut head)? > "\r\n".len() {}
        ensure!(head.starts_with(&format!("HTTP/1.1 {status} ")), "expected {status}, got {head}");
        head.make_ascii_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.context("no Content-Length")?.parse()?];
        self.0.read_exact(&mut body)?;
        Ok(String::from_utf8(body)?)
    }
}
