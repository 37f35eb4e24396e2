//! `with-lease`: holds a lease for as long as a command runs.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use clap::Args;
use http::{Method, Request, StatusCode, header};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{sleep, timeout};

use super::Error;
use super::args::address;
use crate::control::Caller;
use crate::lease::api::TOKEN_FIELD;
use crate::model::Params;

const KEY_VARIABLE: &str = "FNGATE_LEASE_KEY";
/// The longest pause after a renewal that failed.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct WithLeaseArgs {
    /// The gateway's public listener [default: $FNGATE_URL, $FNGATE_LISTEN or 127.0.0.1:8888]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The gateway's URL, in place of --listen
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// How long the lease outlives this process if it is killed [default: the gateway's `ttl`]
    #[arg(long, value_name = "TIME")]
    ttl: Option<String>,
    /// A param for the lease's instances; may be repeated
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = param)]
    params: Vec<(String, String)>,
    /// One of the gateway's `leases.keys`
    #[arg(long, env = KEY_VARIABLE, value_name = "KEY", hide_env_values = true)]
    key: Option<String>,
    /// It gets $FNGATE_LEASE (the token), $FNGATE_LEASE_ID and $FNGATE_URL
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl WithLeaseArgs {
    /// Either flag beats either variable, which clap's `env` cannot express.
    fn gateway_url(&self) -> Result<String, String> {
        let variable = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
        let at = |listen: SocketAddr| format!("http://{listen}");
        let flag = self.url.clone().or(self.listen.map(at));
        if let Some(url) = flag.or_else(|| variable("FNGATE_URL")) {
            return Ok(url);
        }
        let listen = address(variable("FNGATE_LISTEN").as_deref().unwrap_or("127.0.0.1:8888"));
        listen.map(at).map_err(|why| format!("$FNGATE_LISTEN: {why}"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    id: String,
    token: String,
    ttl_ms: u64,
}

struct Holder {
    caller: Caller,
    url: String,
    grant: Grant,
}

/// Returns the command's own status, as a shell would.
pub fn run(args: &WithLeaseArgs) -> Result<ExitCode, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(async {
        let holder = Holder::take(args).await.map_err(Error::NoLease)?;
        let status = tokio::select! {
            status = supervise(&args.command, &holder) => status,
            never = holder.keep() => match never {},
        };
        holder.give_back().await;
        Ok::<_, Error>(status?)
    })?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

async fn supervise(command: &[OsString], holder: &Holder) -> io::Result<ExitStatus> {
    let mut terminate = unix::signal(SignalKind::terminate())?;
    let mut hangup = unix::signal(SignalKind::hangup())?;
    let mut interrupt = unix::signal(SignalKind::interrupt())?;
    let spawned = Command::new(&command[0])
        .args(&command[1..])
        .env("FNGATE_LEASE", &holder.grant.token)
        .env("FNGATE_LEASE_ID", &holder.grant.id)
        .env("FNGATE_URL", &holder.url)
        .env_remove(KEY_VARIABLE)
        .spawn();
    let mut child =
        spawned.map_err(|why| io::Error::other(format!("cannot run {:?}: {why}", command[0])))?;
    // A terminal sends Ctrl-C to the command itself.
    let has_terminal = io::stdin().is_terminal() || io::stderr().is_terminal();
    loop {
        tokio::select! {
            status = child.wait() => return status,
            _ = terminate.recv() => pass_on(Signal::TERM, &child),
            _ = hangup.recv() => pass_on(Signal::HUP, &child),
            _ = interrupt.recv(), if !has_terminal => pass_on(Signal::INT, &child),
        }
    }
}

fn pass_on(signal: Signal, child: &Child) {
    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
        // It may have exited just now.
        let _ = kill_process(pid, signal);
    }
}

impl Holder {
    async fn take(args: &WithLeaseArgs) -> Result<Self, String> {
        let url = args.gateway_url()?.trim_end_matches('/').to_owned();
        let caller = Caller::with_system_roots();
        let mut request = Request::post(format!("{url}/_fngate/leases"));
        if let Some(key) = &args.key {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", key.trim()));
        }
        let wish = json!({"ttl": args.ttl, "params": Params::from_iter(args.params.clone())});
        let reply = caller.call(request, Some(wish)).await;
        let (status, body) =
            reply.map_err(|why| format!("{url}: {why}; is a gateway running there?"))?;
        let advice = match (status, serde_json::from_slice(&body)) {
            (StatusCode::CREATED, Ok(grant)) => return Ok(Self { caller, url, grant }),
            (StatusCode::UNAUTHORIZED, _) => {
                format!("set {KEY_VARIABLE} to one of its `leases.keys`")
            }
            (StatusCode::NOT_FOUND, _) => {
                "its config needs a `scope: lease` function or a `leases` section".to_owned()
            }
            _ => {
                let error: Value = serde_json::from_slice(&body).unwrap_or_default();
                let cause = error["message"].as_str().or(error["reason"].as_str());
                cause.unwrap_or("that is no lease").replace(char::is_control, " ")
            }
        };
        Err(format!("{url} answered with {status}; {advice}"))
    }

    /// Renews three times per TTL, and keeps trying through a restart of the gateway.
    async fn keep(&self) -> Infallible {
        let period = Duration::from_millis(self.grant.ttl_ms) / 3;
        let mut pause = period;
        loop {
            sleep(pause).await;
            pause = match timeout(period.max(RETRY_PAUSE), self.call(Method::PUT)).await {
                Ok(Some(StatusCode::OK)) => period,
                Ok(Some(StatusCode::NOT_FOUND)) => {
                    self.warn("has ended, so the command's calls now get 410");
                    return std::future::pending().await;
                }
                _ => RETRY_PAUSE.min(period / 4),
            };
        }
    }

    async fn give_back(&self) {
        if self.call(Method::DELETE).await != Some(StatusCode::NO_CONTENT) {
            self.warn("could not be ended, and will expire");
        }
    }

    async fn call(&self, method: Method) -> Option<StatusCode> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/_fngate/leases/{}", self.url, self.grant.id))
            .header(TOKEN_FIELD, &self.grant.token);
        Some(self.caller.call(request, None).await.ok()?.0)
    }

    fn warn(&self, what: &str) {
        let _ = writeln!(io::stderr(), "fngate: lease {} {what}", self.grant.id.escape_debug());
    }
}

fn param(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
