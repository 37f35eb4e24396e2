//! The programs that are compared, and their processes.

use std::{
    fmt,
    fs::{self, File},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{
    configs::{Configs, Site},
    net::{self, Address, PATIENCE},
    sys::process::{confine, cpu_time},
};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
const POLLS_PER_PATIENCE: u32 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// fngate on io_uring
    Fngate,
    /// fngate on io_uring, with the function on a Unix socket
    FngateUnix,
    /// fngate on epoll
    FngateEpoll,
    /// fngate on io_uring, with the plain config whatever the row
    FngateBase,
    /// fngate on io_uring, as `fission-bundle`
    FngateFission,
    /// fngate with 1,000 leases
    FngateFew,
    /// fngate with two workers on its one CPU
    FngatePair,
    /// The same, called under a lease
    FngateLeased,
    Etcd,
    /// Upstream's `fission-bundle`
    Fission,
    Nginx,
    Haproxy,
    /// The bare io_uring relay
    Relay,
    /// The relay, with the function on a Unix socket
    RelayUnix,
}

impl Kind {
    pub fn is_fngate(self) -> bool {
        matches!(
            self,
            Self::Fngate
                | Self::FngateUnix
                | Self::FngateEpoll
                | Self::FngateFission
                | Self::FngateFew
                | Self::FngatePair
                | Self::FngateLeased
                | Self::FngateBase
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Clone)]
pub struct Contender {
    pub kind: Kind,
    pub program: PathBuf,
    /// Which of several fngate binaries this is, from 0.
    pub build: usize,
}

impl fmt::Display for Contender {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.build {
            0 => write!(out, "{}", self.kind),
            build => write!(out, "{}#{}", self.kind, build + 1),
        }
    }
}

impl Contender {
    /// A contender other than fngate: the relay is this program, and the rest come from `PATH`.
    pub fn peer(kind: Kind) -> Result<Self> {
        let program = match kind {
            Kind::Relay | Kind::RelayUnix => std::env::current_exe()?,
            _ => kind.to_string().into(),
        };
        Ok(Self { kind, program, build: 0 })
    }

    /// Starts it on `cpu` and waits until it serves. Also returns the listener that it forwards to.
    pub fn start(
        &self,
        configs: Configs,
        large_bodies: bool,
        cpu: usize,
    ) -> Result<(Running, OwnedFd)> {
        let folder = tempfile::Builder::new().prefix("fngate-bench").tempdir()?;
        let [listen, admin, function] = net::free_addresses()?;
        let function = match self.kind {
            Kind::FngateUnix | Kind::RelayUnix => {
                Address::Unix(folder.path().join("function.sock"))
            }
            _ => Address::Tcp(function),
        };
        let listener = function.listen()?;
        let site = Site { listen, function: &function, folder: folder.path(), large_bodies };
        let command = self.command(configs, &site, admin)?;
        let mut running = self.spawn(command, listen, folder, cpu)?;
        running.admin = self.kind.is_fngate().then_some(admin);
        let ready = running.wait_until(PATIENCE, || {
            if self.kind.is_fngate() {
                net::get(admin, "/readyz").is_ok_and(|reply| reply.status == Some(200))
            } else {
                TcpStream::connect(listen).is_ok()
            }
        });
        running.blame(ready)?;
        Ok((running, listener))
    }

