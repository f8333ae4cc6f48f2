"""Models by their hub name. All but the last test use only a server of their own."""

import email.utils
import json
import os
import pty
import re
import resource
import shutil
import signal
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub
import nibble
import pytest
import safetensors.numpy
from hub_server import COMMIT, NAME, Hub, etag
from hub_user import TOKEN, User

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
NEWER = "d1" * 20

pytestmark = pytest.mark.skipif(
    not re.search(rb"libcurl \d", nibble.run("--version").stdout),
    reason="--version lists no libcurl",
)


@pytest.fixture(scope="module")
def original(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A run that has exported a tiny model, and its text."""
    root = tmp_path_factory.mktemp("original")
    (root / "text.txt").write_text("the quick brown fox jumps over the lazy dog. " * 5)
    shape = {"model": "gpt2-tiny", "layers": 1, "width": 32, "heads": 2, "seq_len": 16}
    nibble.train(root / "run", data=root / "text.txt", batch_size=2, steps=1, threads=1, **shape)
    return root


@pytest.fixture
def files(original: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (original / "run/model").iterdir()}


@pytest.fixture
def hub(files: dict[str, bytes]) -> Iterator[Hub]:
    hub = Hub({COMMIT: files})
    hub.listen("hub")
    hub.listen("storage")
    yield hub
    hub.close()


@pytest.fixture
def user(tmp_path: Path, hub: Hub, original: Path) -> Iterator[User]:
    user = User(tmp_path, hub, original / "text.txt")
    yield user
    for child in user.children:
        child.kill()
        child.wait()


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def stalled_half_way(user: User, hub: Hub, **popen) -> tuple[subprocess.Popen[str], int]:
    half = len(hub.commits[COMMIT][WEIGHTS]) // 2
    user.succeeds("plan")
    hub.faults[WEIGHTS] = ["stall"]
    child = user.start(**popen)
    wait_until(lambda: user.partial_sizes() == [half])
    return child, half


def shard(files: dict[str, bytes]) -> None:
    tensors = safetensors.numpy.load(files.pop(WEIGHTS))
    places = {name: f"model-{i % 2 + 1}-of-2.safetensors" for i, name in enumerate(tensors)}
    for place in set(places.values()):
        files[place] = safetensors.numpy.save(
            {k: v for k, v in tensors.items() if places[k] == place}
        )
    files[INDEX] = json.dumps({"weight_map": places}).encode()


# The cache


@pytest.mark.parametrize("kind", ["hub", "mirror", "shards"])
def test_a_name_gives_the_same_model_as_its_folder_and_is_fetched_once(
    user: User, hub: Hub, files: dict[str, bytes], original: Path, kind: str
) -> None:
    hub.is_mirror = kind == "mirror"
    if kind == "shards":
        shard(files)
    user.finish(user.start(model=str(original / "run/model")))
    loss = json.loads(user.out)["loss"]
    assert not hub.log
    assert "download" in user.succeeds()
    assert json.loads(user.out)["loss"] == loss
    assert user.has() == files
    hub.log.clear()
    assert "download" not in user.succeeds()
    assert not hub.log


def test_planning_fetches_no_weights(user: User, hub: Hub) -> None:
    user.succeeds("plan")
    assert hub.log
    assert not any("safetensors" in request.file for request in hub.log)


def test_transformers_finds_offline_what_nibble_fetched(
    user: User, files: dict[str, bytes]
) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    user.succeeds()
    where = {"cache_dir": user.cache, "local_files_only": True}
    assert AutoModelForCausalLM.from_pretrained(NAME, **where).config.n_embd == 32
    assert AutoTokenizer.from_pretrained(NAME, **where)("hi").input_ids == list(b"hi")
    report = huggingface_hub.scan_cache_dir(user.cache)
    assert not report.warnings
    assert report.size_on_disk == sum(map(len, files.values()))
    absent = huggingface_hub.try_to_load_from_cache(NAME, "merges.txt", cache_dir=user.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST


def fetch_with_python(user: User, *names: str) -> None:
    user.run_python(
        "from huggingface_hub import hf_hub_download\n"
        f"for name in {names}: hf_hub_download({NAME!r}, name)"
    )


def test_what_huggingface_hub_fetched_needs_no_network(
    user: User, hub: Hub, files: dict[str, bytes]
) -> None:
    files["generation_config.json"] = b"{}"
    fetch_with_python(user, *files)
    hub.log.clear()
    assert "warning" not in user.succeeds()
    assert not hub.log


def test_a_partly_filled_snapshot_is_completed_at_its_own_commit(
    user: User, hub: Hub, files: dict[str, bytes]
) -> None:
    fetch_with_python(user, "config.json", WEIGHTS)
    hub.commits[NEWER] = {name: b"newer" for name in files}
    hub.log.clear()
    user.env["HF_HUB_OFFLINE"] = "1"
    assert user.succeeds("plan").count("may lack its tokenizer") == 1
    assert not hub.log
    user.env["HF_HUB_OFFLINE"] = "0"
    user.succeeds()
    assert user.has() == files
    assert not hub.starts(WEIGHTS)


def test_a_commit_that_the_hub_has_lost_is_not_taken_for_an_empty_one(user: User, hub: Hub) -> None:
    user.succeeds("plan")
    hub.commits = {NEWER: hub.commits[COMMIT]}
    user.fails(f"does not have commit {COMMIT}", "delete", "refs/main")
    (user.folder / "refs/main").unlink()
    user.succeeds()
    assert (user.folder / "refs/main").read_text() == NEWER


def test_a_deleted_blob_is_fetched_again(user: User, files: dict[str, bytes]) -> None:
    user.succeeds()
    (user.snapshot / WEIGHTS).resolve().unlink()
    user.succeeds()
    assert user.has() == files


# Bad connections


@pytest.mark.parametrize(
    ("faults", "eighths"),
    [
        (["cut", "stop short", "cut"], [0, 4, 6, 7]),
        (["stall"], [0, 4]),
        (["503", "429"], [0, 0, 0]),
        (["cut", "403"], [0, 4, 4]),
        (["cut", "ignore range"], [0, 4]),
    ],
)
def test_a_broken_download_goes_on_from_where_it_was(
    user: User, hub: Hub, files: dict[str, bytes], faults: list[str], eighths: list[int]
) -> None:
    hub.faults[WEIGHTS] = faults.copy()
    if "stall" in faults:
        user.succeeds("plan")
        user.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"
    assert ("nothing came for 1 s" if "stall" in faults else "trying again") in user.succeeds()
    assert user.has() == files
    assert hub.starts(WEIGHTS) == [len(files[WEIGHTS]) * n // 8 for n in eighths]


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"Retry-After": 1}),
        (503, {"Retry-After": 1}),
        (429, {"RateLimit": '"resolvers";r=0;t=1', "Retry-After": 9000}),
        (429, {"RateLimit": '"pages";r=7;t=9000, "api"; r=0; t=1'}),
        (429, {"RateLimit": '"api";r=10;t=9000', "Retry-After": 1}),
    ],
)
def test_a_hub_that_asks_for_patience_gets_it(
    user: User, hub: Hub, status: int, headers: dict[str, object]
) -> None:
    hub.refusals = [(status, headers)]
    assert "trying again in 2s" in user.succeeds("plan")
    assert hub.log[1].seconds - hub.log[0].seconds >= 2


def test_a_wait_until_a_date_can_be_interrupted(user: User, hub: Hub) -> None:
    hub.refusals = [(429, {"Retry-After": email.utils.formatdate(time.time() + 330, usegmt=True)})]
    child = user.start("plan")
    assert child.stderr
    assert re.search(r"trying again in 5m\d\ds", child.stderr.readline())
    child.send_signal(signal.SIGINT)
    assert child.wait(timeout=5) == -signal.SIGINT
    assert len(hub.log) == 1


def test_patience_has_its_limits(user: User, hub: Hub) -> None:
    hub.refusals = [(429, {"Retry-After": 7200})]
    user.fails("too many requests", "a wait of 2h00m", "run again later", "HF_TOKEN")
    assert len(hub.log) == 1
    hub.refusals = [(429, {"Retry-After": "Thu, 01 Jan 2015 00:00:00 GMT"})] * 9
    user.fails("too many requests", "run again later")
    assert len(hub.log) == 1 + 6


def test_a_processors_settings_are_fetched(user: User, files: dict[str, bytes]) -> None:
    files["processor_config.json"] = b"{}"
    user.succeeds()
    assert user.has() == files


def test_only_setbacks_in_a_row_are_limited(user: User, hub: Hub, files: dict[str, bytes]) -> None:
    hub.faults[WEIGHTS] = ["cut"] * 5 + ["500"] * 9
    user.fails("cannot fetch model.safetensors", "status 500", "run again")
    assert len(hub.starts(WEIGHTS)) == 5 + 3
    assert WEIGHTS not in user.has()
    hub.faults.clear()
    assert "going on from" in user.succeeds()
    assert user.has() == files


@pytest.mark.parametrize(
    ("file", "faults", "phrase"),
    [
        (WEIGHTS, ["damage"], "does not match its checksum"),
        (WEIGHTS, ["grow"], "does not have the size"),
        (WEIGHTS, ["run on"], "longer than was announced"),
        (WEIGHTS, ["cut", "wrong range"], "wrong place"),
        (WEIGHTS, ["cut", "416"], "status 416"),
        ("tokenizer.json", ["change"], "changed while"),
    ],
)
def test_wrong_bytes_are_thrown_away(
    user: User, hub: Hub, files: dict[str, bytes], file: str, faults: list[str], phrase: str
) -> None:
    hub.is_mirror = file != WEIGHTS
    hub.faults[file] = faults.copy()
    user.fails(file, phrase)
    assert file not in user.has()
    assert not user.partial_sizes()
    user.succeeds()
    assert user.has() == files


@pytest.mark.parametrize("size", [1000, 1 << 20])
def test_a_damaged_start_is_fetched_again(user: User, files: dict[str, bytes], size: int) -> None:
    user.succeeds("plan")
    (user.folder / f"blobs/{etag(WEIGHTS, files[WEIGHTS])}.incomplete").write_bytes(bytes(size))
    user.succeeds()
    assert user.has() == files


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_next_process_goes_on_after_a_signal(
    user: User, hub: Hub, files: dict[str, bytes], stop: signal.Signals
) -> None:
    child, half = stalled_half_way(user, hub)
    child.send_signal(stop)
    assert child.wait(timeout=5) != 0
    assert WEIGHTS not in user.has()
    assert not (user.folder / "blobs" / etag(WEIGHTS, files[WEIGHTS])).exists()
    user.succeeds()
    assert user.has() == files
    assert hub.starts(WEIGHTS) == [0, half]


def test_the_start_of_a_file_that_has_changed_is_not_used(
    user: User, hub: Hub, files: dict[str, bytes]
) -> None:
    child, _ = stalled_half_way(user, hub)
    child.kill()
    files[WEIGHTS] = files[WEIGHTS][:-4] + bytes(4)
    user.succeeds()
    assert user.has() == files
    assert hub.starts(WEIGHTS) == [0, 0]


def test_half_of_the_small_files_do_not_pass_for_a_model(user: User, hub: Hub) -> None:
    hub.faults["tokenizer.json"] = ["400"]
    user.fails("tokenizer.json", "status 400", command="plan")
    user.env["HF_HUB_OFFLINE"] = "1"
    user.fails("neither a folder nor a model in the cache", command="plan")


def test_two_processes_fetch_once(user: User, hub: Hub, files: dict[str, bytes]) -> None:
    first, _ = stalled_half_way(user, hub)
    second = user.start()
    assert "waiting for another process" in second.stderr.readline()
    hub.released.set()
    user.finish(first)
    user.finish(second)
    assert user.has() == files
    assert hub.starts(WEIGHTS) == [0]


def test_progress_is_redrawn_only_on_a_terminal(user: User, hub: Hub) -> None:
    ours, theirs = pty.openpty()
    child, _ = stalled_half_way(user, hub, stderr=theirs)
    time.sleep(0.15)  # it is redrawn every 0.1 s
    hub.released.set()
    assert child.wait(timeout=60) == 0
    assert b" left\x1b[K\r" in os.read(ours, 1 << 16).split(b"model ")[0]
    os.close(ours)
    os.close(theirs)
    shutil.rmtree(user.cache)
    assert "\x1b" not in user.succeeds()


# Tokens, proxies and certificates


@pytest.mark.parametrize("source", ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HOME"])
def test_the_token_goes_to_the_endpoint_alone(user: User, hub: Hub, source: str) -> None:
    hub.token = TOKEN
    file = user.home / ("hf/token" if source == "HF_HOME" else "elsewhere")
    file.parent.mkdir(exist_ok=True)
    file.write_text(TOKEN + "\r\n")
    user.env.setdefault(source, TOKEN if source == "HF_TOKEN" else str(file))
    user.succeeds()
    assert {(r.port, r.token) for r in hub.log} == {("hub", TOKEN), ("storage", None)}


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_proxies(user: User, hub: Hub, variable: str) -> None:
    user.env[variable] = hub.listen("proxy")
    user.succeeds("plan")
    assert all(r.port == "proxy" and r.target.startswith(hub.urls["hub"]) for r in hub.log)
    hub.log.clear()
    user.env["no_proxy" if variable.islower() else "NO_PROXY"] = "127.0.0.1"
    user.succeeds()
    assert {r.port for r in hub.log} == {"hub", "storage"}


@pytest.mark.skipif(not shutil.which("openssl"), reason="a certificate needs the openssl program")
def test_certificates(user: User, hub: Hub) -> None:
    folder, key = user.home / "trusted", user.home / "key.pem"
    folder.mkdir()
    certificate = folder / "own.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", folder], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    user.env["HF_ENDPOINT"] = hub.listen("hub", tls) + "/"
    user.fails("certificate", "SSL_CERT_FILE")
    assert not hub.log
    for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"]:
        user.env[variable] = str(folder if variable == "SSL_CERT_DIR" else certificate)
        user.succeeds("plan")
        del user.env[variable]
        shutil.rmtree(user.cache)


# Messages


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_mistyped_path(user: User, hub: Hub, is_mirror: bool) -> None:
    hub.is_mirror = is_mirror
    user.fails("runs/foo is neither a folder nor a model on the hub", "HF_TOKEN", model="runs/foo")
    assert not user.cache.exists()


@pytest.mark.parametrize(
    ("refusal", "phrase"), [("GatedRepo", "gated"), ("RepoNotFound", "private")]
)
def test_a_model_that_needs_permission(user: User, hub: Hub, refusal: str, phrase: str) -> None:
    hub.token, hub.refusal = "another", refusal
    user.fails(phrase, "set HF_TOKEN")
    user.env["HF_TOKEN"] = TOKEN
    user.fails(phrase, "the token in HF_TOKEN is valid")


def test_a_model_that_lacks_files(user: User, files: dict[str, bytes]) -> None:
    shard(files)
    del files["model-2-of-2.safetensors"]
    user.fails("lists model-2-of-2.safetensors, which the hub does not have")
    shutil.rmtree(user.cache)
    del files[INDEX]
    user.fails("has no model.safetensors")
    files["pytorch_model.bin"] = b"pickle"
    user.fails("only as a pickle", "save_pretrained")
    assert "pytorch_model.bin" not in user.has()
    shutil.rmtree(user.cache)
    del files["config.json"]
    user.fails("has no config.json")


def test_offline(user: User, hub: Hub) -> None:
    user.succeeds("plan")
    hub.log.clear()
    user.env["HF_HUB_OFFLINE"] = "TRUE"
    user.succeeds("plan")
    user.fails("HF_HUB_OFFLINE forbids fetching model.safetensors", "unset it")
    assert not hub.log


def test_no_network(user: User) -> None:
    with socket.socket() as deaf:  # bound, so that the port is no one else's
        deaf.bind(("127.0.0.1", 0))
        user.env["HF_ENDPOINT"] = f"http://me:{TOKEN}@127.0.0.1:{deaf.getsockname()[1]}"
        user.fails("neither a folder nor", "cannot fetch", "check the network")


def test_a_cache_that_cannot_be_written(user: User, hub: Hub, files: dict[str, bytes]) -> None:
    (user.home / "hf").touch()
    user.fails("hf", "set HF_HOME")
    (user.home / "hf").unlink()

    def limit_files() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    user.fails("cannot write", "make room", preexec_fn=limit_files)
    user.succeeds()
    assert user.has() == files
    assert hub.starts(WEIGHTS) == [0, 20_000]
    (user.snapshot / WEIGHTS).resolve().unlink()
    hub.headers["X-Linked-Size"] = str(1 << 59)
    user.fails("model.safetensors", "free", "make room")


@pytest.mark.parametrize(
    ("header", "value", "phrase"),
    [
        ("X-Repo-Commit", "../../../../" + "a" * 28, "names no commit"),
        ("X-Linked-Etag", '"../../../../outside"', "no usable ETag"),
        ("X-Linked-Etag", "a" * 300, "no usable ETag"),
        ("X-Linked-Size", "-5", "no usable ETag or size"),
        ("X-Linked-Size", "9" * 30, "no usable ETag or size"),
        ("Location", "file://{home}/unread", "neither http nor https"),
        ("Location", f"/{NAME}/resolve/main/config.json", "redirects are too many"),
    ],
)
def test_answers_that_no_hub_gives(
    user: User, hub: Hub, header: str, value: str, phrase: str
) -> None:
    hub.headers[header] = value.format(home=user.home)
    user.fails(phrase)
    assert not list(user.home.iterdir())


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HF_ENDPOINT", "127.0.0.1"),
        ("HF_ENDPOINT", "http:///"),
        ("HF_TOKEN", f"{TOKEN}\r\nSecond: line"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "soon"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "0"),
    ],
)
def test_bad_settings(user: User, hub: Hub, variable: str, value: str) -> None:
    user.env[variable] = value
    user.fails(variable)
    assert not hub.log


def test_the_small_files_of_gpt2_come_from_the_real_hub(tmp_path: Path) -> None:
    name = "openai-community/gpt2"
    words = [nibble.BUILD / "nibble", "plan", "--model", name, "--device", "cpu"]
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(words, env=env, capture_output=True, text=True, check=False)
    if "nor a model in the cache" in done.stderr and os.environ.get("CI") != "true":
        pytest.skip(f"cannot reach the hub: {done.stderr}")
    assert done.returncode == 0, done.stderr
    assert "124,439,808" in done.stdout + done.stderr
    path = huggingface_hub.hf_hub_download(
        name, "tokenizer.json", cache_dir=tmp_path, local_files_only=True
    )
    assert len(json.loads(Path(path).read_bytes())["model"]["vocab"]) == 50257
