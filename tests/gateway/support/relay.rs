//! A link in front of a server, which a test can stall or cut.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use socket2::{SockRef, Socket};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Open,
    Stalled,
    Cut,
    Dropped,
}

struct Link {
    flow: Mutex<Flow>,
    changed: Condvar,
    sockets: Mutex<Vec<Socket>>,
}

pub struct Relay {
    pub address: SocketAddr,
    link: Arc<Link>,
}

impl Relay {
    /// From a free port to a Unix socket, which need not exist yet.
    pub fn to(target: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let link = Arc::new(Link {
            flow: Mutex::new(Flow::Open),
            changed: Condvar::new(),
            sockets: Mutex::default(),
        });
        let shared = link.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // Held while the sockets are filed, so that a cut misses none.
                let flow = shared.flow.lock().unwrap();
                match (*flow, UnixStream::connect(&target)) {
                    (Flow::Dropped, _) => return,
                    (Flow::Cut, _) | (_, Err(_)) => {}
                    (_, Ok(server)) => shared.join(&client, &server),
                }
            }
        });
        Self { address, link }
    }

    /// Keeps connections open, and holds back their bytes until [`restore`](Self::restore).
    pub fn stall(&self) {
        self.set(Flow::Stalled);
    }

    /// Closes every connection, and each new one.
    pub fn cut(&self) {
        self.set(Flow::Cut);
    }

    pub fn restore(&self) {
        self.set(Flow::Open);
    }

    fn set(&self, wanted: Flow) {
        let mut flow = self.link.flow.lock().unwrap();
        *flow = wanted;
        if matches!(wanted, Flow::Cut | Flow::Dropped) {
            for socket in self.link.sockets.lock().unwrap().drain(..) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
        self.link.changed.notify_all();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.set(Flow::Dropped);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Link {
    fn join(self: &Arc<Self>, client: &TcpStream, server: &UnixStream) {
        client.set_nodelay(true).unwrap();
        let (client, server) = (SockRef::from(client), SockRef::from(server));
        for (from, to) in [(&client, &server), (&server, &client)] {
            let [from, to, filed] = [from, to, from].map(|end| end.try_clone().unwrap());
            self.sockets.lock().unwrap().push(filed);
            let link = self.clone();
            thread::spawn(move || {
                let _ = link.pass(&from, &to);
                let _ = to.shutdown(Shutdown::Write);
            });
        }
    }

    fn pass(&self, mut from: &Socket, mut to: &Socket) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = from.read(&mut buffer)?;
            let flow = self.flow.lock().unwrap();
            drop(self.changed.wait_while(flow, |it| *it == Flow::Stalled));
            if count == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..count])?;
        }
    }
}