    /// Runs `command` in `folder` on `cpu`, and waits for nothing.
    pub fn spawn(
        &self,
        mut command: Command,
        listen: SocketAddr,
        folder: TempDir,
        cpu: usize,
    ) -> Result<Running> {
        let log = File::create(folder.path().join("log"))?;
        command.current_dir(&folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        confine(&mut command, cpu);
        let child =
            command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        Ok(Running { name: self.to_string(), child, admin: None, listen, folder })
    }

    fn command(&self, configs: Configs, site: &Site, admin: SocketAddr) -> Result<Command> {
        let write = |name: &str, text: fn(&Site) -> String| {
            let path = site.folder.join(name);
            fs::write(&path, text(site)).map(|()| path)
        };
        let listen = site.listen.to_string();
        let mut command = Command::new(&self.program);
        match self.kind {
            Kind::Fngate
            | Kind::FngateUnix
            | Kind::FngateEpoll
            | Kind::FngateBase
            | Kind::FngatePair => {
                let configs =
                    if self.kind == Kind::FngateBase { Configs::default() } else { configs };
                let workers = if self.kind == Kind::FngatePair { "2" } else { "1" };
                let io = if self.kind == Kind::FngateEpoll { "epoll" } else { "uring" };
                command.arg("serve").arg(write("fngate.yaml", configs.fngate)?);
                command.args(["--listen", &listen, "--admin", &admin.to_string()]);
                command.args(["--workers", workers, "--io", io]);
                command.envs((configs.variables)());
                command.arg("--state").arg(site.folder.join("state"))
            }
            Kind::FngateFission | Kind::Fission => bail!("{self} needs a cluster"),
            Kind::FngateFew | Kind::FngateLeased | Kind::Etcd => {
                bail!("{self} is for the lease rows")
            }
            Kind::Nginx => {
                // Or glibc returns each upload's buffer to the kernel, which doubles nginx's time.
                if site.large_bodies {
                    command.env("MALLOC_TRIM_THRESHOLD_", (1 << 30).to_string());
                    command.env("MALLOC_MMAP_THRESHOLD_", (32 << 20).to_string());
                }
                command.args(["-e", "stderr", "-p"]).arg(site.folder);
                command.arg("-c").arg(write("nginx.conf", configs.nginx)?)
            }
            Kind::Haproxy => {
                command.args(["-db", "-f"]).arg(write("haproxy.cfg", configs.haproxy)?)
            }
            Kind::Relay | Kind::RelayUnix => {
                command.args(["relay", &listen, &site.function.to_string()])
            }
        };
        Ok(command)
    }
}

/// A contender's process. Dropping it stops the process and deletes its folder.
pub struct Running {
    name: String,
    child: Child,
    admin: Option<SocketAddr>,
    pub listen: SocketAddr,
    folder: TempDir,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// A page of fngate's admin listener. A peer has none, and gives an empty one.
    pub fn admin(&self, path: &str) -> Result<String> {
        let mut reply = String::new();
        if let Some(address) = self.admin {
            let mut stream = TcpStream::connect(address)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            stream.read_to_string(&mut reply)?;
            ensure!(reply.starts_with("HTTP/1.0 200"), "{path}: {reply}");
        }
        Ok(reply)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// fngate's command line, aimed at this gateway and its config.
    pub fn client(&self, contender: &Contender) -> Command {
        let mut command = Command::new(&contender.program);
        command.current_dir(self.folder());
        command.env("FNGATE_LISTEN", self.listen.to_string());
        command.envs(self.admin.map(|address| ("FNGATE_ADMIN", address.to_string())));
        command
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(cpu_time(self.pid())?)
    }

    /// Resident bytes that no file backs: heap and stacks.
    pub fn memory(&self) -> Result<f64> {
        self.bytes_in("smaps_rollup", "Anonymous")
    }

    /// One of the sizes in a file of the process's folder in `/proc`.
    pub fn bytes_in(&self, file: &str, field: &str) -> Result<f64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.pid()))?;
        let kibibytes = (text.lines())
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"))
            .with_context(|| format!("no {field} line in {file}"))?;
        Ok(kibibytes.trim().parse::<f64>()? * 1024.0)
    }

    /// Adds the contender's name and the end of its log to an error.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(10)..].join("\n");
            anyhow!("{}: {error:#}\n{tail}", self.name)
        })
    }

    pub fn wait_until(&mut self, patience: Duration, ready: impl Fn() -> bool) -> Result<()> {
        let deadline = Instant::now() + patience;
        while !ready() {
            if let Some(status) = self.child.try_wait()? {
                bail!("ended at start-up with {status}");
            }
            ensure!(Instant::now() < deadline, "not ready after {patience:?}");
            // Asking takes the contender's CPU, so a long start is asked less often.
            sleep(patience / POLLS_PER_PATIENCE);
        }
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        // SIGTERM first, so that fngate stops the functions that it started.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        while let Ok(None) = self.child.try_wait() {
            if Instant::now() > deadline {
                let _ = self.child.kill();
            }
            sleep(POLL_INTERVAL);
        }
    }
}
