//! Which CPUs this process may use, and pinning a thread to one.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The allowed CPUs, starting from the one that runs the caller. Gateways that share a large host
/// under small quotas then do not all crowd onto its first CPU.
pub fn allowed() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    let mut cpus: Vec<usize> = (0..CpuSet::MAX_CPU)
        .filter(|&cpu| set.is_set(cpu))
        .collect();
    let current = sched_getcpu();
    let earlier = cpus.partition_point(|&cpu| cpu < current);
    cpus.rotate_left(earlier);
    Ok(cpus)
}

pub fn pin_this_thread(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}
