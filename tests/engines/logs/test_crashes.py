"""Lines here are composed around each signature."""

from pathlib import Path
from random import Random

import pytest

from tests.support.real import ROOT
from tokendyno.engines.logs.crashes import CrashSieve, classify, crash_of
from tokendyno.engines.logs.lines import read_lines
from tokendyno.engines.logs.signatures import HARDWARE_XIDS, KINDS

ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
OUT_OF_MEMORY = "ERROR [core.py:9] torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
DEAD = "ERROR [async_llm.py:4] vllm.v1.engine.exceptions.EngineDeadError: see above"
DISK_FULL = "OSError: [Errno 28] No space left on device"
SERVED = 'INFO:     127.0.0.1:5 - "POST /v1/completions HTTP/1.1" 200 OK'
DUMP = "[01:02:03.4] coredump: Detected an exception of type CUDBG_EXCEPTION_"
SLURM = "slurmstepd: error: *** STEP 7.0 ON gpu07 CANCELLED AT 2026-01-02T03:04:05"
NO_HEARTBEAT = "Health check failed. Server couldn't get a response from detokenizer for last 20 seconds."
FULL_CONTEXT = "E srv send_error: task id = 5, error: Context size has been exceeded."
ABORT = "server-context.cpp:29: fatal error"
READY = "INFO:     Application startup complete."
FATAL = {
    "illegal_memory_access": [
        ILLEGAL,
        "HIP error: an illegal memory access was encountered",
        f"{DUMP}WARP_ILLEGAL_ADDRESS (14)",
        f"{DUMP}LANE_MISALIGNED_ADDRESS (11)",
    ],
    "device_assert": [
        "torch.AcceleratorError: CUDA error: device-side assert triggered",
        f"{DUMP}WARP_ASSERT (12)",
    ],
    "device_out_of_memory": [
        OUT_OF_MEMORY,
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "CUDA runtime error in ::cudaMallocAsync(ptr, n): out of memory (a.h:1)",
        "error loading model: unable to allocate ROCm0 buffer",
        "hipMalloc gave hipErrorOutOfMemory",
        "ggml_vulkan: Device memory allocation of size 1024 failed.",
        "node:1:2 [0] NCCL WARN Cuda failure 2 'out of memory'",
        "0.01.000.000 E allocating 9 MiB on device 0: cudaMalloc failed: out of memory",
        "[Rank:0] FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::1024",
        "RuntimeError: Not enough memory to handle 4096 prefill tokens.",
    ],
    "host_out_of_memory": [
        "kernel: Memory cgroup out of memory: Killed process 77 (python3)",
        "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
        "MemoryError",
    ],
    "no_room_for_kv": [
        "ValueError: No available memory for the cache blocks.",
        "INFO # GPU blocks: 0, # CPU blocks: 9",
        "ValueError: max_num_seqs (64) exceeds available Mamba cache blocks (9).",
    ],
    "collective_timeout": ["[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3)"],
    "collective_error": ["RuntimeError: NCCL error: unhandled system error"],
    "device_fault": [
        "Memory access fault by GPU node-2 on address 0x7f",
        "NVRM: Xid (PCI:0000:3b:00): 31, pid=48, name=python3",
        "terminate called after throwing an instance of 'vk::DeviceLostError'",
        "Queue 0x7f aborting with error : HSA_STATUS_ERROR_EXCEPTION: code: 0x1016",
        "[TM][ERROR] CUDA runtime error: unspecified launch failure a.cu:1",
        f"{DUMP}WARP_HARDWARE_STACK_OVERFLOW (9)",
        "amdgpu 0000:03:00.0: amdgpu: [gfxhub] page fault (src_id:0 ring:24 vmid:8 pasid:3)",
        "amdgpu 0000:03:00.0: amdgpu: [mmhub0] no-retry page fault (src_id:0 ring:0 vmid:3 pasid:3)",
        "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring comp_1.0.0 timeout, signaled seq=1",
    ],
    "device_error": [
        "RuntimeError: CUDA error: invalid configuration argument",
        "[TensorRT-LLM][ERROR] CUDA runtime error in cudaMemcpy(a, b): invalid argument",
        "RuntimeError: Triton Error [CUDA]: invalid argument",
        "Failed: Cuda error a.cuh:455 'invalid argument'",
        "RuntimeError: CUBLAS_STATUS_EXECUTION_FAILED",
        "ggml-cuda.cu:102: ROCm error",
        "rocBLAS error: Cannot read TensileLibrary.dat",
        "vk::Device::createComputePipeline: ErrorUnknown",
        "vkQueueSubmit gave VK_ERROR_INITIALIZATION_FAILED",
    ],
    "hardware_fault": [
        *(f"NVRM: Xid (PCI:0000:3b:00): {xid}, pid=13" for xid in (48, 64, 74, 79, 94, 95, 119)),
        "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "CUDA runtime error: cudaErrorNvlinkUncorrectable",
        "amdgpu 0000:03:00.0: amdgpu: 2 uncorrectable hardware errors detected in umc block",
    ],
    "job_cancelled": [
        f"{SLURM} DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***",
        *(f"{SLURM} DUE TO {reason} ***" for reason in ("PREEMPTION", "TIME LIMIT", "JOB REQUEUE")),
        "srun: error: Node failure on gpu07",
    ],
    "fabric_not_ready": ["RuntimeError: CUDA error: system not yet initialized"],
    "too_many_open_files": ["OSError: [Errno 24] Too many open files", "Too many open files (os error 24)"],
    "hang": ["TimeoutError: RPC call to execute_model timed out.", "Scheduler watchdog timeout (self.t=300)"],
    "engine_death": [
        DEAD,
        "ERROR Worker VllmWorkerProcess pid 77 died, exit code: -9",
        "ERROR text_generation_launcher: Shard 0 crashed",
        "ggml.c:1: GGML_ASSERT(n > 0) failed",
        'level=ERROR msg="post predict" error="model runner has unexpectedly stopped, see the logs"',
        "Error: llama-server process has terminated: exit status 2",
        "libc++abi: terminating due to uncaught exception of type std::runtime_error: no",
        "SIGSEGV: segmentation violation",
        "server: /src/a.cpp:12: void f(int): Assertion `n > 0' failed.",
        "/usr/include/c++/13/vector:9: T& at(size_t): Assertion '__n < size()' failed.",
        "Assertion failed: n > 0 (a.c: main: 12)",
        "free(): invalid pointer",
        "*** stack smashing detected ***: terminated",
        "[01/02/2026-03:04:05] [TRT-LLM] [RANK 0] [E] Error in event loop: Sampling failed",
        "ProcessExitedException: process 0 terminated with signal SIGKILL",
    ],
    "unsupported_on_device": [
        "ValueError: fp8 is not supported. Minimum capability: 89. Current capability: 75."
    ],
    "bad_arguments": [
        "vllm: error: unrecognized arguments: --swap-space 4",
        "error: unexpected argument '--x' found",
    ],
    "shared_memory_full": ["NCCL WARN Call to posix_fallocate failed : No space left on device"],
    "disk_full": ["OSError: [Errno 28] No space left on device"],
    "gated_model": [
        "OSError: You are trying to access a gated repo.",
        "error from HF API, response code: 401",
    ],
    "hub_unreachable": [
        "OSError: We couldn't connect to 'https://huggingface.co' to load the files",
        "error from HF API, response code: 503, data: {}",
        "huggingface_hub.errors.HfHubHTTPError: Server error '502 Bad Gateway' for url 'https://a.example'",
        "requests.exceptions.HTTPError: 504 Server Error: Gateway Timeout for url: https://huggingface.co/a",
        "requests.exceptions.ReadTimeout: HTTPSConnectionPool(host='huggingface.co', port=443): timed out",
    ],
    "driver_too_old": ["RuntimeError: The NVIDIA driver on your system is too old (found version 12020)."],
    "no_device": ["RuntimeError: No CUDA GPUs are available"],
    "device_withdrawn": ["Failed to initialize NVML: Unknown Error"],
    "device_busy": [
        "ValueError: Free memory on device (3/80 GiB) on startup is less than desired GPU memory utilization"
    ],
    "port_taken": ["OSError: [Errno 98] Address already in use"],
}
RUNNER = {
    "hardware_fault",
    "job_cancelled",
    "fabric_not_ready",
    "too_many_open_files",
    "shared_memory_full",
    "disk_full",
    "gated_model",
    "hub_unreachable",
    "driver_too_old",
    "no_device",
    "device_withdrawn",
    "device_busy",
    "port_taken",
}


