"""What a span's name says: which row it belongs to, and whether it is a wait or a collective."""

import re

from tokendyno.analysis.profiles.steps import read_mark
from tokendyno.data.traces import Kind, Label

BETWEEN_OPERATORS = "(Python between the operators of a step)"

# These change from build to build while the code stays the same.
_TRITON_NUMBER = re.compile(r"^(triton_\w+)_\d+$")
_LAYER_NUMBER = re.compile(r"^(nn\.Module: \w+)_\d+$")
_LINE_NUMBER = re.compile(r"\(\d+\)(?=: )")
_INSTALL_FOLDER = re.compile(r"^.*/(site-packages|dist-packages|lib/python3\.\d+)/")
_OWN_FOLDER = re.compile(r"^/[^:]*/")  # each revision of a bisect has its own

_TEMPLATE = re.compile(r"\w<")
_WAIT = re.compile(
    r"<built-in (method|function) "
    r"(acquire|accept|get of _queue|poll|read|recv|recv_into|sched_yield|select|sleep|wait|waitpid)\b"
    r"|(^|/)zmq/sugar/(poll\.py\S* poll|socket\.py\S* recv_multipart)$"  # compiled code does their waiting
)
_DEVICE_WAIT = re.compile(r"(cu|cuda|hip)(Ctx|Device|Event|Stream)Synchronize")
# A sampler skips threads that sleep, but not those that spin or have just been woken.
# An engine's own `recv_requests` or `select` is work, so common words count only in these modules.
_WAITING_MODULES = (
    r"(zmq|multiprocessing|concurrent|asyncio)/\S*|(queue|selectors|shm_broadcast|socket|threading)\.py"
)
_WAITING_WORDS = r"_?recv\w*|_?poll|acquire\w*|select|sleep|wait|memory_fence"
_SAMPLED_WAIT = re.compile(
    rf"(^|/)({_WAITING_MODULES}): (\S*\.)?({_WAITING_WORDS})$"
    r"|(^|: |\.)(\w*sched_yield|synchronize)$"
    r"|^(recv|poll|select|do_spin|do_wait|ggml_barrier|ggml_graph_compute_poll_for_work"
    r"|gomp_\w*wait\w*|__?kmp_\w*(wait|barrier)\w*)([<(.].*)?$"
)
_COLLECTIVE = re.compile(
    r"(?i)[nr]ccl|gloo|c10d::|all_?(reduce|gather|to_?all)|reduce_?scatter|cross_device_reduce|deep_ep::"
)


def row_label(label: Label) -> Label:
    """Spans with the same result make one row."""
    if read_mark(label):
        return Label(Kind.ANNOTATION, BETWEEN_OPERATORS)
    name = _TRITON_NUMBER.sub(r"\1", label.name)
    if label.kind is Kind.KERNEL:
        name = _without_template(name)
    elif label.kind in (Kind.FUNCTION, Kind.SAMPLED):
        name = _LAYER_NUMBER.sub(r"\1", name)
        name = _LINE_NUMBER.sub("", name)
        name = _INSTALL_FOLDER.sub("", name)
        name = _OWN_FOLDER.sub("", name)
    return Label(label.kind, name)


def _without_template(name: str) -> str:
    """`void scale<float, 4>(float*)` becomes `scale`. The parameters go too, as they repeat the types."""
    if not _TEMPLATE.search(name):
        return name
    outside, depth = [], 0
    for character in name.replace("(anonymous namespace)::", ""):
        if character in "<(":
            depth += 1
        elif character in ">)":
            depth -= 1
        elif depth == 0:
            outside.append(character)
    words = "".join(outside).split()  # a return type may come first
    return words[-1] if words and depth == 0 else name


def is_wait(label: Label) -> bool:
    return label.kind is Kind.FUNCTION and bool(_WAIT.search(label.name))


def mirrors_other_work(label: Label) -> bool:
    """A wait for a device or another thread, whose own rows have that time."""
    if label.kind is Kind.SAMPLED:
        return bool(_SAMPLED_WAIT.search(label.name))
    return label.kind is Kind.DRIVER_CALL and bool(_DEVICE_WAIT.match(label.name))


def is_collective(name: str) -> bool:
    return bool(_COLLECTIVE.search(name))
