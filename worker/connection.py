"""Reaching Temporal: the server that the environment names, or else the embedded one."""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from math import inf
from pathlib import Path
from time import monotonic, time
from typing import Any
from urllib.parse import quote, urlsplit

import psutil
from google.protobuf.duration_pb2 import Duration
from temporalio import runtime
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest, UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import GrpcCompression, RPCError

from ..config.home import home as default_home
from ..core.errors import TimewardError
from ..workflows.display import ATTRIBUTES
from .codec import KEY_VARIABLE, data_converter
from .server import Server, running_server, start_server

_CONNECT_S = 4
_RETENTION = Duration(seconds=30 * 86_400)
STAND_IN = " (stand-in)"
"""Ends the identity of a worker that serves only some of its queue's runs."""
_LONG_POLL_S = 70
_LEAST_RETENTION_MS = 86_400_000
_ASK_AGAIN_S = 10
_USUAL_PORT = 7233
_USUAL_HTTP_PORT = 7243


@dataclass
class Connection:
    """A Temporal client, and what is known of its server."""

    client: Client
    home: Path
    server: Server | None = None
    """The embedded server, if that is the one."""
    _indexed: bool = False
    _asked_at: float = -inf
    _retention_ms: int | None = None

    def link(self, run: str) -> str | None:
        """The address of a run's page in the Temporal UI, if that is known."""
        ui = os.environ.get("TIMEWARD_UI_URL", "").rstrip("/") or (self.server and self.server.ui)
        return ui and f"{ui}/namespaces/{quote(self.client.namespace, safe='')}/workflows/{quote(run, safe='')}"

    def ports(self) -> set[int]:
        """The known ports of the server and its UI, which a sandbox closes. The web's own are never among them."""
        address = self.client.service_client.config.target_host
        ports = {_port_of(address), _port_of(os.environ.get("TIMEWARD_UI_URL", ""))}
        if process := self.server and self.server.process:
            # Its inner services listen too.
            with suppress(psutil.Error):
                ports |= {one.laddr.port for one in process.net_connections("tcp") if one.status == psutil.CONN_LISTEN}
        if self.server:
            ports.add(self.server.ui_port)
        elif address.startswith(("localhost:", "127.", "[::1]")) or _port_of(address) == _USUAL_PORT:
            # Where a dev server has its UI, and its HTTP API.
            ports |= {_port_of(address) + 1000, _USUAL_HTTP_PORT}
        return ports - {0, 80, 443}

    async def indexed(self, *, register: bool = True) -> bool:
        """Whether the server has our search attributes. They are added where it allows that.

        A cluster takes a while to show them, or an operator adds them later, so a "no" is not final.
        """
        if self._indexed or monotonic() - self._asked_at < _ASK_AGAIN_S:
            return self._indexed
        self._indexed = await self._has_attributes()
        if register and not self._indexed:
            kinds: Any = {key.name: int(key.indexed_value_type) for key in ATTRIBUTES.values()}
            with suppress(RPCError):
                request = AddSearchAttributesRequest(search_attributes=kinds, namespace=self.client.namespace)
                await self.client.operator_service.add_search_attributes(request, timeout=timedelta(seconds=_CONNECT_S))
                self._indexed = await self._has_attributes()
            self._asked_at = monotonic()
        return self._indexed

    async def retention_ms(self) -> int:
        """How long the server keeps a closed execution. If it does not say, the least that is usual."""
        if self._retention_ms is None:
            self._retention_ms = _LEAST_RETENTION_MS
            with suppress(RPCError):
                request = DescribeNamespaceRequest(namespace=self.client.namespace)
                namespace = await self.client.workflow_service.describe_namespace(request)
                self._retention_ms = namespace.config.workflow_execution_retention_ttl.ToMilliseconds()
        return self._retention_ms

    async def has_worker(self, queue: str, *, activities: bool = False, stand_ins: bool = True) -> bool:
        """Whether a worker polls a queue. One on another host is still listed for a minute after it has left."""
        kind = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY if activities else TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace, task_queue=TaskQueue(name=queue), task_queue_type=kind
        )
        pollers = (await self.client.workflow_service.describe_task_queue(request, retry=True)).pollers
        recent = [poller.identity for poller in pollers if poller.last_access_time.ToSeconds() > time() - _LONG_POLL_S]
        return any(_may_live(identity) for identity in recent if stand_ins or not identity.endswith(STAND_IN))

    async def revive(self) -> None:
        """Start the embedded server again if it has died."""
        if self.server and not self.server.process:
            self.server = await asyncio.to_thread(start_server, self.home)

    async def _has_attributes(self) -> bool:
        try:
            query = " AND ".join(f"{key.name} IS NOT NULL" for key in ATTRIBUTES.values())
            await self.client.count_workflows(
                f"WorkflowId = 'timeward' AND {query}", rpc_timeout=timedelta(seconds=_CONNECT_S)
            )
        except RPCError:
            return False
        return True