def kind(*lines):
    crash = classify(lines)
    return crash and crash.kind


@pytest.mark.parametrize(("expected", "line"), [(kind, line) for kind in FATAL for line in FATAL[kind]])
def test_a_fatal_line_is_named_with_its_remedy(expected, line):
    crash = classify(["INFO starting", line, "INFO bye"])
    assert crash == crash_of(expected, line)
    assert crash.remedy
    assert crash.runner_fault == (expected in RUNNER)


def test_every_kind_has_an_example():
    assert {*FATAL, "uncaught_exception"} == set(KINDS)  # test_tracebacks.py has the last


@pytest.mark.parametrize(
    "line",
    [
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
        "INFO If you are running out of memory, consider decreasing `gpu_memory_utilization`.",
        "WARNING [autotune.py:1] Skipping a tactic: CUDA out of memory",
        "x.py:3: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old",
        "INFO Received request cmpl-1: prompt: 'why is it an illegal memory access?', params: ...",
        "ERROR [serving.py:7]     except torch.OutOfMemoryError:",
        "ERROR [serving.py:7] ValueError: This model's maximum context length is 2048 tokens.",
        "WARNING Sequence group 1 is preempted because there is not enough KV cache space.",
        "ERROR Worker VllmWorkerProcess pid 77 died, exit code: -15",
        "WARNING Found ulimit of 9. This can cause errors like `OSError: [Errno 24] Too many open files`.",
        "WARNING This backend may cause an illegal memory access with long inputs",
        "Disabling fusion to avoid an illegal memory access",
        "Search for `cudaErrorMemoryAllocation' in https://docs.example for more information.",
        "CUDA kernel errors might be asynchronously reported at some other API call",
        'time=1 level=DEBUG msg="llama runner terminated" error="signal: killed"',
        "(Worker pid=3)     raise RuntimeError('CUDA error: an illegal memory access')",
        "INFO # GPU blocks: 1024, # CPU blocks: 0",
        "NCCL INFO NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object file",
        "amdgpu 0000:03:00.0: amdgpu: 0 uncorrectable hardware errors detected in umc block",
        "[TensorRT-LLM][ERROR] Assertion failed: the prompt is too long (/src/a.cpp:12)",
        "error from HF API, response code: 404, data: {}",
        f"{SLURM} ***",
        f"{SLURM} DUE TO TASK FAILURE ***",
    ],
)
def test_a_harmless_line_stays_harmless(line):
    assert kind(line) is None
    assert kind(line, ILLEGAL) == "illegal_memory_access"


