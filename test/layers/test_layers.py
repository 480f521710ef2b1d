"""Dependencies point one way, as docs/architecture.md says."""

import graphlib
import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# What each part may include besides itself. "api" is the SDK's public headers, of which "values"
# are those that need no library. "proto" is generated messages, and "grpc" is gRPC and its stubs.
ALLOWED = {
    "sdk/include": "api values",
    "testing/include": "api values",
    "samples": "api values testing/include",
    "wire": "values proto",
    "sdk/src": "api values wire proto grpc",
    "server/base": "values wire",
    "server/text": "api values wire",
    "server/model": "values wire proto server/base",
    "server/store": "values server/base",
    "server/filter": "values wire proto",
    "server/broker": "values wire proto server/base server/model server/store server/filter",
    "server/repair": "values wire proto server/base server/model server/broker server/store",
    "server/metrics": "values proto server/base server/broker",
    "server/namesrv": "values wire proto server/base server/model server/broker",
    "server/ha": "values wire proto server/base server/broker server/store",
    "server/etcd": "values wire proto grpc server/ha",
    "server/net": "values wire server/base server/text",
    "server/access": "values wire server/base server/model server/net server/text",
    "server/config": "values wire server/access server/base server/broker server/etcd server/ha "
    "server/model server/net server/text",
    "server/grpc": "values wire proto grpc server/access server/base server/net",
    "server/peers": "values wire proto grpc server/base server/config server/etcd server/grpc "
    "server/ha server/namesrv",
    "server/protocol": "values wire proto grpc server/access server/base server/broker "
    "server/filter server/grpc server/model server/namesrv server/peers",
    "server/app": "values wire server/access server/base server/broker server/config server/grpc "
    "server/metrics server/namesrv server/peers server/protocol server/store",
    "server/reports": "api values wire server/text",
    "server/console": "api values wire server/reports server/text",
    "server/cli": "api values wire server/reports server/text",
    "server/cli/server_commands": "api values wire server/access server/app server/base server/cli "
    "server/config server/console server/grpc server/repair server/store server/text",
    "testing/src": "wire testing/include sdk/src server/app server/broker server/config",
}
ALLOWED = {part: set(others.split()) for part, others in ALLOWED.items()}


def part_of(path):
    return max((part for part in ALLOWED if path.startswith(f"{part}/")), key=len, default=None)


def kind_of(header):
    if header.endswith(".grpc.pb.h") or re.match(r"grpc(pp)?/(?!.*\.pb\.h)", header):
        return "grpc"
    if header.endswith(".pb.h") and not header.startswith("google/"):
        return "proto"
    if header in ("gantry/result.h", "gantry/client_options.h", "gantry/version.h"):
        return "values"
    if header.startswith("gantry/"):
        return "testing/include" if header.startswith("gantry/testing/") else "api"
    if header.startswith(("test/", "../")):
        return header
    return part_of(header)


def includes_in(part):
    sources = [file for file in (ROOT / part).rglob("*") if file.suffix in (".h", ".cc")]
    files = [file for file in sources if part_of(str(file.relative_to(ROOT))) == part]
    assert files, part
    for file in sorted(files):
        for header in re.findall(r'^#include ["<](.+?)[">]', file.read_text(), re.MULTILINE):
            yield file.relative_to(ROOT), header


class LayersTest(unittest.TestCase):
    def test_the_rules_have_no_cycle_and_cover_the_server(self):
        graphlib.TopologicalSorter(ALLOWED).prepare()
        folders = {f"server/{path.name}" for path in (ROOT / "server").iterdir() if path.is_dir()}
        self.assertEqual(folders - set(ALLOWED), set())

    def test_each_part_includes_only_what_it_may(self):
        breaches = [
            f"{file} includes {header}"
            for part, allowed in ALLOWED.items()
            for file, header in includes_in(part)
            if kind_of(header) not in {None, part, *allowed}
        ]
        self.assertEqual(breaches, [])

    def test_the_sdk_takes_time_and_threads_from_its_runtime(self):
        # Hooks report how long calls really took.
        exempt = ("runtime/", "trace/hook_chain.h")
        direct = re.compile(r"[cC]lock::now|std::j?thread\b|sleep_(for|until)|\.wait_(for|until)")
        source = ROOT / "sdk/src"
        breaches = [
            file.name
            for file in sorted(source.rglob("*.*"))
            if not str(file.relative_to(source)).startswith(exempt)
            and direct.search(file.read_text())
        ]
        self.assertEqual(breaches, [])

    def test_public_headers_need_only_the_standard_library(self):
        foreign = [
            (file.name, header)
            for part in ("sdk/include", "testing/include")
            for file, header in includes_in(part)
            if "." in header and not header.startswith("gantry/")
        ]
        self.assertEqual(foreign, [("mock_producer.h", "gmock/gmock.h")])
