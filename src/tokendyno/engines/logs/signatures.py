"""What each kind of crash looks like in a log, and what to do about it."""

from functools import partial
from typing import NamedTuple

from tokendyno.common.text import STOP_MARK


class Kind(NamedTuple):
    remedy: str
    causes: tuple[str, ...] = ()
    symptoms: tuple[str, ...] = ()  # say how a process ended, but perhaps not why
    aftermath: tuple[str, ...] = ()  # say only that it did
    passing: tuple[str, ...] = ()  # symptoms that an engine can outlive, of a kind that is otherwise fatal
    runner_fault: bool = False
    survivable: bool = False  # engines also log these lines and carry on
    secondary: bool = False  # also what the other ranks log when one has run out of memory


_runner_trouble = partial(Kind, runner_fault=True, survivable=True)

# From NVIDIA's Xid catalogue: faults of the device itself. The others, such as 13, 31, 43 and 45, can follow
# from what a program does.
HARDWARE_XIDS: frozenset[int] = frozenset(
    (
        *(48, 63, 64, 92, 94, 95, 140, 156, 157, 171, 172),  # memory
        *(74, 121, 136, 144, 145, 146, 147, 148, 149, 150),  # NVLink, and the link to the CPU
        *(54, 79),  # power and the bus
        *(62, 110, 119, 120, 143, 158),  # the device's own controllers and their firmware
    )
)
NOTICE_XIDS = frozenset((63, 92, 94, 121))  # of those, the ones that a device corrects or contains
_HARDWARE_XID = "|".join(map(str, sorted(HARDWARE_XIDS)))

# How engines and libraries begin to report an error of a device's runtime.
_RUNTIME = r"\b(?:CUDA|HIP|ROCm|Vulkan|XPU|SYCL|cuBLAS|cuDNN|rocBLAS|hipBLAS(?:Lt)?)"
_RUNTIME_ERROR = rf"{_RUNTIME}(?: runtime| driver| kernel)?(?: API| call)? (?:error|failure)\b"
_DUMP = r"Detected an exception of type CUDBG_EXCEPTION_"  # CUDA's driver, as it dumps core
_OUTAGE = r"(?:\w+ error ')?(?:429|5\d\d)\b"  # an HTTP status, as requests and httpx word it

