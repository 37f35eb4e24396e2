//! How a gateway is started.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{BINARY, Gateway, Io, Process, Sandbox, eventually};

/// A config that sends every path to the function `f` at `address`. `keys` are more keys of `f`,
/// as in `"timeout: 1s, queue: 0"`.
pub fn proxy_config(address: impl Display, keys: &str) -> String {
    format!("functions:\n  f: {{upstream: '{address}', {keys}}}\nroutes:\n  /*: f\n")
}

/// The same, with `function.py` and its `options` as `f`.
pub fn process_config(options: &str, keys: &str) -> String {
    format!("functions:\n  f: {{run: \"exec $FUNCTION {options}\", {keys}}}\nroutes:\n  /*: f\n")
}

/// By default: `fngate serve` in a new sandbox, with two workers, on free ports.
pub struct Setup {
    pub sandbox: Sandbox,
    wrapper: Vec<String>,
    flags: BTreeMap<&'static str, String>,
    env: Vec<(&'static str, String)>,
    /// The command of `fngate run`.
    run: Option<Vec<String>>,
    /// The arguments of `fission-bundle`.
    bundle: Option<Vec<String>>,
}

impl Setup {
    pub fn new(io: Io, config: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.configure(config);
        Self::within(io, sandbox)
    }

    /// With the config and the state that are already there.
    pub fn within(io: Io, sandbox: Sandbox) -> Self {
        let flags = [
            ("--listen", "127.0.0.1:0"),
            ("--admin", "127.0.0.1:0"),
            ("--workers", "2"),
            ("--io", io.0),
            ("--state", sandbox.path("state").to_str().unwrap()),
            ("--log-format", "json"),
        ]
        .map(|(name, value)| (name, value.to_owned()))
        .into();
        Self { sandbox, wrapper: Vec::new(), flags, env: Vec::new(), run: None, bundle: None }
    }

    pub fn flag(mut self, name: &'static str, value: impl Display) -> Self {
        self.flags.insert(name, value.to_string());
        self
    }

    pub fn without_flag(mut self, name: &str) -> Self {
        self.flags.remove(name);
        self
    }

    pub fn env(mut self, name: &'static str, value: impl Display) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    /// Starts the binary through a command that ends by executing its arguments.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(|&word| word.to_owned()).collect();
        self
    }

    /// `fngate run -- COMMAND` in place of `fngate serve`.
    pub fn run(mut self, command: &[String]) -> Self {
        self.run = Some(command.to_vec());
        self
    }

    /// `fission-bundle ARGUMENTS` in place of `fngate serve`. Flags become `FNGATE_…` variables.
    pub fn bundle(mut self, arguments: &[&str]) -> Self {
        self.bundle = Some(arguments.iter().map(|&word| word.to_owned()).collect());
        self
    }

    fn bundle_command(&self, arguments: &[String]) -> Command {
        let mut command = self.sandbox.command(BINARY);
        command.arg0("/fission-bundle").args(arguments);
        for (flag, value) in &self.flags {
            let name = flag.replacen("--", "FNGATE_", 1).replace('-', "_");
            command.env(name.to_uppercase(), value);
        }
        command
    }

    fn fngate_command(&self) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([BINARY]);
        let mut command = self.sandbox.command(words.next().unwrap());
        command.args(words).arg(if self.run.is_some() { "run" } else { "serve" });
        for (name, value) in &self.flags {
            command.arg(name).arg(value);
        }
        match &self.run {
            Some(function) => command.arg("--").args(function),
            None => command.arg(self.sandbox.path("site")),
        };
        command
    }

    /// Starts the binary, and waits for nothing.
    pub fn spawn(self) -> Launched {
        static NEXT_LOG: AtomicUsize = AtomicUsize::new(0);
        let log = format!("log-{}", NEXT_LOG.fetch_add(1, Ordering::Relaxed));
        let mut command = match &self.bundle {
            Some(arguments) => self.bundle_command(arguments),
            None => self.fngate_command(),
        };
        command.envs(self.env).stdout(Stdio::null());
        command.stderr(File::create(self.sandbox.path(&log)).unwrap());
        let child = command.spawn().expect("start the gateway");
        Launched { process: Process(child.id()), child, log, sandbox: self.sandbox }
    }

    /// Starts the binary, and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Gateway {
        Gateway::once_ready(self.spawn())
    }
}

/// The gateway's process, whether or not it serves. It is killed when dropped, and its log is
/// printed if the test has failed.
pub struct Launched {
    child: Child,
    log: String,
    pub process: Process,
    pub sandbox: Sandbox,
}

impl Launched {
    pub fn log(&self) -> String {
        self.sandbox.read_lines(&self.log)
    }

    /// The first line of the log that has all of `words`.
    #[track_caller]
    pub fn wait_for_log(&self, words: &[&str]) -> String {
        eventually(&format!("{words:?} in the log"), || {
            let (was_running, log) = (self.process.is_running(), self.log());
            let line = log.lines().find(|line| words.iter().all(|word| line.contains(word)));
            assert!(line.is_some() || was_running, "the gateway ended without logging {words:?}");
            line.map(str::to_owned).ok_or("no such line")
        })
    }

    /// `None` if a signal ended it.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        eventually("the gateway exit", || self.child.try_wait().unwrap().ok_or("running")).code()
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(30)..];
            eprintln!("--- the end of the gateway's log\n{}", last.join("\n"));
        }
    }
}
