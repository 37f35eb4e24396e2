//! The flags of `fission-bundle`, in Go's style: one dash or two, `--flag value` or `--flag=value`.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flags {
    pub public_port: u16,
    pub internal_port: u16,
    pub executor_url: Option<String>,
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    #[error("help was asked for")]
    Help,
    #[error("the version was asked for")]
    Version,
    #[error(
        "unknown argument {0:?}: this image holds only the router, so give it to the Deployment \
         `router` alone"
    )]
    Unknown(String),
    #[error("--{0} needs a value")]
    NoValue(String),
    #[error("--{0} is {1:?}, but must be a port from 1 to 65535")]
    BadPort(String, String),
    #[error("--routerPort is required: this image holds only the router")]
    NoRole,
    #[error("--routerPort and --routerInternalPort must differ, but both are {0}")]
    SamePorts(u16),
}

impl Flags {
    pub const USAGE: &str = "\
The Fission router, by fngate.

Usage: fission-bundle --routerPort PORT [OPTIONS]

      --routerPort PORT          The public listener
      --routerInternalPort PORT  The listener for signed calls [default: 8889]
      --executorUrl URL          [default: http://executor.$POD_NAMESPACE]
      --kubeconfig FILE          [default: $KUBECONFIG, else the pod's service account]
      --version, --help

Everything else is set by Fission's variables and by FNGATE_... variables.";

    /// `arguments` come without the program's name.
    pub fn parse(arguments: impl IntoIterator<Item = String>) -> Result<Self, FlagError> {
        let (mut public_port, mut internal_port) = (None, 8889);
        let (mut executor_url, mut kubeconfig) = (None, None);
        let mut arguments = arguments.into_iter();
        while let Some(argument) = arguments.next() {
            let flag = argument.strip_prefix("--").or(argument.strip_prefix('-'));
            let flag = flag.unwrap_or_default();
            let (name, attached) = match flag.split_once('=') {
                Some((name, value)) => (name, Some(value.to_owned())),
                None => (flag, None),
            };
            let value = || {
                let value = attached.or_else(|| arguments.next());
                value.ok_or_else(|| FlagError::NoValue(name.to_owned()))
            };
            let port = |text: String| {
                let port = text.parse().ok().filter(|&port: &u16| port > 0);
                port.ok_or_else(|| FlagError::BadPort(name.to_owned(), text))
            };
            match name {
                "routerPort" => public_port = Some(port(value()?)?),
                "routerInternalPort" => internal_port = port(value()?)?,
                "executorUrl" => executor_url = Some(value()?).filter(|url| !url.is_empty()),
                "kubeconfig" => kubeconfig = Some(value()?).filter(|path| !path.is_empty()),
                "h" | "help" => return Err(FlagError::Help),
                "version" => return Err(FlagError::Version),
                _ => return Err(FlagError::Unknown(argument)),
            }
        }
        match public_port.ok_or(FlagError::NoRole)? {
            port if port == internal_port => Err(FlagError::SamePorts(port)),
            public_port => Ok(Self {
                public_port,
                internal_port,
                executor_url,
                kubeconfig: kubeconfig.map(PathBuf::from),
            }),
        }
    }
}