def test_the_cause_outranks_its_consequences_wherever_it_stands():
    nccl = "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp"
    assert kind(DEAD, nccl, *["noise"] * 2000, ILLEGAL, OUT_OF_MEMORY, DEAD) == "illegal_memory_access"


def test_a_death_is_explained_by_the_exception_that_follows():
    cause = "ERROR [core.py:1] ValueError: Model architectures ['X'] are not supported"
    lines = [
        "KeyError: 'earlier'",
        "EngineCore failed to start.",
        "Traceback:",
        cause,
        "OSError: later",
        DEAD,
    ]
    assert classify(lines) == crash_of("engine_death", cause)


@pytest.mark.parametrize(
    "life",
    [READY, "W sched_reserve: retrying without pipeline parallelism", "Avg generation throughput: 91.0"],
)
def test_running_out_of_memory_is_forgiven_if_the_engine_carries_on(life):
    assert kind(OUT_OF_MEMORY, life) is None
    assert kind(OUT_OF_MEMORY, life, DEAD) == "engine_death"
    assert kind(OUT_OF_MEMORY, DEAD, life) == "device_out_of_memory"
    assert kind(ILLEGAL, life) == "illegal_memory_access"


@pytest.mark.parametrize("earlier", [FATAL[name][0] for name in KINDS if KINDS[name].survivable])
@pytest.mark.parametrize("between", [[], [SERVED], [READY], ["EngineCore encountered a fatal error."]])
def test_a_survivable_line_does_not_hide_a_later_fatal_cause(earlier, between):
    for later in ("illegal_memory_access", "device_assert", "device_fault", "hardware_fault"):
        lines = [earlier, *between, FATAL[later][0], DEAD]
        assert classify(lines) == classify(lines, only_fatal=True) == crash_of(later, FATAL[later][0])


@pytest.mark.parametrize("later", [name for name in FATAL if name not in RUNNER])
def test_the_runner_is_not_blamed_for_what_came_after_the_engine_served_again(later):
    assert kind(DISK_FULL, SERVED, FATAL[later][0]) == later


def test_a_survivable_line_still_explains_what_follows_from_it():
    assert kind(DISK_FULL, "Fatal Python error: Bus error", DEAD) == "disk_full"
    assert kind(DISK_FULL, SERVED) == "disk_full"  # of requests that failed meanwhile
    assert kind(DISK_FULL, OUT_OF_MEMORY, DEAD) == "device_out_of_memory"
    assert kind(OUT_OF_MEMORY, FATAL["collective_timeout"][0]) == "device_out_of_memory"
    assert kind(OUT_OF_MEMORY, SERVED, DEAD) == "device_out_of_memory"
    assert kind(OUT_OF_MEMORY, SERVED, "Segmentation fault") == "engine_death"


