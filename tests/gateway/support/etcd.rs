//! A real etcd. Its members listen on Unix sockets, and are reached through relays.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Mutex;

use etcd_client::{
    AlarmAction, AlarmType, Certificate, Client, CompactionOptions, ConnectOptions, DeleteOptions,
    GetOptions, Identity, TlsOptions,
};

use super::relay::Relay;
use super::{PATIENCE, Process, Sandbox, Signal, eventually};

/// Of the user `root`, in a secured store.
pub const PASSWORD: &str = "correct horse";

pub struct Store {
    pub members: Vec<Member>,
    /// A secured store keeps `ca.crt`, `client.crt` and `client.key` here.
    pub folder: Sandbox,
    options: ConnectOptions,
}

pub struct Member {
    /// The way in that [`Store::endpoints`] names.
    pub relay: Relay,
    /// The test's own way in.
    side_door: Relay,
    socket: PathBuf,
    process: Mutex<(Command, Child)>,
}

impl Store {
    pub fn start(members: usize) -> Self {
        Self::launch(Sandbox::new(), members, "unix", "", ConnectOptions::new())
    }

    pub fn with_flags(flags: &str) -> Self {
        Self::launch(Sandbox::new(), 1, "unix", flags, ConnectOptions::new())
    }

    /// One member that demands a client certificate, and the password of `root`.
    pub fn secured() -> Self {
        let folder = Sandbox::new();
        folder.issue_certificates();
        let pem = |name| folder.read_lines(name);
        let tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(pem("ca.crt")))
            .identity(Identity::from_pem(pem("client.crt"), pem("client.key")));
        let flags = "--cert-file server.crt --key-file server.key --trusted-ca-file ca.crt \
                     --client-cert-auth --bcrypt-cost 4";
        let options = ConnectOptions::new().with_tls(tls);
        let mut store = Self::launch(folder, 1, "unixs", flags, options);
        store.call(async |etcd| {
            etcd.user_add("root", PASSWORD, None).await?;
            etcd.user_grant_role("root", "root").await?;
            etcd.auth_enable().await
        });
        store.options = store.options.clone().with_user("root", PASSWORD);
        store
    }

    fn launch(
        folder: Sandbox,
        members: usize,
        scheme: &str,
        flags: &str,
        options: ConnectOptions,
    ) -> Self {
        let names: Vec<_> = (0..members).map(|index| format!("m{index}")).collect();
        // etcd takes `name:port` as the name of a socket file.
        let peers = names.iter().map(|it| format!("{it}=unix://{it}:1"));
        let peers = peers.collect::<Vec<_>>().join(",");
        let start = |name: String| {
            let words = format!(
                "--name {name} --data-dir {name} --initial-cluster {peers} --unsafe-no-fsync \
                 --listen-peer-urls unix://{name}:1 --initial-advertise-peer-urls unix://{name}:1 \
                 --listen-client-urls {scheme}://{name}:0 --enable-grpc-gateway=false \
                 --advertise-client-urls {scheme}://{name}:0 --pre-vote {flags}"
            );
            let mut command = run_in(&folder, "etcd", &words);
            command.stderr(File::create(folder.path(&format!("{name}.log"))).unwrap());
            let child = command.spawn().expect("etcd on PATH");
            let socket = folder.path(&format!("{name}:0"));
            Member {
                relay: Relay::to(socket.clone()),
                side_door: Relay::to(socket.clone()),
                socket,
                process: Mutex::new((command, child)),
            }
        };
        let store = Self { members: names.into_iter().map(start).collect(), folder, options };
        store.revision();
        store
    }

    /// `HOST:PORT` of each member's relay.
    pub fn endpoints(&self) -> Vec<String> {
        let members = self.members.iter();
        members.map(|it| it.relay.address.to_string()).collect()
    }

    /// Calls the store past the relays, and again until that succeeds.
    #[track_caller]
    pub fn call<T>(&self, call: impl AsyncFn(&mut Client) -> Result<T, etcd_client::Error>) -> T {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        let mut members = self.members.iter().cycle();
        eventually("etcd answer", || {
            let endpoint = members.next().unwrap().side_door.address.to_string();
            let options = self.options.clone().with_timeout(PATIENCE / 4);
            runtime.block_on(async {
                call(&mut Client::connect([endpoint], Some(options)).await?).await
            })
        })
    }

    #[track_caller]
    pub fn put(&self, key: &str, value: impl AsRef<[u8]>) {
        self.call(async |etcd| etcd.put(key, value.as_ref(), None).await);
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Option<String> {
        self.list(key).remove(key)
    }

    #[track_caller]
    pub fn list(&self, prefix: &str) -> BTreeMap<String, String> {
        let all = || Some(GetOptions::new().with_prefix());
        let found = self.call(async |etcd| etcd.get(prefix, all()).await);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let entries = found.kvs().iter();
        (entries.map(|it| (text(it.key()), text(it.value())))).collect()
    }

    #[track_caller]
    pub fn delete_under(&self, prefix: &str) {
        let all = || Some(DeleteOptions::new().with_prefix());
        self.call(async |etcd| etcd.delete(prefix, all()).await);
    }

    /// It rises with every write.
    #[track_caller]
    pub fn revision(&self) -> i64 {
        let found = self.call(async |etcd| etcd.get("any", None).await);
        found.header().unwrap().revision()
    }

    /// Forgets all history.
    #[track_caller]
    pub fn compact(&self) {
        let (revision, physical) = (self.revision(), CompactionOptions::new().with_physical());
        self.call(async |etcd| etcd.compact(revision, Some(physical.clone())).await);
    }

    /// Raises or clears the alarm of an etcd that is over its quota.
    #[track_caller]
    pub fn set_full(&self, is_full: bool) {
        let action = if is_full { AlarmAction::Activate } else { AlarmAction::Deactivate };
        self.call(async |etcd| etcd.alarm(action, AlarmType::Nospace, None).await);
    }

    /// Saves a snapshot for [`Self::restore`].
    #[track_caller]
    pub fn back_up(&self) {
        let door = self.members[0].side_door.address;
        let words = format!("--endpoints {door} snapshot save backup");
        assert_succeeds(run_in(&self.folder, "etcdctl", &words));
    }

    /// Replaces the only member with one that is made from the snapshot.
    #[track_caller]
    pub fn restore(&self) {
        self.members[0].end();
        std::fs::remove_dir_all(self.folder.path("m0")).unwrap();
        // etcd 3.6 has moved the command to a program of its own.
        let has_etcdutl = Command::new("etcdutl").arg("version").output().is_ok();
        let words = "snapshot restore backup --name m0 --data-dir m0 \
                     --initial-cluster m0=unix://m0:1 --initial-advertise-peer-urls unix://m0:1";
        let program = if has_etcdutl { "etcdutl" } else { "etcdctl" };
        assert_succeeds(run_in(&self.folder, program, words));
        self.members[0].restart();
        self.revision();
    }
}

impl Member {
    /// One more way in, such as a link that only one replica uses.
    pub fn new_relay(&self) -> Relay {
        Relay::to(self.socket.clone())
    }

    /// `Signal::STOP` pauses it, `Signal::CONT` resumes it, and `Signal::KILL` crashes it.
    pub fn signal(&self, signal: Signal) {
        Process(self.process.lock().unwrap().1.id()).signal(signal);
    }

    /// Kills it if it still runs, and starts it on the data that it had.
    pub fn restart(&self) {
        self.end();
        // With TLS, etcd does not replace the socket that it left.
        let _ = std::fs::remove_file(&self.socket);
        let (command, child) = &mut *self.process.lock().unwrap();
        *child = command.spawn().unwrap();
    }

    fn end(&self) {
        let (_, child) = &mut *self.process.lock().unwrap();
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.end();
    }
}

#[track_caller]
fn assert_succeeds(mut command: Command) {
    let output = command.output().expect("etcdctl on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn run_in(folder: &Sandbox, program: &str, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split_whitespace());
    command.current_dir(folder.path(""));
    command
}
