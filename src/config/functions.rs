//! The `functions` section.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::HashMap;

use super::launch::{Command, Environment};
use super::problem::{Problem, Problems, Span, quoted};
use super::record::RecordValue;
use super::scalars::{Count, FilePath, Name, Scalar, Time, UrlPath};
use super::section::{Field, Named, section};
use super::upstream;
use crate::model::{Function, FunctionName, Launch, Process, Provider, Scope, Transport, Upstream};

const MAX_INSTANCES: u32 = 10_000;
const DEFAULT_SEATS: u32 = 100;
const MAX_REQUESTS: u32 = 1_000_000;

section! {
    pub(super) struct FunctionKeys {
        /// The command that starts an instance: a line for `sh -c`, or a program and its arguments.
        "run" => run: Command,
        /// In place of `run`, servers that are already running: `host:port` or `unix:/path`.
        "upstream" => upstream: Vec<Upstream>,
        /// `shared` (the default), or `lease` for one private instance per lease.
        "scope" => scope: Scope,
        /// `tcp` (the default): listen on `127.0.0.1:$PORT`. `unix`: listen on `$FNGATE_SOCKET`.
        "socket" => socket: Transport,
        /// A fixed port, in place of a free one. There is then one instance at most.
        "port" => port: Count<1, { u16::MAX as u32 }>,
        /// Variables to add. Values are passed as written.
        "env" => env: Environment,
        /// A file of `NAME=value` lines, read at each start. `env` wins over it.
        "envFile" => env_file: FilePath,
        /// The working folder. Default: the config's.
        "dir" => dir: FilePath,
        /// If false, only PATH, HOME and LANG of the gateway's variables pass. Default: true, or
        /// false with `scope: lease`.
        "inheritEnv" => inherit_env: bool,
        /// A path that must answer with a status below 500 before the instance gets requests.
        "ready" => ready: UrlPath,
        /// A command that stops an instance, in place of SIGTERM.
        "stop" => stop: Command,
        /// Functions of one group run one at a time.
        "group" => group: Name,
        /// Requests that one instance takes at once. Default: no limit.
        "concurrency" => concurrency: Count<1, MAX_REQUESTS>,
        /// Instances that always run. Default: 0.
        "min" => min: Count<0, MAX_INSTANCES>,
        /// The most instances. More than one shared instance needs `concurrency`. Default: 1, or
        /// 100 with `scope: lease`.
        "max" => max: Count<1, MAX_INSTANCES>,
        /// Requests that may wait; more get 429. Default: 1000.
        "queue" => queue: Count<0, MAX_REQUESTS>,
        /// An instance is stopped this long after its last exchange. Default: 5m.
        "idle" => idle: Time,
        /// The longest wait for a slot, for the reply's head, and between pieces of a body.
        /// Default: 60s.
        "timeout" => timeout: Time,
        /// How long an instance may take to become ready. Default: 60s.
        "startTimeout" => start_timeout: Time,
        /// The time from SIGTERM to SIGKILL. Default: 5s.
        "stopGrace" => stop_grace: Time<0>,
        /// How long an unused connection to an instance is kept. Default: 4s.
        "upstreamIdle" => upstream_idle: Time<0>,
        /// Keeps each request and reply, for `fngate records` and `replay`. Default: false.
        "record" => record: RecordValue,
    }
}

pub(super) fn lower(
    named: Named<FunctionKeys>,
    dir: &Path,
    problems: &mut Problems,
) -> Vec<Function> {
    check_ports(&named, problems);
    let functions = named.0.into_iter().filter_map(|(name, span, keys)| {
        if let Err(fix) = Name::parse(&name) {
            let message = format!("{} cannot be a function's name", quoted(&name));
            problems.add(Problem::new(span, message, fix));
        }
        let mut keys = keys?;
        let provider = keys.provider(&name, span, dir, problems)?;
        Some(keys.function(name, provider))
    });
    functions.collect()
}

pub(super) fn with_defaults(name: FunctionName, command: Vec<String>, dir: &Path) -> Function {
    let mut keys = FunctionKeys::default();
    let provider = keys.process(Command(command), dir);
    keys.function(name, provider)
}