def test_a_hardware_fault_explains_a_crash_unless_the_engine_outlived_it():
    xid = FATAL["hardware_fault"][0]
    assert kind(xid, ILLEGAL) == kind(xid, SERVED, DEAD) == kind(xid, READY) == "hardware_fault"
    assert kind(xid, READY, ILLEGAL) == "illegal_memory_access"


@pytest.mark.parametrize("xid", [13, 31, 43, 45, 109, 480])
def test_an_xid_that_a_program_can_raise_stays_the_engines(xid):
    assert xid not in HARDWARE_XIDS
    assert kind(f"NVRM: Xid (PCI:0000:48:00): {xid}, pid=79") == "device_fault"


def test_a_survivable_line_is_not_made_fatal_by_a_requested_shutdown():
    assert classify([OUT_OF_MEMORY, "INFO:     Shutting down", DEAD], only_fatal=True) is None


def test_a_cpp_exception_is_explained_by_its_message():
    thrown = "terminate called after throwing an instance of 'std::runtime_error'"
    assert classify([thrown, "  what():  no such tensor"]).line == "what():  no such tensor"
    assert classify([thrown, "  what():  CUDA runtime error: x"], only_fatal=True).kind == "device_error"


@pytest.mark.parametrize(
    ("name", "expected", "words"),
    [
        ("fabric-802", "fabric_not_ready", "Error 802"),
        ("ollama-runner", "engine_death", "exit status 9"),
        ("sglang-pool", "no_room_for_kv", "Prefill out of memory"),
        ("turbomind-oom", "device_out_of_memory", "[TM][ERROR]"),
        ("uncaught-at-start", "uncaught_exception", "ImportError: "),
    ],
)
def test_other_engines_logs_are_recognized(name, expected, words):
    crash = classify(read_lines(Path(__file__).with_name("samples") / f"{name}.log"))
    assert crash.kind == expected
    assert words in crash.line


@pytest.mark.parametrize("cancelled", FATAL["job_cancelled"])
@pytest.mark.parametrize("before", [[], ["INFO:     Shutting down"], [OUT_OF_MEMORY, SERVED]])
def test_slurm_is_to_blame_for_the_deaths_that_it_causes(before, cancelled):
    lines = [*before, cancelled, "Worker proc VllmWorker-0 died unexpectedly", DEAD, "OSError: no pipe"]
    assert classify(lines, only_fatal=True) == crash_of("job_cancelled", cancelled)


def test_a_time_limit_hides_no_crash_that_came_before_it():
    time_limit = f"{SLURM} DUE TO TIME LIMIT ***"
    assert kind(DEAD, time_limit) == kind("Segmentation fault", time_limit) == "engine_death"
    assert kind(OUT_OF_MEMORY, time_limit) == "device_out_of_memory"
    assert kind(time_limit, ILLEGAL) == "illegal_memory_access"


def test_a_lost_node_explains_what_its_peers_said_before():
    lost = FATAL["job_cancelled"][0]
    assert kind(FATAL["collective_timeout"][0], DEAD, lost) == "job_cancelled"
    assert kind(ILLEGAL, lost) == "illegal_memory_access"


@pytest.mark.parametrize(
    "complaint",
    [
        "failed to create fsnotify watcher: too many open files",
        'failed to watch file "/var/log/pods/a/0.log": no space left on device',
    ],
)
def test_the_kubelets_trouble_with_following_a_log_is_not_the_engines(complaint):
    assert kind(complaint) is None
    assert classify([complaint, DEAD]) == classify([complaint + DEAD]) == crash_of("engine_death", DEAD)


def test_failed_health_checks_are_a_hang_unless_the_engine_recovers():
    assert kind(NO_HEARTBEAT, "SIGTERM received. Draining requests") == "hang"
    assert kind(NO_HEARTBEAT, "Decode batch, gen throughput (token/s): 91.0") is None
    assert classify([NO_HEARTBEAT], only_fatal=True) is None


def test_sglangs_soft_watchdog_only_reports():
    soft, hard = (
        f"Scheduler watchdog timeout (self.watchdog_timeout=30.0, self.soft={s})" for s in (True, False)
    )
    assert classify([soft], only_fatal=True) is None
    assert kind(soft, "Decode batch, gen throughput (token/s): 91.0") is None
    assert classify([soft, hard], only_fatal=True) == crash_of("hang", hard)


