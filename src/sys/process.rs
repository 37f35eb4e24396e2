//! Starts a child that shares nothing with the gateway.
//!
//! `std::process::Command` can do this only by way of `fork`, whose cost grows with the gateway's
//! memory and which makes every worker fault on its next writes. So this does what `posix_spawn`
//! does, with the steps that it lacks: the child borrows our memory until it calls `execve`.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

const CHILD_STACK_BYTES: usize = 64 * 1024;

/// The limit on open files that the gateway was started with, if it has raised its own.
static ORIGINAL_FILE_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Lifts the limit on open files as far as is allowed. Children get the original one, because
/// programs that use `select` break on high descriptors.
pub fn raise_file_limit() -> io::Result<()> {
    let original = ORIGINAL_FILE_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    let raised = Rlimit { current: original.maximum, maximum: original.maximum };
    Ok(setrlimit(Resource::Nofile, raised)?)
}

/// What [`raise_file_limit`] found. `None` also stands for no limit.
pub fn original_file_limit() -> Option<u64> {
    ORIGINAL_FILE_LIMIT.get()?.current
}

pub struct Program<'a> {
    pub path: &'a CStr,
    pub arguments: &'a [CString],
    /// Each as `NAME=value`.
    pub environment: &'a [CString],
    pub dir: &'a CStr,
    /// Becomes standard output and standard error. Standard input is empty.
    pub output: BorrowedFd<'a>,
    /// The child appends its own `/proc/self/stat` here before the program runs, so there is no
    /// moment at which a crash of the gateway would leave it unrecorded.
    pub record: Option<BorrowedFd<'a>>,
}

/// Runs the program in a session of its own, and returns its pid and a pidfd.
///
/// Blocks the calling thread until the program is loaded. The child takes that thread's CPU
/// affinity. It must be reaped even if this fails.
pub fn spawn(program: &Program) -> io::Result<(Pid, OwnedFd)> {
    super::huge_pages::allowed_during(|| clone_and_execute(program))
}

fn clone_and_execute(program: &Program) -> io::Result<(Pid, OwnedFd)> {
    let mut handoff = Handoff {
        program,
        arguments: pointers(program.arguments),
        environment: pointers(program.environment),
        file_limit: ORIGINAL_FILE_LIMIT.get().copied(),
        failure: None,
    };
    let mut stack = Vec::<u128>::with_capacity(CHILD_STACK_BYTES / size_of::<u128>());
    let stack_top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut pidfd: c_int = -1;

    // No handler of ours may run in the child, where it would act on our memory.
    let mask = set_signal_mask(&signal_set(libc::sigfillset));
    // SAFETY: CLONE_VFORK suspends this thread until the child has called execve or exited, so
    // the child alone uses `handoff` and `stack`, and both outlive that use.
    let pid = unsafe {
        let argument = (&raw mut handoff).cast();
        libc::clone(child_main, stack_top.cast(), flags, argument, &raw mut pidfd)
    };
    let clone_error = io::Error::last_os_error();
    set_signal_mask(&mask);

    let pid = Pid::from_raw(pid.max(0)).ok_or(clone_error)?;
    // SAFETY: clone succeeded, so the kernel has stored a new descriptor that nobody else owns.
    let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
    handoff.failure.map_or(Ok((pid, pidfd)), Err)
}

struct Handoff<'a> {
    program: &'a Program<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    file_limit: Option<Rlimit>,
    failure: Option<io::Error>,
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr());
    pointers.chain([ptr::null()]).collect()
}

/// Runs in the child, on the gateway's memory: nothing below may allocate, lock or panic.
extern "C" fn child_main(handoff: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Handoff`, and is suspended.
    let handoff = unsafe { &mut *handoff.cast::<Handoff>() };
    let Err(failure) = become_program(handoff);
    handoff.failure = Some(failure);
    127
}

fn become_program(handoff: &Handoff) -> io::Result<Infallible> {
    let program = handoff.program;
    rustix::process::setsid()?;
    rustix::stdio::dup2_stdout(program.output)?;
    rustix::stdio::dup2_stderr(program.output)?;
    rustix::stdio::dup2_stdin(open(c"/dev/null")?)?;
    if let Some(record) = program.record {
        let mut stat = [0; 2048];
        let length = rustix::io::read(open(c"/proc/self/stat")?, &mut stat)?;
        if rustix::io::write(record, &stat[..length])? < length {
            return Err(io::ErrorKind::StorageFull.into());
        }
    }
    close_other_descriptors()?;
    rustix::process::chdir(program.dir)?;
    if let Some(limit) = handoff.file_limit {
        setrlimit(Resource::Nofile, limit)?;
    }
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the child has its own table of handlers. Signals that cannot be reset fail.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    set_signal_mask(&signal_set(libc::sigemptyset));
    let (arguments, environment) = (handoff.arguments.as_ptr(), handoff.environment.as_ptr());
    // SAFETY: both arrays end in a null pointer, and point to strings that `Program` borrows.
    unsafe { libc::execve(program.path.as_ptr(), arguments, environment) };
    Err(io::Error::last_os_error())
}

fn open(path: &CStr) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::RDONLY, Mode::empty())
}

/// Close-on-exec is not enough: the gateway may have inherited descriptors without it, and
/// sockets accepted through io_uring can lack it.
fn close_other_descriptors() -> io::Result<()> {
    // SAFETY: the child has its own table of descriptors, and uses none above 2 from here on.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return Ok(());
    }
    // Before Linux 5.9, or under a seccomp filter of that age.
    let folder = open(c"/proc/self/fd")?;
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(entry) = entries.next() {
        let number = entry?.file_name().to_str().ok().and_then(|it| it.parse().ok());
        if let Some(fd) = number.filter(|&fd: &c_int| fd > 2 && fd != folder.as_raw_fd()) {
            // SAFETY: as above.
            unsafe { libc::close(fd) };
        }
    }
    Ok(())
}

fn signal_set(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: all zeroes is a valid set, and `fill` only writes to it.
    unsafe {
        fill(set.as_mut_ptr());
        set.assume_init()
    }
}

/// Returns the calling thread's former mask.
fn set_signal_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut former = *mask;
    // SAFETY: both pointers come from references to valid sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &mut former) };
    former
}
