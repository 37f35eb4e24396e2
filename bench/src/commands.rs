//! Rows for the commands that talk to a running gateway, when it holds many of everything.

use anyhow::{Context, Result};

use crate::{
    configs::Configs,
    contender::{Contender, Kind::Fngate},
    goal::Goal::AtMost,
    leases::gateway::{Client, create_request},
    load::traffic::request,
    operations::time_command,
    rows::Row,
    series::{Series, median},
    workload::{Plan, Workload, cold_start::config_of},
};

const REPEATS: usize = 3;
/// `ID` stands for the newest record's.
const COMMANDS: [&str; 8] = [
    "status",
    "logs",
    "restart f0",
    "leases",
    "with-lease true",
    "records",
    "records --har",
    "replay ID",
];

pub fn rows() -> Vec<Row> {
    let row = |name, title, workload| Row {
        name,
        title,
        contenders: &[Fngate],
        workload,
        goals: vec![(Fngate, AtMost(1000.0))],
    };
    vec![
        row(
            "commands-1k",
            "Commands with 1,000 functions, leases and records",
            Box::new(Commands::<1_000>),
        ),
        row("commands-10k", "The same with 10,000 of each", Box::new(Commands::<10_000>)),
    ]
}

struct Commands<const COUNT: usize>;

impl<const COUNT: usize> Workload for Commands<COUNT> {
    fn unit(&self) -> &'static str {
        "slowest ms"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        contenders.iter().map(|contender| Self::run_all(contender, plan)).collect()
    }
}

impl<const COUNT: usize> Commands<COUNT> {
    fn run_all(contender: &Contender, plan: &Plan) -> Result<Series> {
        let configs = Configs {
            fngate: |_| config_of(COUNT, |_| 0, "record: true") + "leases: {}\n",
            ..Configs::default()
        };
        let (gateway, _) = contender.start(configs, false, plan.cpu)?;
        let mut client = Client::connect(gateway.listen)?;
        for _ in 0..COUNT {
            for (call, status) in
                [(create_request(600), 201), (request("GET", "/f0", &[], &[]), 200)]
            {
                client.send(&call)?;
                gateway.blame(client.reply(status))?;
            }
        }
        let mut list = gateway.client(contender);
        let newest = list.args(["records", "-n1"]).output()?.stdout;
        let newest = String::from_utf8(newest)?;
        let id =
            newest.lines().nth(1).and_then(|row| row.split(' ').next()).context("no record")?;

        let mut details = Vec::new();
        for line in COMMANDS {
            let time = |_| time_command(&gateway, contender, &line.replace("ID", id));
            details.push((line, median((0..REPEATS).map(time).collect::<Result<Vec<_>>>()?)));
        }
        let slowest = details.iter().map(|it| it.1).fold(0.0, f64::max);
        Ok(Series { contender: contender.clone(), costs: vec![slowest], details })
    }
}
