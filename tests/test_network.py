"""A local run listens on loopback only and calls nothing outside, with nothing set up by the user."""

import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')
LISTENER = re.compile(r"listen\(\d+<TCP(?:v6)?:\[\[?(.+?)\]?:\d+\]>")


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def offences(trace):
    """The lines of an strace log that reach beyond loopback, or ask a name server, which would pass it on."""
    return [
        line
        for line in trace.splitlines()
        if any(port == "53" or not is_loopback(address) for port, address in ADDRESS.findall(line))
        or any(not is_loopback(address) for address in LISTENER.findall(line))
    ]


@pytest.mark.parametrize(
    ("line", "offends"),
    [
        ('connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("192.0.2.1")}, 16)', True),
        ('connect(3, {sa_family=AF_INET, sin_port=htons(53), sin_addr=inet_addr("127.0.0.53")}, 16)', True),
        ('bind(3, {sin6_port=htons(0), sin6_flowinfo=htonl(0), inet_pton(AF_INET6, "::", &sin6_addr)}, 28)', True),
        ("listen(3<TCP:[0.0.0.0:8265]>, 5)", True),
        ("listen(3<TCPv6:[[::]:8265]>, 5)", True),
        ("listen(3<TCPv6:[[::ffff:127.0.0.1]:8265]>, 5)", False),
        ('connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("127.0.0.1")}, 16)', False),
    ],
)
def test_the_watcher_tells_loopback_from_the_rest(line, offends):
    assert bool(offences(line)) == offends


def test_a_whole_local_run_stays_on_loopback(namespace, small_study, tmp_path):
    # The namespace has no other interface, so a failure of this test sends nothing anywhere.
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    (tmp_path / "study.yaml").write_text(json.dumps({**small_study, "resources": {"workers": {"gru": 2}}}))
    (tmp_path / "home").mkdir()
    calls = "trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
    watch = ["strace", "-f", "--seccomp-bpf", "-qq", "-yy", "-s", "0", "-e", "signal=none", "-e", calls, "-o", "trace"]
    # Ray is imported first, as a notebook may have done: it reads its network settings on import.
    program = "import ray; from ehrshift import api; api.run('study.yaml', 'out', quiet=True)"

    done = subprocess.run(  # strace waits for every process, so one that outlived the run would show as a time-out
        [*namespace, *watch, sys.executable, "-c", program],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
        timeout=900,
    )

    assert done.returncode == 0, done.stderr
    trace = (tmp_path / "trace").read_text()
    assert offences(trace) == []
    assert len(LISTENER.findall(trace)) > 10
    assert len(ADDRESS.findall(trace)) > 50
    assert "training worker group of size 2" in (tmp_path / "out/ray.log").read_text()
    assert pd.read_csv(tmp_path / "out/metrics.csv").model.nunique() == 5
    assert not list((tmp_path / "home").glob("*ray*")) + list((tmp_path / "home").glob(".ray"))
    assert (done.stdout, done.stderr) == ("", ""), "the libraries' chatter belongs in the log"
