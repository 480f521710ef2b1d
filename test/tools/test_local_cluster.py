"""Runs `./dev cluster` with the program in $GANTRY_PROGRAM, and follows what it suggests."""

import os
import re
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from processes.cluster import PATIENCE_SECONDS, await_replicas
from processes.program import ROOT, gantry


class LocalClusterTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.printed = ""
        self.script = self.enterContext(
            subprocess.Popen(
                [ROOT / "dev", "cluster"],
                env=os.environ | {"TMPDIR": str(self.folder)},
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        self.addCleanup(self.script.terminate)
        self.endpoint = self.await_line(r"ready on (\S+)\. ")

    def await_line(self, pattern):
        for line in self.script.stdout:
            self.printed += line
            if found := re.search(pattern, line):
                return found[1]
        raise AssertionError(f"it ended without printing {pattern}:\n{self.printed}")

    def suggested_pid(self, signal_name):
        return int(re.search(rf"kill -{signal_name} (\d+)", self.printed)[1])

    def assert_cleans_up_on(self, number, processes):
        self.script.send_signal(number)
        self.assertEqual(self.script.wait(PATIENCE_SECONDS), 0)
        pids = set(re.findall(r"pid (\d+)", self.printed))
        self.assertEqual(len(pids), processes)
        self.assertEqual([pid for pid in pids if Path("/proc", pid).exists()], [])
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_its_master_is_killed_and_comes_back_as_a_slave(self):
        client = ("-n", self.endpoint, "-t", "orders", f"--timeout={PATIENCE_SECONDS}s")
        gantry("send", *client, "before")
        os.kill(self.suggested_pid("KILL"), signal.SIGKILL)
        killed = self.await_line(r"(\S+) +pid \d+ has ended")
        gantry("send", *client, "after")

        self.assertEqual(self.suggested_pid("USR1"), self.script.pid)
        self.script.send_signal(signal.SIGUSR1)
        self.assertEqual(self.await_line(r"(\S+) +pid \d+ is back"), killed)
        replicas = await_replicas(
            self.endpoint,
            "three replicas in sync",
            lambda replicas: sum(r["in_sync"] and r["reachable"] for r in replicas) == 3,
        )
        self.assertEqual([r["role"] for r in replicas if r["address"] == killed], ["slave"])
        bodies = gantry("consume", *client, "-g", "billing", "--from=first", "--max=2")
        self.assertEqual(sorted(bodies.split()), ["after", "before"])
        self.assert_cleans_up_on(signal.SIGTERM, processes=6)

    def test_an_interrupt_leaves_nothing_behind(self):
        self.assert_cleans_up_on(signal.SIGINT, processes=5)
