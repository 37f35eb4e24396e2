//! What fngate adds to a cold start: the time to a first reply through it, less the time that the
//! same program takes to listen when started directly. For a swap, less its time to stop as well.
//!
//! The program takes a different time in each round, so that no polling interval can be lucky.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{Plan, Workload};
use crate::{
    configs::{Configs, numbered},
    contender::Contender,
    load::traffic::{Reply, Traffic},
    net::{self, Address},
    series::{Series, median, quantile},
    sys::process::confine,
};

/// Each is called once.
const FUNCTIONS: usize = 30;
const REPLY_BYTES: usize = 128;
/// Lets the gateway finish what follows a start before the next measurement.
const SETTLE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColdStart {
    Alone,
    /// The functions are one group, so each start follows the stop of the last.
    Swap,
}

impl Workload for ColdStart {
    fn unit(&self) -> &'static str {
        "added ms"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        contenders.iter().map(|contender| measure(*self, contender, plan)).collect()
    }
}

fn measure(kind: ColdStart, contender: &Contender, plan: &Plan) -> Result<Series> {
    let (gateway, _) = contender.start(
        Configs {
            fngate: match kind {
                ColdStart::Alone => |_| config(""),
                ColdStart::Swap => |_| config("group: gpu"),
            },
            ..Configs::default()
        },
        false,
        plan.cpu,
    )?;
    let traffic = Traffic::get(Reply::sized(REPLY_BYTES));
    if kind == ColdStart::Swap {
        gateway.blame(net::get(gateway.listen, &format!("/f{}", FUNCTIONS - 1)))?;
    }
    let (mut own, mut added) = (Vec::new(), Vec::new());
    for function in 0..plan.rounds.min(FUNCTIONS) {
        sleep(SETTLE);
        let direct = match (own_times(function, plan.cpu)?, kind) {
            ((start, _), ColdStart::Alone) => start,
            ((start, stop), ColdStart::Swap) => stop + start,
        };
        let start = Instant::now();
        let reply = net::get(gateway.listen, &format!("/f{function}"));
        let through_gateway = start.elapsed();
        gateway.blame(reply.and_then(|reply| traffic.check(reply)))?;
        own.push(direct.as_secs_f64() * 1e3);
        added.push((through_gateway.as_secs_f64() - direct.as_secs_f64()) * 1e3);
    }
    let details =
        vec![("p90 added ms", quantile(&mut added.clone(), 0.9)), ("own ms", median(own))];
    Ok(Series { contender: contender.clone(), costs: added, details })
}

/// Spread over 0 to 100 ms, in any number of rounds.
fn delay_millis(function: usize) -> usize {
    function * 37 % 101
}

fn config(keys: &str) -> String {
    config_of(FUNCTIONS, delay_millis, keys)
}

/// [`numbered`] functions, which wait `delay_millis(N)` before they listen.
pub fn config_of(count: usize, delay_millis: fn(usize) -> usize, keys: &str) -> String {
    let program = env::current_exe().expect("the harness has a path");
    numbered(count, |n| format!("run: [{program:?}, function, \"{}\"], {keys}", delay_millis(n)))
}

/// How long the program takes to listen, and then to exit on SIGTERM.
fn own_times(function: usize, cpu: usize) -> Result<(Duration, Duration)> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["function", &delay_millis(function).to_string()]);
    command.env("PORT", "0").stdout(Stdio::piped());
    confine(&mut command, cpu);
    let mut child = command.spawn()?;
    // `spawn` returns at the exec, so forking counts as the gateway's time, not the program's.
    let start = Instant::now();
    let output = child.stdout.take().context("the function has no output")?;
    let announced = BufReader::new(output).read_line(&mut String::new());
    let listening = start.elapsed();
    kill_process(Pid::from_child(&child), Signal::TERM)?;
    child.wait()?;
    let stopping = start.elapsed() - listening;
    ensure!(announced? > 0, "the function ended without listening");
    Ok((listening, stopping))
}

/// The program that is started: waits, listens on `$PORT`, says so, and answers every request.
pub fn serve_function(delay: Duration) -> Result<()> {
    let port = env::var("PORT").context("PORT is not set")?.parse()?;
    sleep(delay);
    let listener = TcpListener::from(Address::loopback(port).listen()?);
    println!("listening");
    let reply = Reply::sized(REPLY_BYTES).pieces.concat();
    for stream in listener.incoming() {
        let mut stream = stream?;
        while net::read_message(&mut stream).is_ok() {
            stream.write_all(&reply)?;
        }
    }
    Ok(())
}
