"""conda-forge's llama.cpp as a judge, through a server that listens on a socket of our own."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

PROGRAMS = Path.home() / ".cache/nibble/llama.cpp/bin"
# Its defaults keep the KV cache in fp16, and would repeat a prompt's cached start.
EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
MOST_SECONDS = 120


def program(name: str) -> Path:
    """In CI, a missing llama.cpp is no reason to skip."""
    if not (PROGRAMS / name).exists() and os.environ.get("CI") != "true":
        pytest.skip("llama.cpp is missing; run scripts/install-packages llama.cpp")
    return PROGRAMS / name


class Server:
    def __init__(self, path: str) -> None:
        self.path = path

    def ask(self, route: str, **request: object) -> Any:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(MOST_SECONDS)
            connection.sock.connect(self.path)
            connection.request("POST", route, json.dumps(request))
            response = connection.getresponse()
            body = response.read()
        if response.status != 200:
            raise ConnectionError(body)
        return json.loads(body)

    def ids(self, text: str) -> list[int]:
        """As for a prompt, with any BOS token."""
        ids: list[int] = self.ask("/tokenize", content=text, add_special=True)["tokens"]
        return ids

    def greedy(self, prompt: str | list[int], most: int, **more: object) -> Any:
        request = {"n_predict": most, "temperature": 0, "return_tokens": True} | more
        return self.ask("/completion", prompt=prompt, cache_prompt=False, **request)

    def chat_ids(self, messages: list[dict[str, str]]) -> list[int]:
        return self.ids(self.ask("/apply-template", messages=messages)["prompt"])

    def reply(self, messages: list[dict[str, str]], most: int) -> str:
        answer = self.ask("/v1/chat/completions", messages=messages, temperature=0, max_tokens=most)
        assert answer["choices"][0]["finish_reason"] == "stop", answer
        return str(answer["choices"][0]["message"]["content"])


@contextlib.contextmanager
def serve(model: Path, *flags: str) -> Iterator[Server]:
    log = model.with_suffix(".log")
    with tempfile.TemporaryDirectory() as folder, log.open("wb") as output:
        server = Server(f"{folder}/llama.sock")  # a socket's path must be short
        command = [program("llama-server"), "--model", model, "--host", server.path, "--offline"]
        command += ["--threads", "1", "--parallel", "1", "--no-warmup", "--fit", "off", *flags]
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                deadline = time.monotonic() + MOST_SECONDS
                while not is_ready(server):
                    assert process.poll() is None, log.read_text(errors="replace")[-3000:]
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                yield server
            finally:
                process.kill()


def is_ready(server: Server) -> bool:
    try:
        server.ids("")
    except OSError:
        return False
    return True
