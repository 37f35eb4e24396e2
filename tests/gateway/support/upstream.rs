//! Servers for a gateway to forward to. Each displays as the address to put in a config.

use std::fmt;
use std::net::{Shutdown, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use socket2::{Domain, SockAddr, Socket, Type};

use super::{Message, PATIENCE, Wire, is_readable};

/// A listener that says nothing until the test does.
pub struct Upstream(Socket);

impl Upstream {
    pub fn tcp() -> Self {
        Self::refusing().listen()
    }

    pub fn unix(path: &Path) -> Self {
        Self::bound(Domain::UNIX, SockAddr::unix(path).unwrap()).listen()
    }

    /// Holds a port, so that no one else gets it, and refuses connections until [`Self::listen`].
    pub fn refusing() -> Self {
        Self::bound(Domain::IPV4, SocketAddr::from(([127, 0, 0, 1], 0)).into())
    }

    fn bound(domain: Domain, address: SockAddr) -> Self {
        let socket = Socket::new(domain, Type::STREAM, None).unwrap();
        socket.bind(&address).unwrap();
        Self(socket)
    }

    pub fn listen(self) -> Self {
        self.0.listen(2048).unwrap();
        self
    }

    /// The next connection that carries anything. Checks for liveness carry nothing.
    #[track_caller]
    pub fn accept(&self) -> Wire {
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        loop {
            let mut wire = Wire::new(self.0.accept().expect("a connection from the gateway").0);
            if wire.has_more() {
                return wire;
            }
        }
    }

    /// The next connection, with its first request.
    #[track_caller]
    pub fn receive(&self) -> (Wire, Message) {
        let mut wire = self.accept();
        let request = wire.request();
        (wire, request)
    }

    /// Whether a connection waits to be accepted.
    pub fn has_connection(&self) -> bool {
        is_readable(&self.0)
    }

    #[track_caller]
    pub fn assert_no_new_connection(&self) {
        assert!(!self.has_connection(), "the gateway opened another connection");
    }

    /// Runs `script` on each connection, in a thread of its own, with the connection's number.
    pub fn serve(self, script: impl Fn(Wire, usize) + Send + Sync + 'static) -> Server {
        let (listener, script) = (self.0.try_clone().unwrap(), Arc::new(script));
        thread::spawn(move || {
            let sockets = std::iter::from_fn(|| listener.accept().ok());
            for (number, (socket, _)) in sockets.enumerate() {
                let script = script.clone();
                thread::spawn(move || script(Wire::new(socket), number));
            }
        });
        Server { upstream: self, seen: Arc::default() }
    }

    /// Answers every request with 200, `name` as the body, and the connection's number in
    /// `X-Connection`.
    pub fn answer(self, name: &'static str) -> Server {
        let seen = Arc::<Mutex<Vec<Message>>>::default();
        let record = seen.clone();
        let mut server = self.serve(move |mut wire, number| {
            while wire.has_more() {
                let request = wire.request();
                let body = if request.line.starts_with("HEAD ") { "" } else { name };
                record.lock().unwrap().push(request);
                let length = name.len();
                let head =
                    format!("HTTP/1.1 200 OK|X-Connection: {number}|Content-Length: {length}");
                wire.send(&format!("{head}||{body}"));
            }
        });
        server.seen = seen;
        server
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.0.local_addr().unwrap();
        match address.as_pathname() {
            Some(path) => write!(f, "unix:{}", path.display()),
            None => address.as_socket().unwrap().fmt(f),
        }
    }
}

/// An upstream that answers by itself, until it is dropped.
pub struct Server {
    upstream: Upstream,
    seen: Arc<Mutex<Vec<Message>>>,
}

impl Server {
    /// See [`Upstream::answer`].
    pub fn named(name: &'static str) -> Self {
        Upstream::tcp().answer(name)
    }

    /// The requests that [`Upstream::answer`] has answered.
    pub fn seen(&self) -> Vec<Message> {
        self.seen.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Message {
        self.seen.lock().unwrap().last().expect("a request").clone()
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.upstream.fmt(f)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Wakes the thread that waits in `accept`.
        let _ = self.upstream.0.shutdown(Shutdown::Both);
    }
}
