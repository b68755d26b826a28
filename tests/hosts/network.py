"""Hosts in Linux namespaces, joined by a bridge that has no route to any other network.

Each host has its own network, process, mount, IPC and UTS namespaces, and sees only its own data directory. Its init
process reads a pipe from the test process, so the kernel ends all of its processes when the test process exits.
"""

import contextlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.helpers import REPOSITORY

SUBNET = "192.0.2"
"""Reserved for documentation by RFC 5737."""
HOST_NAMES = ("storage", "client", "first", "second")
_NAMESPACE_FLAGS = ("--net", "--pid", "--mount", "--ipc", "--uts")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class NamespaceError(RuntimeError):
    """This machine cannot create the namespaces or the links."""


def get_address(host_name):
    return f"{SUBNET}.{HOST_NAMES.index(host_name) + 1}"


def _run_setup(command):
    result = subprocess.run(command, capture_output=True, text=True, env={"PATH": _SYSTEM_PATH})
    if result.returncode:
        raise NamespaceError(result.stderr.strip())


@contextlib.contextmanager
def _hold_namespaces(command, setup_script):
    """Run `setup_script` under the `unshare` call `command`, and yield the process that keeps the namespaces alive."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    script = f"{setup_script}; echo ready; cat; exit"  # While it waits for `cat`, the shell reaps orphans.
    with psutil.Popen([*command, "sh", "-ec", script], env={"PATH": _SYSTEM_PATH}, text=True, **pipes) as process:
        if not process.stdout.readline():
            raise NamespaceError(process.stderr.read().strip())
        yield process


class Host:
    def __init__(self, name, init_pid, switch_command, directory):
        self.name, self.address, self._switch_command = name, get_address(name), switch_command
        self.directory = directory / name
        """The host's data directory as the test sees it. The host sees it at the parent path."""
        self._command = ["nsenter", f"--target={init_pid}", "--user", "--preserve-credentials", *_NAMESPACE_FLAGS]
        self._command += [f"--wdns={directory}"]
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{_SYSTEM_PATH}",
            "PYTHONPATH": str(REPOSITORY),
            "HOME": str(directory),
            "TMPDIR": str(directory),
            "HOPGRAPH_CACHE": str(directory / "cache"),
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }

    def start(self, *command, log_name=None, **variables):
        """Start `command` with the extra environment `variables`. Its output goes to pipes, or to `log_name`."""
        with (self.directory / log_name).open("a") if log_name else contextlib.nullcontext(subprocess.PIPE) as output:
            return psutil.Popen(
                [*self._command, *map(str, command)],
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                text=True,
            )

    def run(self, *command, timeout_seconds=600, **variables):
        """Run `command`, require exit status 0, and return its standard output."""
        process = self.start(*command, **variables)
        output, errors = process.communicate(timeout=timeout_seconds)
        assert process.returncode == 0, errors
        return output

    def wait_for_port(self, address, port):
        loop = f"until (: > /dev/tcp/{address}/{port}); do sleep 0.2; done 2> /dev/null"
        self.run("bash", "-c", loop, timeout_seconds=180)

    @contextlib.contextmanager
    def cut_link(self):
        """Drop all packets to and from this host. Its interface stays up, so no socket gets an immediate error."""
        _run_setup([*self._switch_command, "ip", "link", "set", "dev", self.name, "nomaster"])
        try:
            yield
        finally:
            _run_setup([*self._switch_command, "ip", "link", "set", "dev", self.name, "master", "switch"])


@contextlib.contextmanager
def _create_host(name, switch_command, directory):
    (directory / name).mkdir()
    hosts_lines = ["127.0.0.1 localhost", *(f"{get_address(host_name)} {host_name}" for host_name in HOST_NAMES)]
    (directory / name / "hosts").write_text("\n".join(hosts_lines) + "\n")
    (directory / name / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    path = shlex.quote(str(directory))
    script = (
        f"mount --bind {path}/{name} {path}; mount --bind {path}/hosts /etc/hosts; "
        f"mount --bind {path}/resolv.conf /etc/resolv.conf; mount -t tmpfs tmpfs /dev/shm; "
        f"echo {name} > /proc/sys/kernel/hostname || hostname {name}; ip link set dev lo up"
    )
    with _hold_namespaces([*switch_command, "unshare", *_NAMESPACE_FLAGS, "--fork", "--mount-proc"], script) as holder:
        [init] = holder.children()
        link = f"ip link add name {name} type veth peer name eth0 netns {init.pid}"
        _run_setup([*switch_command, "sh", "-ec", f"{link}; ip link set dev {name} master switch up"])
        host = Host(name, init.pid, switch_command, directory)
        host.run("sh", "-ec", f"ip address add {host.address}/24 dev eth0; ip link set dev eth0 up")
        yield host


@contextlib.contextmanager
def create_hosts():
    """Yield a `Host` for each of `HOST_NAMES`, by name. Raise `NamespaceError` if this machine cannot create them."""
    if missing := [name for name in ("unshare", "nsenter", "ip") if not shutil.which(name, path=_SYSTEM_PATH)]:
        raise NamespaceError(f"{', '.join(missing)} not found")
    with contextlib.ExitStack() as stack:
        # The paths of Ray's sockets must be short.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        bridge = "ip link add name switch type bridge; ip link set dev switch up"
        switch = stack.enter_context(_hold_namespaces(["unshare", "--user", "--map-root-user", "--net"], bridge))
        switch_command = ["nsenter", f"--target={switch.pid}", "--user", "--preserve-credentials", "--net"]
        yield {name: stack.enter_context(_create_host(name, switch_command, directory)) for name in HOST_NAMES}
