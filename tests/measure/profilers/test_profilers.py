import gzip
import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import factories
from tests.support.made_traces import marked
from tokendyno.analysis.profiles.comparison import compare_profiles
from tokendyno.analysis.profiles.names import mirrors_other_work
from tokendyno.analysis.profiles.profile import profile_of
from tokendyno.common import web
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secrets import scrub
from tokendyno.data.profiles import Phase
from tokendyno.data.store.traces import Samples, keep_trace, read_trace, write_samples
from tokendyno.data.traces import Kind, Label
from tokendyno.data.workload import Workload
from tokendyno.engines import ENGINES
from tokendyno.measure.profilers import PROFILERS, torch_profiler
from tokendyno.measure.profilers.perf import by_phase
from tokendyno.measure.profilers.waves import wave_of

USUAL = {("main", "a.py: forward"): 600, ("main",): 100, ("main", "a.py: sample"): 100, ("b.py: send",): 20}


def compared(tmp_path, *sides):
    profiles = []
    for tokens, stacks in sides:
        write_samples(tmp_path / "trace", [Samples(Phase.REQUESTS, tokens, Counter(stacks))], rate_hz=100)
        profiles.append(profile_of(read_trace(tmp_path / "trace", Progress())))
    return compare_profiles(*profiles)


def test_samples_are_compared_by_the_token(tmp_path):
    """A slower build gets through fewer tokens in the same time."""
    halved = {stack: count // 2 for stack, count in USUAL.items()} | {("b.py: send",): 420}
    comparison = compared(tmp_path, (1000, USUAL), (500, halved))
    assert {row.name: row.growth_ms for row in comparison.rows if row.growth_ms} == {"b.py: send": 8200}
    assert marked(comparison) == ["b.py: send"]
    assert (comparison.phases[0].unit, comparison.phases[0].elapsed.after_ms) == ("token", 16400)


def test_neither_a_few_more_samples_nor_a_spinning_thread_is_named(tmp_path):
    spinning = {("x.py: sched_yield",): 900, ("libggml.so", "ggml_barrier"): 900}
    comparison = compared(tmp_path, (1000, USUAL), (1000, USUAL | {("b.py: send",): 38} | spinning))
    assert (marked(comparison), comparison.after.waiting_ms) == ([], 18_000)


@pytest.mark.parametrize(
    ("name", "waits"),
    [
        ("multiprocessing/connection.py: _recv", True),
        ("/usr/lib/python3.12/threading.py: Condition.wait", True),
        ("zmq/sugar/poll.py: poll", True),
        ("vllm/distributed/device_communicators/shm_broadcast.py: acquire_read", True),
        ("gomp_team_barrier_wait_end", True),
        ("sglang/srt/managers/scheduler.py: recv_requests", False),
        ("vllm/v1/core/policy.py: select", False),
        ("vllm/v1/core/request_queue.py: poll", False),
    ],
)
def test_an_engines_own_function_is_no_wait_whatever_its_name(name, waits):
    assert mirrors_other_work(Label(Kind.SAMPLED, name)) == waits


def test_what_a_spinning_loop_calls_is_waiting_too_but_only_there(tmp_path):
    spinning = {("main", "shm_broadcast.py: Queue.acquire_read", "c.py: check", "c.py: clock"): 900}
    assert marked(compared(tmp_path, (1000, USUAL), (1000, USUAL | spinning))) == []
    working = {("main", "c.py: check", "c.py: clock"): 900}
    assert marked(compared(tmp_path, (1000, USUAL), (1000, USUAL | spinning | working))) == ["c.py: clock"]


def test_a_path_that_only_some_waves_took_is_not_named(tmp_path):
    def profile(odd_waves):
        waves = [USUAL | {("a.py: other_path",): 900 * (wave < odd_waves)} for wave in range(6)]
        write_samples(tmp_path / "trace", [Samples(Phase.PREFILL, 99, +Counter(one)) for one in waves], 499)
        return profile_of(read_trace(tmp_path / "trace", Progress()))

    assert marked(compare_profiles(profile(0), profile(3))) == []
    assert marked(compare_profiles(profile(0), profile(6))) == ["a.py: other_path"]


def test_no_samples_make_no_profile(tmp_path):
    with pytest.raises(RunnerError, match="no samples"):
        write_samples(tmp_path / "trace", [Samples(Phase.DECODE, 5, Counter())], rate_hz=100)


def test_a_kept_trace_holds_no_secret(tmp_path):
    (tmp_path / "in").write_text(json.dumps({"traceName": "hf_" + "x" * 30}))
    keep_trace(tmp_path / "in", tmp_path / "out")
    assert json.loads(gzip.decompress((tmp_path / "out").read_bytes())) == {"traceName": "[secret]"}


def test_perfs_samples_are_divided_at_the_last_first_token():
    load = SimpleNamespace(
        info=SimpleNamespace(started_at=1100.0),
        sent=np.array([0.0, 0.0]),
        first=np.array([1.0, 2.0]),
        last=np.array([3.0, 4.0]),
        chunk_times=np.array([1.0, 1.5, 3.0, 2.0, 3.0, 4.0]),
        input_tokens=np.array([10, -1]),
        asked_input=np.array([9, 9]),
        output_tokens=np.array([3, 3]),
    )
    listing = """\
   99.500000:      7f01 idle (/lib/libc.so.6)
  101.500000:      7f02 (anonymous namespace)::gemm<4, (Type)2>(int) (/opt/b9/libggml-cpu.so.0.9.1)
  102.500000:      7f03 [unknown] (/app/server (deleted))
  104.500000:      7f01 idle (/lib/libc.so.6)
"""
    assert by_phase(listing, [load], clock_offset_s=1000) == [
        ("prefill", 19, {("libggml-cpu.so", "(anonymous namespace)::gemm<4, (Type)2>(int)"): 1}),
        ("decode", 3, {("server", "(code of server without symbols)"): 1}),
    ]


@pytest.mark.parametrize(
    ("shape", "streams"),
    [
        ({"prompts": 500, "concurrency": 32}, 32),
        ({"prompts": 2, "concurrency": 32}, 2),
        ({"prompts": 1024}, 256),
        ({"duration_s": 600, "rate": 3}, 16),
        ({"prompts": 500, "sweep": {"concurrency": [1, 64]}}, 64),
    ],
)
def test_a_wave_is_one_short_batch_of_the_workload(shape, streams):
    wave = wave_of(Workload(input_tokens=900, output_tokens=500, **shape), startup_s=1)
    assert (wave.prompts, wave.input_tokens, wave.output_tokens) == (streams, 900, 32)
    assert {wave.concurrency, wave.rate, wave.sweep, wave.duration_s} == {None}


def test_vllm_is_told_to_profile_in_the_way_of_its_version():
    target = factories.target(engine="vllm", args=("--profiler-config.profiler", "cuda", "--enforce-eager"))
    old, new = (ENGINES["vllm"].with_torch_profiler(target, version, "/t") for version in ("0.12.0", None))
    assert old.env["VLLM_TORCH_PROFILER_DIR"] == "/t"
    assert new.args[:2] == ("--enforce-eager", "--profiler-config")
    assert json.loads(new.args[2])["torch_profiler_dir"] == "/t"


def test_sglang_is_profiled_with_a_new_secret_key_unless_its_arguments_have_one():
    sglang, plain = ENGINES["sglang"], factories.target(engine="sglang")
    keys = [sglang.admin_key(sglang.with_torch_profiler(plain, None, "/t")) for _ in range(2)]
    assert keys[0] != keys[1]
    assert keys[0] not in scrub(f"started with {keys[0]}")
    own = sglang.with_torch_profiler(plain.replace(args=("--admin-api-key", "its-own")), None, "/t")
    assert sglang.admin_key(own) == "its-own"


def test_an_sglang_that_knows_no_admin_key_is_asked_with_the_usual_one(monkeypatch):
    sent = []

    def post(url, content, headers, timeout_s):
        sent.append(headers["Authorization"])
        return SimpleNamespace(status=200 if sent[-1] == "Bearer usual" else 401, text="")

    monkeypatch.setattr(web, "post", post)
    target = factories.target(engine="sglang", env={"SGLANG_ADMIN_API_KEY": "admin"})
    client = SimpleNamespace(target=target, headers={"Authorization": "Bearer usual"})
    torch_profiler._post(SimpleNamespace(client=client, server=SimpleNamespace(url="")), "/start_profile", {})
    assert sent == ["Bearer admin", "Bearer usual"]


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_has_a_profiler(engine):
    assert set() < set(ENGINES[engine].profilers) <= set(PROFILERS)