/// Two functions can share a port only by taking turns.
fn check_ports(named: &Named<FunctionKeys>, problems: &mut Problems) {
    let mut users = HashMap::default();
    for (name, name_span, keys) in &named.0 {
        let Some(FunctionKeys { port, group, .. }) = keys else {
            continue;
        };
        let Some(Count(number)) = port.value else {
            continue;
        };
        let span = port.span.unwrap_or(*name_span);
        let group = group.value.as_ref().map(|group| &group.0);
        let (first, first_span, first_group) = *users.entry(number).or_insert((name, span, group));
        if first != name && (group.is_none() || group != first_group) {
            let message = format!("{} and {} both use port {number}", quoted(first), quoted(name));
            let fix = "give each its own port, or put both in one `group` so that they take turns";
            problems.add(Problem::new(span, message, fix).against(first_span));
        }
    }
}

impl FunctionKeys {
    fn function(self, name: FunctionName, provider: Provider) -> Function {
        Function {
            name,
            provider,
            concurrency: self.concurrency.value.and_then(|n| NonZeroU32::new(n.0)),
            queue: self.queue.or(1000),
            timeout: self.timeout.or_secs(60),
            upstream_idle: self.upstream_idle.or_secs(4),
            record: self.record.value.and_then(|it| it.0),
        }
    }

    fn provider(
        &mut self,
        name: &str,
        span: Span,
        dir: &Path,
        problems: &mut Problems,
    ) -> Option<Provider> {
        let (span, fault) = match (self.run.span, self.upstream.span) {
            (Some(_), None) => {
                self.check_scaling(problems);
                self.check_listening(problems);
                check_path(&self.dir, dir, "folder", Path::is_dir, problems);
                let is_file = |path: &Path| path.exists() && !path.is_dir();
                check_path(&self.env_file, dir, "file", is_file, problems);
                let command = self.run.value.take()?;
                return Some(self.process(command, dir));
            }
            (None, Some(span)) => {
                self.refuse_process_keys(problems);
                let upstreams = upstream::resolve(self.upstream.value.take()?, span, dir);
                return problems.check(upstreams).map(Provider::Fixed);
            }
            (Some(run), Some(upstream)) => (run.max(upstream), "both `run` and `upstream`"),
            (None, None) => (span, "neither `run` nor `upstream`"),
        };
        problems.add(Problem::new(
            span,
            format!("function {} has {fault}", quoted(name)),
            "give it one: `run: COMMAND` starts a server, `upstream: HOST:PORT` uses a running one",
        ));
        None
    }

    fn process(&mut self, Command(command): Command, dir: &Path) -> Provider {
        let fixed_port = self.port.value.map(|n| Transport::FixedPort(n.0 as u16));
        let is_shared = self.is_shared();
        let default_max = if is_shared || fixed_port.is_some() { 1 } else { DEFAULT_SEATS };
        let launch = Launch {
            withheld: Default::default(),
            command,
            dir: self.dir.under(dir).unwrap_or_else(|| dir.to_owned()),
            env: self.env.value.take().unwrap_or_default().0,
            env_file: self.env_file.under(dir),
            inherit_env: self.inherit_env.value.unwrap_or(is_shared),
            socket: fixed_port.or(self.socket.value).unwrap_or(Transport::FreePort),
            ready: self.ready.value.take().map(|path| path.0.to_string()),
            stop: self.stop.value.take().map(|command| command.0),
        };
        Provider::Process(Box::new(Process {
            launch,
            scope: self.scope.value.unwrap_or_default(),
            min: self.min.or(0),
            max: self.max.or(default_max),
            idle: self.idle.or_secs(5 * 60),
            start_timeout: self.start_timeout.or_secs(60),
            stop_grace: self.stop_grace.or_secs(5),
            group: self.group.value.take().map(|name| name.0),
        }))
    }

    fn is_shared(&self) -> bool {
        self.scope.value != Some(Scope::Lease)
    }

