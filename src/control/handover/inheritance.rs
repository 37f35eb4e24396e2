//! The descriptors that pass from one gateway to the next.
//!
//! They belong to the process as a whole, so they are kept here and not passed from call to call:
//! whoever binds a listener gets the inherited one, and has it passed on in turn.

use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::channel::{Frame, Message, PROTOCOL};

/// Tells a gateway that its standard input leads to its predecessor.
pub const VARIABLE: &str = "FNGATE_HANDOVER";

#[derive(Default)]
pub struct Descriptors {
    pub predecessor: Option<UnixStream>,
    /// Inherited and not yet asked for, by name.
    pub unclaimed: Vec<(String, OwnedFd)>,
    /// Copies of those in use.
    pub listeners: Vec<(String, OwnedFd)>,
    state: Option<(PathBuf, File)>,
}

pub fn descriptors() -> MutexGuard<'static, Descriptors> {
    static DESCRIPTORS: LazyLock<Mutex<Descriptors>> = LazyLock::new(Mutex::default);
    DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Receives what a predecessor passes on, if one started this process. Call it first of all.
pub fn inherit() -> io::Result<()> {
    if std::env::var_os(VARIABLE).is_none() {
        return Ok(());
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let failure =
        |why: String| io::Error::other(format!("cannot take over from the running gateway: {why}"));
    let mut inherited = descriptors();
    loop {
        let Frame { message, descriptor, .. } =
            Frame::read(&socket).map_err(|why| failure(why.to_string()))?;
        match message {
            Message::Listener(name) => inherited.unclaimed.extend(descriptor.map(|it| (name, it))),
            Message::Begin { protocol: PROTOCOL, state, file_limit } => {
                if let Some(limit) = file_limit {
                    let current = Some(limit);
                    setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) })?;
                }
                inherited.state = state.zip(descriptor.map(File::from));
                inherited.predecessor = Some(socket);
                return Ok(());
            }
            _ => {
                return Err(failure("the two versions differ too much; restart it instead".into()));
            }
        }
    }
}

pub fn inherited_listener(name: &str) -> Option<TcpListener> {
    let unclaimed = &mut descriptors().unclaimed;
    let place = unclaimed.iter().position(|(known, _)| known == name)?;
    Some(unclaimed.swap_remove(place).1.into())
}

/// The predecessor's state folder, and its lock.
pub fn inherited_state() -> Option<(PathBuf, File)> {
    descriptors().state.take()
}

pub fn offer_listener(name: String, listener: &TcpListener) -> io::Result<()> {
    descriptors().listeners.push((name, listener.try_clone()?.into()));
    Ok(())
}

/// Lets each listener close when its user closes it.
pub fn forget_listeners() {
    descriptors().listeners.clear();
}
