//! Pinning processes and reading their CPU clocks.

use std::{io, os::unix::process::CommandExt, process::Command, time::Duration};

use rustix::{
    process::{Signal, set_parent_process_death_signal},
    thread::{CpuSet, sched_setaffinity},
};

/// Pins the calling thread.
pub fn pin(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}

/// Makes the command run on `cpu` alone, and end when the harness does.
pub fn confine(command: &mut Command, cpu: usize) {
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::TERM))?;
        pin(cpu)
    };
    // SAFETY: `prepare` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Lets the calling thread, and all that it starts, run only when its CPU is otherwise idle.
pub fn give_way() -> io::Result<()> {
    // SAFETY: all zeros is a valid `sched_param`, and the pointer is to a live local.
    match unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// User and kernel time of all the process's threads. Exact only while they sleep: the kernel
/// brings a running thread's total up to date once a tick.
pub fn cpu_time(pid: u32) -> io::Result<Duration> {
    let mut clock = 0;
    // SAFETY: the pointer is to a live local.
    let failure = unsafe { libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) };
    if failure != 0 {
        return Err(io::Error::from_raw_os_error(failure));
    }
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local.
    if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