def test_of_a_killed_scheduler_the_line_with_its_exit_code_is_shown():
    killed = "Subprocess scheduler_0 (pid=7) crashed with exit code -9. Triggering SIGQUIT for cleanup..."
    after = "SIGQUIT received. signum=None, frame=None. It usually means one child failed."
    assert classify([killed, after]) == crash_of("engine_death", killed)
    thrown = "ValueError: shapes differ"
    assert classify(["Scheduler hit an exception: Traceback", thrown, killed, after]).line == thrown


def test_an_outage_of_the_hub_explains_the_abort_that_follows():
    thrown = "terminate called after throwing an instance of 'std::runtime_error'"
    assert (
        kind(thrown, f"  what():  {FATAL['hub_unreachable'][1]}", "Aborted (core dumped)")
        == "hub_unreachable"
    )


def test_a_core_dump_names_its_kernel():
    dump = [
        f"{DUMP}WARP_ILLEGAL_ADDRESS (14)",
        *["[01:02:03.5] coredump: SM 1/132 has finished state collection"] * 600,
        "[01:02:03.6] coredump:   #0\t0x7f00\t_Z9my_kernelPi",
        "[01:02:03.6] coredump:   #1\t0x7f10\t_Z6callerv",
        "Aborted (core dumped)",
    ]
    line = f"{dump[0]} #0 0x7f00 _Z9my_kernelPi"
    assert classify(dump, only_fatal=True) == crash_of("illegal_memory_access", line)


def test_a_dead_event_loop_is_fatal_though_its_server_still_answers():
    died = "[TRT-LLM] [E] Error in event loop: "
    assert classify([died, "AssertionError", SERVED], only_fatal=True).line == "AssertionError"
    assert classify([f"{died}CUDA out of memory", READY], only_fatal=True).kind == "device_out_of_memory"


def test_an_idle_statistics_line_is_no_sign_of_life():
    assert kind(OUT_OF_MEMORY, "Avg generation throughput: 0.0 tokens/s") == "device_out_of_memory"


@pytest.mark.parametrize(
    "stop", ["INFO:     Shutting down", "INFO [shutdown] API server: shutdown triggered", "KeyboardInterrupt"]
)
def test_dying_on_request_is_no_crash(stop):
    died = "ERROR Worker proc VllmWorker-0 died unexpectedly, shutting down executor."
    assert kind(stop, died, DEAD) is None
    assert kind(died, stop) == "engine_death"
    assert kind(stop, died, ILLEGAL) == "illegal_memory_access"
    assert kind(stop, died, "INFO Initializing a V1 LLM engine (v0.32.0)", DEAD) == "engine_death"


def test_a_long_line_is_cut_around_its_signature():
    line = classify([f"{'x' * 5000} {ILLEGAL} {'y' * 5000}"]).line
    assert ILLEGAL in line
    assert len(line) < 500


def test_transformers_without_the_hubs_kernels_is_the_runners_fault():
    """Recorded on an H100."""
    crash = classify(read_lines(ROOT / "tests/captures/transformers-5.27.1-h100-no-hub.log"))
    assert (crash.kind, crash.runner_fault) == ("hub_unreachable", True)
    assert "kernels-community/rotary" in crash.line


def test_a_recorded_vllm_is_healthy_up_to_its_crash():
    """Before it, the log warns of open files and has a caught exception."""
    lines = list(read_lines(ROOT / "tests/captures/vllm-0.32.0-worker-killed.log"))
    crashed_at = next(index for index, line in enumerate(lines) if "Segfault encountered" in line)
    assert [end for end in range(crashed_at + 1) if classify(lines[:end])] == []
    assert classify(lines, only_fatal=True).line == lines[crashed_at]


@pytest.mark.parametrize("passing", [FULL_CONTEXT, NO_HEARTBEAT])
def test_a_fatal_symptom_names_the_crash_rather_than_a_passing_one_before_it(passing):
    assert classify([passing, ABORT]).line == ABORT


def test_the_sieves_lines_name_the_same_fatal_crash_as_all_lines():
    random = Random(0)
    routine = [FULL_CONTEXT, OUT_OF_MEMORY, DISK_FULL, SERVED, SERVED, SERVED, READY, "a line"]
    for _ in range(300):
        lines = [*random.choices(routine, k=30), random.choice([ABORT, ILLEGAL, DEAD]), SERVED, ABORT]
        sieve = CrashSieve()
        kept = [one for line in lines for one in sieve.sift(f"{line}\n")]
        assert classify(kept) == classify(lines), lines


def test_the_sieve_gives_a_repeated_fault_once():
    flood = f"{FULL_CONTEXT}\n{SERVED}\n" * 1000
    assert list(CrashSieve().sift(flood)) == [FULL_CONTEXT, SERVED]
