"""Runs the driver against the broker in $GANTRY_PROGRAM, and checks what it reports."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

from driver import scale
from driver.chart import chart
from driver.host import StealMeter
from driver.report import tables
from driver.results import Result, save
from driver.runner import Runner
from driver.scenario import Plan, Sample, Workload
from driver.workloads import WORKLOADS
from processes.process import RunError
from processes.program import PROGRAM


def cells(text):
    return [[cell.strip() for cell in row[1:-1].split("|")] for row in text.splitlines()]


def rated(system, *rates, cpu=1, workload="stream"):
    runs = [{"messages_per_second": rate, "cpu_seconds_per_million": cpu} for rate in rates]
    return Result(workload, system, "1", runs)


class ReportTest(unittest.TestCase):
    def test_a_lead_above_one_means_better_whichever_way_the_figure_runs(self):
        rows = cells(tables([rated("gantry", 9000, 1, 3000, cpu=8), rated("nats", 1000, cpu=2)]))
        self.assertEqual(rows[2], ["`stream`", "messages/s", "3,000", "1,000", "3.00×"])
        self.assertEqual(rows[3], ["`stream`", "CPU s per million", "8", "2", "0.25×"])

    def test_a_peer_that_lacks_a_workload_leaves_its_cells_empty(self):
        results = [rated("kafka", 200), rated("rocketmq", 100, workload="drain-sql")]
        results += [rated("gantry", 400), rated("gantry", 300, workload="drain-sql")]
        rows = [row[2:] for row in cells(tables(results))]
        leads = ["Lead over RocketMQ", "Lead over Kafka"]
        self.assertEqual(rows[0], ["GantryMQ", "RocketMQ", "Kafka", *leads])
        self.assertEqual(rows[2], ["400", "", "200", "", "2.00×"])
        self.assertEqual(rows[4], ["300", "100", "", "3.00×", ""])

    def test_workloads_without_peers_have_a_table_of_their_own(self):
        figures = dict.fromkeys(WORKLOADS["recovery"].headline, 5)
        alone = Result("recovery", "gantry", "1", [figures])
        first, second = tables([alone, rated("gantry", 2), rated("nats", 1)]).split("\n\n")
        self.assertNotIn("recovery", first)
        self.assertEqual(cells(second)[0], ["Workload", "Figure", "GantryMQ"])
        self.assertEqual(cells(second)[2], ["`recovery`", "killed member, ms", "5"])

    def test_bars_are_in_proportion_within_each_workload(self):
        results = [rated("kafka", 4000), rated("gantry", 1000)]
        svg = ElementTree.fromstring(chart([*results, rated("gantry", 7, workload="durable")]))
        ours, kafka, durable = (float(bar.get("width")) for bar in svg.findall("{*}rect"))
        self.assertEqual((ours * 4, durable), (kafka, kafka))
        labels = [text.text for text in svg.findall("{*}text")]
        self.assertEqual(labels[1:6], ["stream", "GantryMQ", "1,000", "Kafka", "4,000"])

    def test_a_chart_of_nothing_is_refused(self):
        with self.assertRaisesRegex(RunError, "a chart needs"):
            chart([rated("gantry", 1, workload="drain-sql")])


class StealTest(unittest.TestCase):
    def test_it_is_a_share_of_all_ticks_since_the_last_lap_without_those_of_guests(self):
        file = Path(self.enterContext(tempfile.TemporaryDirectory())) / "stat"
        file.write_text("cpu  100 0 0 100 0 0 0 500 0 0\n")
        meter = StealMeter(file)
        file.write_text("cpu  200 0 30 150 0 0 0 520 70 0\n")
        self.assertEqual([meter.lap(), meter.lap()], [10, 10])


class RunnerTest(unittest.TestCase):
    def run_all(self, *, broken=None, steal=0):
        """Runs the workloads x and y on the systems a and b, and returns those with a result."""

        def workload(name):
            def scenario(system, plan):
                for number in plan.rounds():
                    if (name, system.title, number) == broken:
                        raise RunError("out of order")
                    yield Sample(name, number, {"steal_percent": steal})

            return Workload(scenario, ("a", "b"), ())

        self.systems = {name: mock.Mock(title=name) for name in "ab"}
        self.runner = Runner(self.systems, Plan(frozenset("xy"), 2, 1, 1, 1), own_warm_ups=False)
        with (
            mock.patch.dict(WORKLOADS, {name: workload(name) for name in "xy"}),
            contextlib.redirect_stderr(io.StringIO()) as said,
        ):
            measured = [f"{r.workload}{r.system}{len(r.runs)}" for r in self.runner.results()]
        self.said = said.getvalue()
        return measured

    def test_each_workload_runs_on_every_system_before_the_next_begins(self):
        self.assertEqual(self.run_all(), ["xa2", "xb2", "ya2", "yb2"])
        self.assertEqual(self.runner.failures, [])
        self.assertNotIn("warning", self.said)

    def test_a_failure_costs_only_its_own_result(self):
        self.assertEqual(self.run_all(broken=("x", "a", 1)), ["xb2", "ya2", "yb2"])
        self.assertEqual(self.runner.failures, ["x on a"])
        self.assertIn("x on a failed: out of order", self.said)

    def test_a_busy_host_is_warned_of(self):
        self.run_all(steal=6)
        self.assertIn("the host took 6%", self.said)


class DriverTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.results = self.folder / "results.json"

    def drive(self, *options):
        command = [sys.executable, "-m", "driver", "--systems=gantry", "--scale=0.0005"]
        command += ["--runs=1", "--warm-ups=0", f"--data={self.folder}", f"--output={self.results}"]
        return subprocess.run([*command, *options], capture_output=True, text=True, check=False)

    def test_every_workload_is_reported_and_its_data_deleted(self):
        # The official client needs Java, so the interop suite runs its workloads.
        tested_elsewhere = ("official", "durable-slow-sync", *scale.WORKLOADS)
        workloads = ",".join(name for name in WORKLOADS if not name.startswith(tested_elsewhere))
        done = self.drive(
            f"--workloads={workloads}", "--set=gantry.mappedFileSizeCommitLog=8388608"
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        results = {result["workload"]: result for result in json.loads(self.results.read_text())}
        self.assertEqual(",".join(results), workloads)
        self.assertEqual(results["drain"]["messages"], results["stream"]["messages"])
        self.assertEqual(results["stream-128"]["messages"], 2500)
        self.assertEqual(results["drain-sql"]["messages"], 500)
        self.assertEqual(results["latency"]["messages"], 10_000)
        self.assertEqual(results["timers"]["pending"], 5000)
        self.assertEqual(results["replicated"]["messages"], 1000)
        self.assertGreater(results["failover"]["freeze_gap_ms"], 0)
        for name in ("stream-acl", "drain-acl", "stream-tls", "drain-tls"):
            result = results[name]
            self.assertEqual(result["messages"], 375)
            share = result["messages_per_second"] / result["unprotected_messages_per_second"]
            self.assertAlmostEqual(result["rate_percent"], 100 * share)
        self.assertEqual(results["neighbour"]["messages"], 250)
        self.assertIsNone(results["footprint"]["messages_per_second"])
        for name, result in results.items():
            self.assertGreater(result["peak_resident_mib"], 0)
            self.assertTrue(0 <= result["steal_percent"] <= 100)
            self.assertIn(f"`{name}`", done.stdout)
        self.assertEqual(list(self.folder.iterdir()), [self.results])

    @unittest.skipIf(Path(PROGRAM).match("[at]san/bin/*"), "a sanitizer's library must load first")
    def test_a_slow_sync_delays_sends_and_the_run_fails_if_it_does_not(self):
        done = self.drive("--workloads=durable-slow-sync")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertGreaterEqual(json.loads(self.results.read_text())[0]["latency_p50_ms"], 2)

        system = mock.MagicMock()
        system.client().__enter__().run.return_value = {"latency_p50_ms": 1.9}
        plan = Plan(frozenset(), 1, 0, 0, 1)
        with (
            mock.patch("driver.workloads.measure", return_value={"latency_p50_ms": 7}),
            self.assertRaisesRegex(RunError, "less than a sync"),
        ):
            list(WORKLOADS["durable-slow-sync"].scenario(system, plan))

    def test_saved_results_are_merged_and_drawn_without_measuring(self):
        old, new, picture = (self.folder / name for name in ("old", "new", "chart.svg"))
        save([rated("gantry", 100), rated("kafka", 200)], old)
        save([rated("gantry", 600)], new)
        done = self.drive("--systems=gantry,kafka", f"--chart={picture}", "--from", old, new)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(cells(done.stdout)[2][2:], ["600", "200", "3.00×"])
        self.assertIn(">600<", picture.read_text())
        merged = json.loads(self.results.read_text())
        self.assertEqual([row["messages_per_second"] for row in merged], [600, 200])

    def test_a_file_that_holds_no_results_is_named(self):
        saved = self.folder / "saved"
        row = rated("gantry", 1).to_json()
        rows = (row | {"runs": []}, row | {"runs": [{}]}, row | {"system": "other"}, {}, 1)
        for text in ("", *(json.dumps([each]) for each in rows)):
            saved.write_text(text)
            done = self.drive("--from", saved)
            self.assertEqual(done.returncode, 1, text)
            self.assertTrue(done.stderr.startswith(f"bench: {saved}"), done.stderr)

    def test_a_broker_that_refuses_to_start_fails_the_run_with_its_reason(self):
        done = self.drive("--workloads=stream,durable", "--set=gantry.flushDiskType=SOMETIMES")
        self.assertEqual(done.returncode, 1)
        self.assertIn("SOMETIMES", done.stderr)
        self.assertIn("failed: stream on gantry; durable on gantry", done.stderr)
        self.assertEqual(json.loads(self.results.read_text()), [])
        self.assertEqual(list(self.folder.iterdir()), [self.results])
