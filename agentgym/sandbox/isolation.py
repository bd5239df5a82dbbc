"""What a sandboxed process may do: Landlock lists its files, and seccomp its system calls."""

import ctypes
import errno
import importlib.util
import os
import signal
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PACKAGES = ("numpy", "scipy", "sympy", "mpmath", "sortedcontainers")  # importable, where they are installed

_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/dev/urandom")
_CALLS = """
    read write readv writev pread64 pwrite64 lseek close dup dup2 dup3 pipe pipe2 ftruncate fsync fdatasync
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64
    getcwd chdir umask unlink unlinkat rename renameat renameat2
    mmap munmap mremap mprotect brk futex set_robust_list set_tid_address rseq sched_yield sched_getaffinity
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer getitimer pause restart_syscall
    poll ppoll select pselect6 nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    getpid gettid getuid geteuid getgid getegid getrusage getrlimit getrandom uname sysinfo exit exit_group
"""
_CLONE_THREAD = 0x10000
_ADVICE_FOR_ROOT = 100  # madvise's values from here up take memory away from the machine
_PR_SET_PDEATHSIG = 1


class Isolation:
    """The rules, made once. With `all_packages`, every installed package can be imported."""

    def __init__(self, all_packages: bool) -> None:
        if sys.platform != "linux":
            raise OSError("the sandbox needs Linux")
        import landlock

        landlock.landlock_abi_version()  # raises if the kernel has none
        self._filter = _system_calls()
        self._sites = [Path(path) for path in (*site.getsitepackages(), site.getusersitepackages())]
        roots = (*_SYSTEM, sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", f"{sys.prefix}/lib")
        self._roots = {Path(root).resolve() for root in roots if os.path.isdir(root)}
        # An installed package may hold a benchmark's tests, as agentgym holds its generated tasks.
        hidden = {path for root in self._roots for path in root.glob("python*/*-packages")}
        hidden |= {path.resolve() for path in self._sites}
        readable = {path for root in self._roots for path in _without(root, hidden)}
        readable |= {*map(Path, _SYSTEM_FILES), *(self._sites if all_packages else _packages())}
        self._folders = [str(path) for path in readable if path.is_dir()]
        self._files = [str(path) for path in readable if path.exists() and not path.is_dir()]

    def apply(self, home: str, streams: list[str]) -> None:
        """Confine this process for good. It may write the files in `home`, and `streams`."""
        from landlock import FSAccess, Ruleset

        ctypes.set_errno(0)  # the library takes any earlier error for its own
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        write = FSAccess.all_file() & ~FSAccess.EXECUTE
        rules = Ruleset()
        rules.allow(*self._files, rules=FSAccess.READ_FILE)
        rules.allow(*self._folders, rules=FSAccess.READ_FILE | FSAccess.READ_DIR)
        rules.allow(*self._roots, *filter(Path.is_dir, self._sites), rules=FSAccess.READ_DIR)
        rules.allow(os.devnull, *streams, rules=write)
        rules.allow(home, rules=write | FSAccess.READ_DIR | FSAccess.MAKE_REG | FSAccess.REMOVE_FILE)
        rules.apply()
        self._filter.load()


def _without(path: Path, hidden: set[Path]) -> Iterator[Path]:
    """Paths that cover `path` but for `hidden`. Landlock can only allow a whole tree."""
    if any(path in other.parents for other in hidden):
        for child in path.iterdir():
            if not child.is_symlink():  # a rule on a link would open its target
                yield from _without(child, hidden)
    elif path not in hidden:
        yield path


def _packages() -> Iterator[Path]:
    for spec in filter(None, map(importlib.util.find_spec, PACKAGES)):
        for folder in spec.submodule_search_locations or ():
            yield from (Path(folder), Path(f"{folder}.libs"))


def _system_calls() -> Any:
    """A filter under which every call that is not listed fails, as with a `PermissionError`."""
    import fcntl
    import termios

    import pyseccomp as seccomp
    from pyseccomp import ALLOW, EQ, ERRNO, LT, MASKED_EQ, NE, Arg

    calls = seccomp.SyscallFilter(ERRNO(errno.EPERM))
    for name in _CALLS.split():
        calls.add_rule(ALLOW, name)
    for name, flags in (("open", 1), ("openat", 2)):  # before Linux 6.2, Landlock lets a reader truncate
        calls.add_rule(ALLOW, name, Arg(flags, MASKED_EQ, os.O_TRUNC, 0))
        for mode in (os.O_WRONLY, os.O_RDWR):
            calls.add_rule(ALLOW, name, Arg(flags, MASKED_EQ, os.O_ACCMODE, mode))
    # Not F_SETOWN, which has signals sent to another process.
    for name in ("F_DUPFD", "F_DUPFD_CLOEXEC", "F_GETFD", "F_SETFD", "F_GETFL", "F_SETFL"):
        calls.add_rule(ALLOW, "fcntl", Arg(1, EQ, getattr(fcntl, name)))
    for request in (termios.TCGETS, termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO):
        calls.add_rule(ALLOW, "ioctl", Arg(1, EQ, request))
    calls.add_rule(ALLOW, "madvise", Arg(2, LT, _ADVICE_FOR_ROOT))
    calls.add_rule(ALLOW, "clone", Arg(0, MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))
    calls.add_rule(ERRNO(errno.ENOSYS), "clone3")  # its flags cannot be read, and libc then uses clone
    # Contest solutions raise their stack limit. That seems to succeed, and changes nothing.
    calls.add_rule(ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0))
    calls.add_rule(ERRNO(0), "prlimit64", Arg(0, EQ, 0), Arg(2, NE, 0))
    calls.add_rule(ERRNO(0), "setrlimit")
    return calls
