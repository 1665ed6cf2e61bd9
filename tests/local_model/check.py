"""A real model meets a tool timeout. `make local-model` runs this; its name keeps it out of `make test`."""

import os
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from local_model import prepare
from support import Started, results, sh, until
from timeward import Agent
from timeward.testkit import assert_well_formed
from timeward.worker.server import free_ports

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    [port], template = free_ports(0), Path(__file__).with_name("template.jinja")
    command = [prepare.server(), "-m", prepare.weights(), "--jinja", "--chat-template-file", template]
    command += f"--host 127.0.0.1 --port {port} -c 8192 -np 1 --temp 0".split()
    server = Started(command, tmp_path_factory.mktemp("llama"), os.environ)

    def ready():
        assert server.process.poll() is None, server.err
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health").is_success

    try:
        until(ready, 300)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()


@pytest.mark.parametrize("model", ["smollm2", "openai:smollm2"])
def test_the_model_is_told_of_a_timeout_and_ends_its_turn(project, llama, monkeypatch, model):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", llama)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "local-model-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{llama}/v1")
    weather = sh('echo "asking the station"; sleep 300', timeout="1s", effect="read", max_retries=0)
    weather |= {"description": "Get the weather in a city.", "parameters": {"city": {"type": "string"}}}
    file = project.write({"get_weather": weather}, model=model, max_steps=4, max_tokens=200)
    result = Agent.from_file(file).run_sync("What is the weather in Oslo?")
    print(result.messages)
    assert (result.stop_reason, result.receipts[0].failure) == ("end_turn", "timeout"), result.error
    assert results(result)[0]["is_error"]
    assert result.output
    assert result.receipts[0].signal == "SIGTERM"
    assert project.processes("sleep") == []
    assert_well_formed(result.messages)
