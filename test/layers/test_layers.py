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
    "server/store": "values",
    "server/filter": "values wire proto",
    "server/broker": "values wire proto server/store server/filter",
    "server/acl": "values wire server/broker",
    "server/repair": "values wire proto server/broker server/store",
    "server/metrics": "values proto server/broker",
    "server/namesrv": "values wire proto server/broker",
    "server/ha": "values wire proto server/broker server/store",
    "server/etcd": "values wire proto grpc server/ha",
    "server/console": "values wire",
    "server/rpc": "values wire proto grpc server/acl server/broker server/etcd server/filter "
    "server/ha server/metrics server/namesrv server/store",
    "server/cli": "api values wire server/acl server/broker server/console server/namesrv "
    "server/repair server/rpc server/store",
    "testing/src": "wire testing/include sdk/src server/broker server/cli",
}
ALLOWED = {part: set(others.split()) for part, others in ALLOWED.items()}

# The files of server/cli that run or configure a server. The rest are clients.
SERVER_SIDE = {
    "config_command",
    "configuration",
    "http_port",
    "logging",
    "serve",
    "settings",
    "store_command",
}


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
    return next((part for part in ALLOWED if header.startswith(f"{part}/")), None)


def includes_in(part):
    files = [file for file in (ROOT / part).rglob("*") if file.suffix in (".h", ".cc")]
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

    def test_public_headers_need_only_the_standard_library(self):
        foreign = [
            (file.name, header)
            for part in ("sdk/include", "testing/include")
            for file, header in includes_in(part)
            if "." in header and not header.startswith("gantry/")
        ]
        self.assertEqual(foreign, [("mock_producer.h", "gmock/gmock.h")])

    def test_client_commands_use_no_server_code(self):
        breaches = [
            f"{file} includes {header}"
            for file, header in includes_in("server/cli")
            if file.stem not in SERVER_SIDE
            and header.startswith("server/")
            and not header.startswith(("server/cli/", "server/console/"))
        ]
        self.assertEqual(breaches, [])
