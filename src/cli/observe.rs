//! The flags and variables that say who watches the requests.

use std::path::PathBuf;

use clap::Args;

use super::Error;
use super::args::LogFormat;
use crate::control::{AccessFormat, AccessLog, Observation, otlp};
use crate::link::ServerTiming;

#[derive(Args)]
pub struct ObserveFlags {
    /// Append a line for each request to this file, or with `-` to standard output
    #[arg(long, env = "FNGATE_ACCESS_LOG", value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// How those lines are written [default: as --log-format]
    #[arg(long, env = "FNGATE_ACCESS_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    access_log_format: Option<AccessFormat>,
    /// Which replies tell their queue, cold start and function time in Server-Timing
    #[arg(
        long,
        env = "FNGATE_SERVER_TIMING",
        value_name = "WHEN",
        default_value = "local",
        ignore_case = true
    )]
    server_timing: ServerTiming,
}

impl ObserveFlags {
    /// Logs what is wrong with the `OTEL_*` variables.
    pub fn open(&self, log_format: LogFormat) -> Result<Observation, Error> {
        let format = self.access_log_format.unwrap_or(match log_format {
            LogFormat::Text => AccessFormat::Text,
            LogFormat::Json => AccessFormat::Json,
        });
        let access_log = self.access_log.as_ref().map(|path| {
            AccessLog::open(path, format).map_err(|error| Error::AccessLog(path.clone(), error))
        });
        let defaults = match super::fission::is_bundle() {
            true => otlp::Defaults::FISSION,
            false => otlp::Defaults::STANDARD,
        };
        let (traces, warnings) = otlp::Settings::read(&|name| std::env::var(name).ok(), defaults);
        warnings.iter().for_each(|it| tracing::warn!("{it}"));
        Ok(Observation {
            access_log: access_log.transpose()?,
            traces,
            server_timing: self.server_timing,
        })
    }
}