# Where one line matches two kinds, the earlier kind wins.
KINDS = {
    "hardware_fault": Kind(
        "repeat on another runner; on this one, read `dmesg` and `nvidia-smi -q`, then reset the device",
        causes=(
            rf"NVRM: Xid \([^)]*\): (?:{_HARDWARE_XID})\b",
            r"fallen off the bus|GPU is lost\b|GPU requires reset",
            r"uncorrectable (?:ECC|NVLink) error (?:encountered|detected)",
            r"(?:cuda|hip)_?Error_?(?:ECC|NVLink)_?(?:Un|Not)correctable",
            r"amdgpu.* [1-9]\d* (?:new )?uncorrectable hardware errors",
        ),
        runner_fault=True,
    ),
    "job_cancelled": Kind(
        "run again; if Slurm keeps ending the job, raise its `--time` or choose another partition",
        # The other ranks fail before Slurm misses a node. CANCELLED, below, has its other reasons.
        causes=(r"CANCELLED AT \S+ DUE TO NODE FAILURE", r"srun: error: Node failure on "),
        runner_fault=True,
    ),
    "shared_memory_full": _runner_trouble(
        "enlarge /dev/shm on the runner, or remove what dead processes left there",
        causes=(
            r"Error while (?:creating|attaching to) shared memory segment",
            r"NCCL WARN .*posix_fallocate failed",
            r"/dev/shm.*No space left on device|No space left on device.*/dev/shm",
            r"insufficient (?:shared memory|space in /dev/shm)",
        ),
    ),
    "disk_full": _runner_trouble(
        "free disk space under the Hub cache, Docker's data folder and /tmp",
        causes=(r"No space left on device", r"Disk quota exceeded"),
    ),
    "too_many_open_files": _runner_trouble(
        "raise `ulimit -n` on the runner, or Docker's `default-ulimits`; if it is high, look for a leak",
        causes=(r"Too many open files",),
    ),
    "gated_model": _runner_trouble(
        "accept the model's licence on the Hub, and set HF_TOKEN on the runner to a token of that account",
        causes=(r"trying to access a gated repo", r"Cannot access gated repo", r"GatedRepoError: "),
        symptoms=(r"error from HF API, response code: 40[13]\b",),
    ),
    "hub_unreachable": _runner_trouble(
        'check the way to the Hub; if the engine needs more than was fetched, set HF_HUB_OFFLINE: "0"',
        symptoms=(
            r"Error: We couldn't connect to 'https://huggingface\.co'",
            r"(?:LocalEntryNotFoundError|OfflineModeIsEnabled|IncompleteSnapshotError): ",
            r"is not available in the local cache and Hugging Face Hub is in offline mode",
            rf"(?:HfHubHTTPError|error from HF API, response code): {_OUTAGE}",
            rf"HTTP(?:Status)?Error: {_OUTAGE}.*huggingface\.co|huggingface\.co\S*: status code {_OUTAGE}",
            r"\w(?:Error|Timeout): .{0,40}HTTPSConnectionPool\(host=\W+(?:huggingface|\S+\.hf)\.co\b",
        ),
    ),
    "driver_too_old": _runner_trouble(
        "update the runner's driver, or use an image built for an older CUDA",
        causes=(
            r"unsatisfied condition: cuda>=",
            r"driver on your system is too old",
            r"CUDA driver version is insufficient",
            r"unsupported display driver / cuda driver combination",
            r"forward compatibility was attempted on non supported HW",
            r"PTX was compiled with an unsupported toolchain",
            r"Driver/library version mismatch",
        ),
    ),
    "fabric_not_ready": _runner_trouble(
        "start `nvidia-fabricmanager` on the runner, in the same version as the driver",
        causes=(r"system not yet initialized", r"cuda_?Error_?System_?Not_?Ready", r"CUDA error:? 802\b"),
    ),
    "no_device": _runner_trouble(
        "run `tokendyno doctor`: the engine sees no device",
        causes=(
            r"could not select device driver",
            r"No (?:CUDA|HIP) GPUs are available",
            r"no (?:CUDA|ROCm)-capable device is detected",
            r"Found no NVIDIA driver on your system",
            r"RuntimeError: Failed to infer device type",
        ),
    ),
    "device_withdrawn": _runner_trouble(
        "set `cdi: true` on the hardware: `systemctl daemon-reload` takes away GPUs that --gpus granted",
        causes=(r"Failed to initialize NVML: Unknown Error",),
    ),
    "device_busy": _runner_trouble(
        "end whatever else holds the device; `tokendyno clean` removes leftovers of dead runs",
        causes=(
            r"on startup is less than desired GPU memory utilization",
            r"(?:is|are) busy or unavailable",
            r"Device acquire failed",
            r"memory capacity is unbalanced\. Some GPUs may be occupied",
        ),
    ),
    "port_taken": _runner_trouble(
        "run again, or end whatever listens on a port that the target fixes",
        causes=(r"address already in use", r"EADDRINUSE", r"couldn't bind HTTP server socket"),
    ),
    "illegal_memory_access": Kind(
        "a kernel bug: `tokendyno shrink` finds a small case, and names the kernel by a core dump",
        causes=(
            r"illegal memory access",
            rf"{_RUNTIME_ERROR}.*(?:misaligned address|an illegal instruction)",
            r"\[(?:CUDA|HIP)\]: (?:misaligned address|an illegal instruction)",
            r"(?:cuda|hip)_?Error_?(?:Illegal_?(?:Address|Instruction)|Misaligned_?Address)",
            r"HSA_STATUS_ERROR_(?:MEMORY_APERTURE_VIOLATION|ILLEGAL_INSTRUCTION)",
            rf"{_DUMP}\w+_(?:ADDRESS|ILLEGAL_INSTRUCTION)",
        ),
    ),
    "device_assert": Kind(
        "often an index or token id out of range; `tokendyno shrink` names the kernel",
        # Without "triggered" this would match a hint that follows every CUDA error.
        causes=(
            r"device-side assert triggered",
            r"thread: \[\d+,\d+,\d+\] Assertion .* failed",
            rf"{_DUMP}WARP_ASSERT",
        ),
    ),
    "no_room_for_kv": Kind(
        "lower `context_length` or the batch size, or give the engine more memory or more devices",
        causes=(
            r"No available memory for the cache blocks",
            r"larger than the available KV cache memory",
            r"Error: .*(?:exceeds|larger than) (?:the )?available \w+ cache",  # such as Mamba's
            r"larger than the maximum number of tokens that can be stored in KV cache",
            r"leave no GPU memory for the KV cache",
            r"Not enough memory\. Please try to increase --mem-fraction-static",
            r"# (?:GPU|cuda) blocks: 0,",
            r"Error: (?:Prefill |Decode )?out of memory\. Try to lower your batch size",  # SGLang's KV pool
        ),
        passing=(r"Context size has been exceeded",),  # llama.cpp fails the open requests, and goes on
    ),
    "host_out_of_memory": Kind(
        "raise `limits.memory` or free memory on the runner; if use grows in a soak, the engine leaks",
        causes=(
            r"out of memory: Killed process",
            r"oom-kill(?::|er)",
            r"OOMKilled\W{1,4}true",
            r"Reason: +OOMKilled",
            r"DefaultCPUAllocator: (?:can't allocate|not enough) memory",
            r"std::bad_alloc",
            r"\bMemoryError(?::|$)",
            r"\[Errno 12\] Cannot allocate memory",
            r"due to (?:the node running low on memory|memory pressure)",
            r"ggml_aligned_malloc: insufficient memory",
        ),
        survivable=True,
    ),
    "device_out_of_memory": Kind(
        "lower the engine's share of device memory, batch size or prefill budget, or use more devices",
        causes=(
            rf"(?:{_RUNTIME} |\[(?:CUDA|HIP)\]: |{_RUNTIME_ERROR}.*)out of memory",
            r"OutOfMemoryError(?::|$)",
            r"(?:cuda|hip)Malloc failed",
            r"(?:cuda|hip)_?Error_?(?:Out_?Of_?Memory|MemoryAllocation)|(?:BLAS|DNN)_STATUS_ALLOC_FAILED",
            r"Out_?Of_?Device_?Memory|Device memory allocation of size \d+ failed",
            r"(?:unable|failed) to allocate (?:CUDA|ROCm|Vulkan|Metal|SYCL)\d* buffer",
            r"PT_DEVMEM Allocation failed",
            r"Not enough memory to handle \d+ (?:prefill|total) tokens",
        ),
        survivable=True,
    ),
    "collective_timeout": Kind(
        "one rank stopped answering: read its last lines, and run again with NCCL_DEBUG=INFO in `env`",
        causes=(r"Watchdog caught collective operation timeout",),
        symptoms=(r"Timed out waiting \d+ms for (?:send|recv) operation", r"DistStoreError: Timed out"),
        secondary=True,
    ),
    "device_fault": Kind(
        "usually a kernel bug: bisect, unless the runner's `dmesg` shows a fault of the hardware",
        causes=(
            r"Memory access fault by GPU",
            r"HW Exception by GPU",
            r"\bGPU Hang\b",
            r"NVRM: Xid \(",
            _DUMP,
            r"amdgpu.*(?:\] (?:no-retry |retry )?page fault|GPU fault detected)",
            r"amdgpu.*(?:ring \S+ timeout|GPU reset begin)",
            rf"{_RUNTIME_ERROR}.*(?:unspecified launch failure|launch timed out)",
            r"aborting with error ?: HSA_STATUS_ERROR_(?:EXCEPTION|MEMORY_FAULT)",
            r"Error_?Device_?Lost|DeviceLostError|device lost on Vulkan",
        ),
    ),
    "unsupported_on_device": Kind(
        "choose a quantization, dtype or image that this device supports, or exclude the entry",
        causes=(
            r"Error: .*Min(?:imum)? capability: \d+",
            r"Bfloat16 is only supported on GPUs with compute capability",
            r"no kernel image is available for execution",
            r"Failed to find a kernel that can implement",
        ),
        survivable=True,
    ),
    "bad_arguments": Kind(
        "fix the target's `args`; for an old build whose image tag has no version, set `engine_version`",
        causes=(
            r"error: (?:unrecognized arguments|invalid argument|argument -[\w/-]+): ",
            r"error: (?:unexpected argument|invalid value|the argument) '",
            r"error while handling argument",
            r"No such option:? '?-",
            r"Error: ArgumentValidation\(",
            r"the model could not be imported: ",  # by our script for Ollama
        ),
    ),
    "collective_error": Kind(
        "run again with NCCL_DEBUG=INFO in `env`, and check the links between the devices",
        symptoms=(r"NCCL error(?::| in)", r"DistBackendError: ", r"nccl(?:System|Internal|Remote)Error: "),
    ),
    "device_error": Kind(
        "the device's runtime refused an operation: the log's first traceback shows which",
        symptoms=(
            rf"{_RUNTIME_ERROR}(?::| in | at | \(?\d| ['(]| \S+:\d|$)",
            r"Error \[(?:CUDA|HIP)\]: ",
            r"(?:CUDA|HSA_STATUS|VK)_ERROR_[A-Z]|(?:BLAS|DNN)_STATUS_\w*(?:FAILED|ERROR|NOT_|INVALID)",
            r"\bvk::\w+Error\b|\bvk::[\w:]+: Error|ggml_vulkan: .*(?:\berror\b|creation failed)",
            r"FATAL ERROR :: MODULE:",
            r"Error: .*synStatus",
        ),
        survivable=True,
    ),
    "hang": Kind(
        "see where the engine waits with `py-spy dump`; if it is only slow, raise `deadlines.progress_s`",
        symptoms=(
            r"RPC call to \w+ timed out",
            r"Engine iteration timed out",
            r"watchdog timeout \([^,)]*(?:\)|, self\.soft=False)",
        ),
        passing=(
            r"Health check failed\. Server couldn't get a response",
            r"watchdog timeout \(.*self\.soft=True",  # it only reports
        ),
    ),
    "engine_death": Kind(
        "read the engine's log up to the crash; if signal 9 ended it, look for the OOM killer in `dmesg`",
        symptoms=(
            r"Segfault encountered|Segmentation fault|Fatal Python error: ",
            r"(?:Aborted|Illegal instruction|Bus error) +\(core dumped\)",
            r"SIGSEGV: segmentation violation|SIGABRT: abort|SIGILL: illegal instruction",
            r"Caught signal (?:7|11)\b",
            r"(?:terminated with|exited on) signal (?:SIG(?:SEGV|ABRT|KILL|BUS|ILL)|(?:4|6|7|9|11)\b)",
            r"terminate called without an active|terminating (?:due to|with) uncaught exception",
            r"GGML_ASSERT[:(]|\.(?:c|cpp|cu):\d+: fatal error",
            r":\d+: .*: Assertion \W.* failed|Assertion failed: .* \(\S+: \w+: \d+\)",  # glibc's, musl's
            r"(?:^|\] |\) )(?:\w+\(\): (?:invalid|corrupted|double free)|double free or corruption)",
            r"^corrupted (?:size vs|double-linked list)",
            r"\*\*\* (?:stack smashing|buffer overflow) detected",
            r"error loading model: ",
            r"died unexpectedly|ActorDiedError: ",
            r"Subprocess \S+ \(pid=\d+\) crashed with exit code (?:[1-9]|-[4-9]|-11)",
            r"pid \d+ died, exit code: (?:[1-9]|-[4-9]|-11)\b",  # -15 ends every orderly shutdown
            r"^Killed$|line \d+: +\d+ Killed ",
            r"Shard process was signaled to shutdown with signal",
            r"The engine of \S+ died: ",
            r"(?:runner|llama-server) process (?:has terminated|no longer running)",
            r"model runner has unexpectedly stopped|ERROR.*llama runner terminated",
        ),
        aftermath=(
            r"EngineCore (?:encountered a fatal error|failed to start|hit an exception)",
            r"Exception in worker \w+ while processing method",
            r"WorkerProc (?:failed to start|hit an exception|initialization failed)",
            r"EngineDeadError|Engine loop has died|Engine background task failed",
            r"is already dead, terminating server process",
            r"Engine (?:process failed to start|core initialization failed)",
            r"Shard \d+ (?:failed to start|crashed)|Webserver Crashed|Method \w+ encountered an error",
            r"text_generation_\w*client.*Server error: (?:error trying to connect|transport error)",
            r"Scheduler hit an exception|Received sigquit from a child process|SIGQUIT received",
            r"Capture cuda graph failed",
            r"Error in event loop:|Failed to initialize executor|Executor worker returned error",
            r"exiting due to model loading error",
            r"scheduler is dead|Child process unexpectedly failed",
            r"terminate called after throwing",  # the next line says what
        ),
    ),
    # It has no pattern: tracebacks.py finds it by its place at the end of the log.
    "uncaught_exception": Kind("read the traceback above this line; if an earlier build works, bisect"),
}

