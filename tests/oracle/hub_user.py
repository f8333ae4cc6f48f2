"""Runs nibble as someone whose only hub is a test's own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import nibble
from hub_server import COMMIT, NAME, Hub

TOKEN = "hf_madeUpForTheTests"


class User:
    """Has an empty home, and an environment that names the test's hub and nothing else."""

    def __init__(self, home: Path, hub: Hub, text: Path) -> None:
        self.home, self.text = home, text
        self.env = {
            key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ
        }
        self.env |= {"HOME": str(home), "HF_HOME": str(home / "hf"), "HF_ENDPOINT": hub.urls["hub"]}
        self.cache = home / "hf/hub"
        self.folder = self.cache / "models--made--up"
        self.snapshot = self.folder / "snapshots" / COMMIT
        self.children: list[subprocess.Popen[str]] = []

    def start(self, command: str = "eval", model: str = NAME, **popen) -> subprocess.Popen[str]:
        """`eval` needs the weights, and `plan` does not."""
        data = {"data": self.text, "json": True} if command == "eval" else {}
        words = nibble.flags(model=model, seq_len=16, device="cpu", threads=1, **data)
        popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | popen
        # A shell's background jobs inherit an order to ignore Ctrl-C.
        popen.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        program = [nibble.BUILD / "nibble", command, *words]
        self.children.append(subprocess.Popen(program, env=self.env, cwd=self.home, **popen))
        return self.children[-1]

    def finish(self, child: subprocess.Popen[str], status: int = 0) -> str:
        self.out, err = child.communicate(timeout=60)
        assert child.returncode == status, err
        assert not any(word in self.out + err for word in (TOKEN, "Sanitizer", "runtime error"))
        return err

    def succeeds(self, command: str = "eval") -> str:
        return self.finish(self.start(command))

    def fails(self, *phrases: str, **how) -> None:
        message = self.finish(self.start(**how), status=1).splitlines()[-1]
        assert message.startswith("nibble: ")
        assert all(phrase in message for phrase in phrases), message

    def has(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.snapshot.glob("*")}

    def partial_sizes(self) -> list[int]:
        return [path.stat().st_size for path in self.folder.glob("blobs/*.incomplete")]

    def run_python(self, code: str, **env: str) -> None:
        subprocess.run([sys.executable, "-c", code], env=self.env | env, check=True)
