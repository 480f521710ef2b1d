"""Runs the workloads of scale and the native tools, small, beside $GANTRY_PROGRAM."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from driver.scale import WORKLOADS
from driver.scale_broker import empty_broker, run_tool
from driver.scenario import Plan
from driver.systems.gantry import Gantry
from processes.process import RunError
from processes.program import PROGRAM

SLOW_SYNC = Path(PROGRAM).parents[1] / "lib/libslow_sync.so"


class ScaleTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.system = Gantry(self.folder, {"mappedFileSizeCommitLog": "8388608"})

    def measure(self, name, scale=0.0005, runs=1):
        workload = WORKLOADS[name]
        plan = Plan(frozenset([name]), runs, warm_ups=0, jvm_warm_ups=0, scale=scale)
        measured = [s.figures for s in workload.scenario(self.system, plan) if s.round >= 0]
        self.assertEqual(len(measured), runs)
        for figures in measured:
            self.assertLessEqual(set(workload.headline), set(figures))
        self.assertEqual(list(self.folder.iterdir()), [])
        return measured[-1]

    def assert_percent(self, figures, percent, baseline):
        share = figures["messages_per_second"] / figures[baseline]
        self.assertAlmostEqual(figures[percent], 100 * share)

    def test_transport_compares_the_same_count(self):
        figures = self.measure("transport")
        self.assertEqual(figures["messages"], 1000)
        self.assert_percent(figures, "percent_of_bare", "bare_messages_per_second")

    def test_embedded_times_each_step(self):
        self.assertGreater(min(self.measure("embedded").values()), 0)

    def test_queues_keep_their_number_at_any_scale(self):
        figures = self.measure("queues", runs=2)
        self.assertEqual(figures["queues"], 50_000)
        self.assert_percent(figures, "percent_of_8_queues", "over_8_queues_per_second")

    def test_a_broker_cannot_raise_its_limit_of_open_files(self):
        with empty_broker(self.system, open_files=1024) as broker:
            limits = Path(f"/proc/{broker.process.pid}/limits").read_text()
        self.assertRegex(limits, r"Max open files +1024 +1024 ")

    def test_a_backlog_outlasts_a_kill_in_each_run(self):
        figures = self.measure("backlog", runs=2)
        self.assertEqual(figures["backlog_messages"], 50_000)
        self.assert_percent(figures, "percent_of_empty", "empty_messages_per_second")

    def test_a_backlog_that_no_disk_holds_is_refused_at_once(self):
        with self.assertRaisesRegex(RunError, "backlog needs .* GB of disk"):
            self.measure("backlog", scale=1e9)

    def test_growth_compares_the_cost_of_one_at_both_sizes(self):
        sizes = {"messages": 10_000, "queues": 100, "groups": 20, "clients": 20}
        for name, size in (sizes | {"timers": 400, "transactions": 400}).items():
            with self.subTest(name):
                figures = self.measure(f"growth-{name}", scale=0.002)
                self.assertEqual(figures["size"], size)
                ratio = figures["cpu_us_each"] / figures["cpu_us_each_at_a_tenth"]
                self.assertAlmostEqual(figures["growth_ratio"], ratio)

    def test_stalls_time_a_send_beside_each_shape(self):
        self.assertGreater(min(self.measure("stalls").values()), 0)

    def test_a_crowd_fails_on_a_count_that_differs(self):
        with empty_broker(self.system) as broker:
            broker.command("send", "-t", "used", "stray")
            with self.assertRaisesRegex(RunError, "expected 5 messages committed, and found 6"):
                run_tool("crowd", "transactions", broker.endpoint, "used", "5")


class SlowSyncTest(unittest.TestCase):
    SCRIPT = """
import mmap, os, tempfile, time
with tempfile.TemporaryFile(buffering=0) as file:
    file.write(b"x")
    for sync in (os.fsync, os.fdatasync, lambda number: mmap.mmap(number, 1).flush()):
        start = time.monotonic()
        sync(file.fileno())
        print(time.monotonic() - start)
"""

    def run_with(self, delay):
        environment = os.environ | {"LD_PRELOAD": str(SLOW_SYNC), "SLOW_SYNC_MICROSECONDS": delay}
        command = [sys.executable, "-c", self.SCRIPT]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def test_each_kind_of_sync_waits(self):
        done = self.run_with("100000")
        waited = [float(seconds) >= 0.1 for seconds in done.stdout.split()]
        self.assertEqual(waited, [True] * 3, done.stderr)

    def test_a_delay_that_is_no_number_stops_the_program(self):
        done = self.run_with("2ms")
        self.assertEqual((done.returncode, done.stdout), (2, ""))
        self.assertIn("SLOW_SYNC_MICROSECONDS", done.stderr)