    fn check_scaling(&self, problems: &mut Problems) {
        let (min, max) = (self.min.or(0), self.max.or(1));
        let max_is_bad = self.max.span.is_some() && self.max.value.is_none();
        if max > 1 && self.port.span.is_some() {
            problems.add(self.max.problem(
                format!("{max} instances cannot share one `port`"),
                "remove `max`, or remove `port` and listen on `$PORT`",
            ));
        } else if max > 1 && self.is_shared() && self.concurrency.span.is_none() {
            problems.add(self.max.problem(
                "`max` above 1 needs `concurrency`",
                "add `concurrency: N`; another instance starts when each has N requests",
            ));
        }
        if !self.is_shared() {
            for span in [self.min.span.filter(|_| min > 0), self.group.span].into_iter().flatten() {
                let message =
                    "with `scope: lease`, an instance runs from its lease's first call to its end";
                problems.add(Problem::new(span, message, "remove this key"));
            }
        } else if min > 0 && self.group.span.is_some() {
            problems.add(self.min.problem(
                "`min` would keep the others of its `group` from ever running",
                "remove `min`; a long `idle` keeps it running until another member is called",
            ));
        } else if min > max && !max_is_bad {
            problems.add(self.min.problem(
                format!("`min` is {min}, above the `max` of {max}"),
                format!("set `max: {min}` or more"),
            ));
        }
    }

    fn check_listening(&self, problems: &mut Problems) {
        let variable = |name| self.env.value.as_ref().and_then(|env| env.0.get(name));
        let port = self.port.value.map(|port| port.0.to_string());
        if self.socket.value != Some(Transport::Unix) {
            if variable("PORT").is_some_and(|set| Some(set) != port.as_ref()) {
                problems.add(self.env.problem(
                    "`env` sets PORT, which the gateway chooses",
                    "remove it; to fix the port, give the function `port: N`",
                ));
            }
            return;
        }
        if self.port.span.is_some() {
            let fix = "remove one of the two";
            problems.add(self.port.problem("`port` has no effect with `socket: unix`", fix));
        }
        if variable("FNGATE_SOCKET").is_some() {
            problems.add(self.env.problem(
                "`env` sets FNGATE_SOCKET, which the gateway chooses",
                "remove it, and listen on the path that the process is given",
            ));
        }
    }

    fn refuse_process_keys(&self, problems: &mut Problems) {
        let keys = [
            self.scope.span.filter(|_| !self.is_shared()),
            self.socket.span,
            self.port.span,
            self.env.span,
            self.env_file.span,
            self.dir.span,
            self.inherit_env.span,
            self.ready.span,
            self.stop.span,
            self.group.span,
            self.min.span,
            self.max.span,
            self.idle.span,
            self.start_timeout.span,
            self.stop_grace.span,
        ];
        for span in keys.into_iter().flatten() {
            let message = "this key has no effect on a function with `upstream`";
            problems.add(Problem::new(span, message, "remove it, or start the server with `run`"));
        }
    }
}

fn check_path(
    field: &Field<FilePath>,
    dir: &Path,
    kind: &str,
    is_right: impl Fn(&Path) -> bool,
    problems: &mut Problems,
) {
    if let Some(path) = field.under(dir).filter(|path| !is_right(path)) {
        problems.add(field.problem(
            format!("there is no {kind} `{}`", path.display()),
            "create it, or correct the path; a relative one starts from the config's folder",
        ));
    }
}

impl Field<FilePath> {
    fn under(&self, dir: &Path) -> Option<PathBuf> {
        let FilePath(path) = self.value.as_ref()?;
        Some(dir.join(&**path).components().collect())
    }
}

impl<const MIN: u32, const MAX: u32> Field<Count<MIN, MAX>> {
    fn or(&self, default: u32) -> u32 {
        self.value.map_or(default, |count| count.0)
    }
}

impl<const MIN_MILLIS: u64> Field<Time<MIN_MILLIS>> {
    fn or_secs(&self, default: u64) -> Duration {
        self.value.map_or(Duration::from_secs(default), |time| time.0)
    }
}
