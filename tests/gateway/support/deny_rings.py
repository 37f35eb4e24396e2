"""Runs a command under a seccomp filter: `deny_rings.py ERRNO ALLOWED COMMAND...`.

`io_uring_setup` fails with ERRNO (a name, such as EPERM) after ALLOWED calls. A filter cannot
count, so with ALLOWED above 0 it hands each call to a supervisor process that does.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
import sys

SYS_IO_URING_SETUP = 425
SYS_SECCOMP = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
PR_SET_NO_NEW_PRIVS = 38
SET_MODE_FILTER, FLAG_NEW_LISTENER, FLAG_CONTINUE = 1, 8, 1
RET_ERRNO, RET_USER_NOTIF, RET_ALLOW = 0x00050000, 0x7FC00000, 0x7FFF0000
IOCTL_NOTIF_RECV, IOCTL_NOTIF_SEND, NOTIF_BYTES = 0xC0502100, 0xC0182101, 80
BPF_LOAD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06


def install_filter(action: int, flags: int) -> int:
    program = [
        (BPF_LOAD, 0, 0, 0),
        (BPF_JUMP_IF_EQUAL, 0, 1, SYS_IO_URING_SETUP),
        (BPF_RETURN, 0, 0, action),
        (BPF_RETURN, 0, 0, RET_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    result: int = libc.syscall(SYS_SECCOMP, SET_MODE_FILTER, flags, header)
    if result < 0:
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")
    return result


def supervise(listener: int, command: int, allowed: int, error: int) -> None:
    while command not in select.select([listener, command], [], [])[0]:
        call = bytearray(NOTIF_BYTES)
        fcntl.ioctl(listener, IOCTL_NOTIF_RECV, call)
        verdict = (0, FLAG_CONTINUE) if allowed > 0 else (-error, 0)
        allowed -= 1
        fcntl.ioctl(listener, IOCTL_NOTIF_SEND, bytes(call[:8]) + struct.pack("qiI", 0, *verdict))


def main() -> None:
    error, allowed = getattr(errno, sys.argv[1]), int(sys.argv[2])
    if allowed == 0:
        install_filter(RET_ERRNO | error, 0)
    else:
        listener = install_filter(RET_USER_NOTIF, FLAG_NEW_LISTENER)
        command = os.pidfd_open(os.getpid())
        if os.fork() == 0:
            os.chdir("/")  # Outside the sandbox, so that it is not taken for a function.
            supervise(listener, command, allowed, error)
            return
    os.execv(sys.argv[3], sys.argv[3:])


if __name__ == "__main__":
    main()
