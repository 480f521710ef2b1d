"""GantryMQ brokers that differ only in how they protect their port."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from driver.system import Access, Account, Server, System
from driver.systems.gantry import serve_command
from processes.process import spawn

Protection = Literal["none", "acl", "tls"]

_ADMIN = Account("bench-admin", "admin-secret")
_CLIENT = Account("bench-client", "client-secret")
_ACL = f"""\
accounts:
  - accessKey: {_ADMIN.access_key}
    secretKey: {_ADMIN.secret_key}
    admin: true
  - accessKey: {_CLIENT.access_key}
    secretKey: {_CLIENT.secret_key}
    defaultTopicPerm: PUB|SUB
    defaultGroupPerm: SUB
"""


@contextlib.contextmanager
def protected_server(system: System, protection: Protection) -> Iterator[Server]:
    """It takes one transport only, so a client that chose the other fails."""
    with system.directory() as directory:
        settings = {"tlsMode": "required" if protection == "tls" else "off"}
        access = Access()
        if protection == "acl":
            file = directory / "plain_acl.yml"
            file.write_text(_ACL)
            settings |= {"aclEnable": "true", "aclFile": str(file)}
            access = Access(client=_CLIENT, admin=_ADMIN)
        elif protection == "tls":
            access = Access(certificate=directory / "data/tls/certificate.pem")
        command = serve_command(directory / "data", {**system.settings, **settings})
        with spawn(command, directory / "server.log") as process:
            yield Server(process.await_ready(), process, access=access)
