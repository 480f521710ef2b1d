"""`./dev cluster`: etcd, a name server and three elected replicas, until it is interrupted."""

import os
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path
from queue import SimpleQueue

from processes.cluster import Cluster, Member
from processes.process import RunError
from processes.program import PROGRAM

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The default of 1 GiB would be reserved twice over by each replica.
_SETTINGS = {"mappedFileSizeCommitLog": str(32 << 20)}


def _say(text: str) -> None:
    print(text, flush=True)


def _line(member: Member) -> str:
    return f"  {member.name:<10} {member.address:<16} pid {member.process.pid}"


def _introduce(cluster: Cluster, directory: str) -> None:
    master = cluster.await_in_sync()
    for member in [*cluster.services, *cluster.replicas]:
        _say(_line(member) + (" (master)" if member is master else ""))
    _say(f"""
Data and logs are in {directory}. In another terminal, try:

  export NAMESRV_ADDR={cluster.endpoint} PATH={shlex.quote(str(Path(PROGRAM).parent))}:$PATH
  gantry cluster show
  gantry send -t orders before
  {f"kill -KILL {master.process.pid}":<36}# Kills the master.
  gantry send -t orders after         # Waits for the next one.
  gantry cluster show
  {f"kill -USR1 {os.getpid()}":<36}# Starts the replicas that have ended.
  gantry consume -t orders -g billing --from first --idle 1s
  gantry cluster transfer

ready on {cluster.endpoint}. Ctrl-C stops it and deletes its data.""")


def _supervise(cluster: Cluster, restarts: SimpleQueue[int]) -> None:
    reported: set[int] = set()
    while True:
        restarting = not restarts.empty() and restarts.get()
        for member in [*cluster.services, *cluster.replicas]:
            if member.process.exit_code() is None:
                continue
            if member.process.pid not in reported:
                reported.add(member.process.pid)
                _say(f"{_line(member)} has ended")
            if restarting and member in cluster.replicas:
                cluster.restart(member)
                _say(f"{_line(member)} is back")
        time.sleep(0.1)


def _stop(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # A second one would cut the cleaning short.
    raise KeyboardInterrupt


def main() -> int:
    restarts: SimpleQueue[int] = SimpleQueue()
    signal.signal(signal.SIGUSR1, lambda number, _: restarts.put(number))
    for number in _STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="gantry-cluster-") as directory,
            Cluster(Path(directory), _SETTINGS) as cluster,
        ):
            cluster.add_elected_replicas(3)
            _introduce(cluster, directory)
            _supervise(cluster, restarts)
    except (RunError, OSError) as error:
        print(f"cluster: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        pass
    return 0


if __name__ == "__main__":
    sys.exit(main())
