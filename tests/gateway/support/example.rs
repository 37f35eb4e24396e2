//! A copy of a folder of the repository as a test's `site/`, and the programs that it runs.

use std::fmt::Display;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use socket2::{Domain, Socket, Type};

use super::{BINARY, Io, PYTHON, Sandbox, Setup};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// With fngate and what `tests/setup` installs, also under a bare `cargo test`.
static PATH: LazyLock<String> = LazyLock::new(|| {
    let [fngate, python] = [BINARY, &PYTHON].map(|it| Path::new(it).parent().unwrap().display());
    let (tools, rest) = (format!("{ROOT}/target/tools"), std::env::var("PATH"));
    let rest = rest.unwrap();
    format!("{fngate}:{tools}/bin:{tools}/python/bin:{python}:{rest}:/usr/sbin")
});

impl Sandbox {
    pub fn copy_of(folder: &str) -> Self {
        let sandbox = Self::new();
        succeed(sandbox.shell(&format!("cp -a '{ROOT}/{folder}/.' .")));
        sandbox
    }

    /// Swaps what a test cannot keep, such as a fixed port or a long wait, in a file of `site/`.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: impl Display) {
        let name = format!("site/{name}");
        let text = fs::read_to_string(self.path(&name)).unwrap();
        assert!(text.contains(old), "{name} has no {old:?}");
        self.write(&name, text.replace(old, &new.to_string()));
    }

    /// Puts a shell script first on the PATH of [`Self::shell`] and [`Self::with_tools`].
    pub fn install(&self, program: &str, script: &str) {
        // Written by another process: a fork of ours could hold it open, and it could not be run.
        let mut command = self.shell(r#"mkdir -p ../bin && echo "$1" >"$0" && chmod +x "$0""#);
        command.args([format!("../bin/{program}"), format!("#!/bin/sh\n{script}")]);
        succeed(command);
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", script]).env("PATH", self.search_path());
        command.env("no_proxy", "*");
        command
    }

    pub fn with_tools(&self, io: Io) -> Setup {
        Setup::within(io, self.clone()).env("PATH", self.search_path())
    }

    fn search_path(&self) -> String {
        format!("{}:{}", self.path("bin").display(), *PATH)
    }
}

/// Runs a command that must exit with 0, and gives its output.
#[track_caller]
pub fn succeed(mut command: Command) -> String {
    let output = command.output().unwrap();
    let [printed, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let status = output.status;
    assert!(status.success(), "{command:?}: {status}\n{printed}{errors}");
    printed.into_owned()
}

/// Keeps a port from other tests. A server that sets `SO_REUSEADDR` can still listen on it.
pub fn reserve_port() -> (Socket, u16) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    (socket, port)
}