def _port_of(address: str) -> int:
    with suppress(ValueError):
        return urlsplit(address if "://" in address else f"//{address}").port or 0
    return 0


def _may_live(identity: str) -> bool:
    """Whether a poller may still be there. Of one on this host, we can know better than the server."""
    pid, _, host = identity.removesuffix(STAND_IN).partition("@")
    if host != socket.gethostname() or not pid.isdigit():
        return True
    with suppress(psutil.Error):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


@cache
def sdk_runtime() -> runtime.Runtime:
    """The SDK's runtime, set to log what its core would print to the console."""
    forwarding = runtime.LogForwardingConfig(logging.getLogger("timeward.temporal"))
    logging.getLogger("timeward.temporal").addHandler(logging.NullHandler())
    logs = runtime.LoggingConfig(runtime.TelemetryFilter(core_level="ERROR", other_level="ERROR"), forwarding)
    return runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs), worker_heartbeat_interval=None)


def configured_server() -> dict[str, Any]:
    """What `TEMPORAL_*` and the Temporal profile say; empty if they name no server."""
    try:
        settings: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
    except Exception as error:
        raise TimewardError(f"cannot read the Temporal profile: {error}; check TEMPORAL_PROFILE and its file") from None
    return settings if settings.get("target_host") else {}


_open: dict[object, Connection] = {}


async def connect(private_home: Path | None = None) -> Connection:
    """Connect to the server that the environment names, or with `private_home` to that folder's embedded one."""
    home = private_home or default_home()
    settings = {} if private_home else configured_server()
    key = (home, repr(settings), os.environ.get(KEY_VARIABLE), os.environ.get("TIMEWARD_ACCEPT_PLAIN"), os.getpid())
    known = _open.get(key)
    if not known or (known.server and known.server != running_server(home)):
        known = _open[key] = await (_connect_to(home, settings) if settings else _connect_embedded(home))
    return known


async def _connect_to(home: Path, settings: dict[str, Any]) -> Connection:
    converter = data_converter()
    namespace = settings.setdefault("namespace", "default")
    try:
        async with asyncio.timeout(_CONNECT_S):
            client = await Client.connect(**settings, data_converter=converter, runtime=sdk_runtime())
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
    except (RuntimeError, TimeoutError, RPCError, ValueError) as error:
        cause = error.message if isinstance(error, RPCError) else _brief(error)
        raise TimewardError(
            f"cannot reach Temporal at {settings['target_host']} ({cause}); "
            "check the TEMPORAL_* settings, or unset TEMPORAL_ADDRESS to use the embedded server"
        ) from None
    return Connection(client, home)


def _brief(error: Exception) -> str:
    signs = ("connection refused", "dns error", "certificate", "unauthenticated", "permission")
    return next(
        (sign for sign in signs if sign in str(error).lower()), str(error)[:200].replace("\n", " ") or "no answer"
    )


async def _connect_embedded(home: Path) -> Connection:
    converter = data_converter(home)
    server = await asyncio.to_thread(start_server, home)
    deadline = monotonic() + 20
    while True:
        try:
            async with asyncio.timeout(_CONNECT_S):
                client = await Client.connect(
                    server.address,
                    data_converter=converter,
                    runtime=sdk_runtime(),
                    grpc_compression=GrpcCompression.NONE,
                )
                await _keep_runs(client)
            return Connection(client, home, server)
        except (RuntimeError, TimeoutError, RPCError) as error:
            if monotonic() > deadline or isinstance(error, TimeoutError):
                raise TimewardError(
                    f"the embedded Temporal server does not answer ({_brief(error)}); try `timeward server stop`"
                ) from None
            await asyncio.sleep(0.05)


async def _keep_runs(client: Client) -> None:
    """Have the dev server keep a closed run for 30 days, and not for one."""
    service = client.workflow_service
    namespace = await service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    if namespace.config.workflow_execution_retention_ttl.seconds < _RETENTION.seconds:
        config = NamespaceConfig(workflow_execution_retention_ttl=_RETENTION)
        await service.update_namespace(UpdateNamespaceRequest(namespace=client.namespace, config=config))