STARTING = (
    r"vLLM API server version|non-default args: ",
    r"Initializing an? (?:V\d )?LLM engine",
    r"server_args=",
    r"text_generation_launcher: Args",
    r"main: loading model",
)
READY = (
    r"Application startup complete",
    r"server is fired up and ready",
    r"server is listening on",
    r"text_generation_router.*: Connected",
)
CARRYING_ON = (
    r"retrying without pipeline parallelism",
    r"(?:generation throughput|gen throughput \(token/s\)): [1-9]",
    r"initializing(?: slots)?, n_slots",
)
# Weaker than those: a server also answers 200 to a stream whose engine has just failed.
SERVED = (
    r'POST /\S+ HTTP/[\d.]+\\?" 200\b',
    r"request: POST \S+ \S+ 200\b|stop processing: n_",
    r"srv +update: +- prompt 0x",  # llama.cpp's prompt cache, which it lists as it takes a request
    r"text_generation_router.*: Success",
    r"\[GIN\] .*\| 200 \|.* POST ",
)
ASKED_TO_STOP = (
    STOP_MARK,
    r"INFO: +Shutting down$",
    r"Shutting down FastAPI HTTP server",
    r"\[shutdown\] .*(?:SIGTERM|SIGINT|shutdown triggered)",
    r"KeyboardInterrupt",
    r"SIGTERM received(?:\.| at)",
    r"Throughput: [\d.]+ requests/s",  # the last words of vLLM's offline benchmark
    r"Terminating webserver|signal received, starting graceful shutdown",
)
# Slurm ends the job. That explains what follows, but no crash before it. A cancellation without one of these
# reasons is our own `stop`, or follows from a task that failed.
CANCELLED = (r"CANCELLED AT \S+ DUE TO (?:PREEMPTION|TIME LIMIT|JOB REQUEUE)",)
# The kubelet puts its own trouble with following a log into that log, and ends it with no line break.
KUBELET_ERROR = (
    r'failed to (?:create fsnotify watcher|watch file "[^"]*"): '
    r"(?:too many open files|no space left on device)"
)
# Lines that hold a signature but report no failure: source code in a traceback, and a hint that follows one.
QUOTING = (r"(?:^|\] |: |\) ) {2,}(?:raise|except|return|if) ", r"Search for `\w+' in http")
# A signature after one of these is a diagnostic message, or tells what could happen.
NO_REPORT = (
    r"^.{0,120}\b(?:DEBUG|TRACE)\b|^[\d.]+ D "
    r"|\b(?:(?:may|might|can|could) (?:cause|lead to|result in|trigger)|to (?:avoid|prevent)) [^.:]*$"
)
# A survivable signature after one of these marks was caught and handled.
HANDLED = r"(?<!NCCL )\b(?:WARN(?:ING)?|INFO|DEBUG)\b|[a-z]Warning: |\[W\d* |^[\d.]+ [WID] "
