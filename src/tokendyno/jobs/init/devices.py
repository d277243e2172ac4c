"""The hardware that a pasted command runs on: which kind, how many devices, and on how many hosts."""

import re

from tokendyno.common.errors import InputError
from tokendyno.engines import ENGINES
from tokendyno.engines.options import given, given_number, without
from tokendyno.jobs.init.draft import Draft

# In the words of the image's name, of the variables' names and of the devices. The first that matches counts.
_SIGNS = {
    "a TPU": r"tpu",
    "AWS Neuron": r"neuronx?",
    "an Ascend NPU": r"ascend|npu",
    "an Intel GPU": r"xpu|ze affinity|server intel",
    "amd": r"rocm\d*|rocr|hip|hsa|mi3\d+x?",
    "gaudi": r"gaudi\d?|habana|hpu",
    "nvidia": r"(cuda|nvidia) visible|server cuda\d*",
    "cpu": r"(vllm|openai|use|device) cpu|device none",
}
_SUPPORTED = ("cpu", "amd", "gaudi", "nvidia")
_SPREADING = ("llamacpp", "tgi", "tgi-gaudi")  # over all the devices that they are granted
_MOST_ON_A_HOST = 8
_OWN_DEPLOYMENT = "start it yourself and give the target a `url`, as docs/own-deployments.md shows"


def settle_accelerator(draft: Draft) -> None:
    keys, target = draft.keys, draft.as_target()
    names = [name for name, value in draft.variables.items() if value not in ("", "-1")]
    text = " ".join([keys.get("image", ""), *names, f"device {given(target, '--device') or ''}"])
    words = " ".join(re.findall(r"[a-z\d]+", text.lower()))
    shown = next((kind for kind, sign in _SIGNS.items() if re.search(rf"\b({sign})\b", words)), None)
    if shown not in (None, *_SUPPORTED):
        raise InputError(f"the command is for {shown}, on which tokendyno starts no engine", _OWN_DEPLOYMENT)
    if (layers := given(target, ENGINES[target.engine].layers_option)) and not shown:
        shown = "cpu" if layers == "0" else "nvidia"
    draft.accelerator = draft.accelerator or shown
    if keys["engine"] == "tgi" and draft.accelerator == "gaudi":
        keys["engine"] = "tgi-gaudi"


def settle_devices(draft: Draft, *, on_cpu: bool, in_cluster: bool) -> None:
    """Those that the arguments use."""
    keys, engine = draft.keys, ENGINES[draft.keys["engine"]]
    spreads = keys["engine"] in _SPREADING
    target = draft.as_target().replace(devices=(draft.granted or 1) if spreads else 1)
    used = engine.parallelism(target).devices
    nodes = given_number(target, "--nnodes -n" if keys["engine"] == "vllm" else "--nnodes") or 1
    if used > 1:
        keys["devices"] = used
    if nodes > 1 and not (in_cluster and "image" in keys):
        problem = f"the command is one of {nodes} nodes, which tokendyno can start only in a cluster"
        raise InputError(problem, f"give a `docker run` line and --kubernetes; or {_OWN_DEPLOYMENT}")
    if nodes > 1:
        keys |= {"nodes": nodes, "args": without(keys["args"], engine.rank_options)}
        draft.leave_out("the options for its ranks", "with `nodes`, each Pod is told its own")
    elif used > _MOST_ON_A_HOST or given(target, "--distributed-executor-backend") == "ray":
        draft.assume(f"one host has all the devices ({used}); if not, {_OWN_DEPLOYMENT}")
    if draft.granted and draft.granted > used:
        unused = f"{draft.granted - used} of the {draft.granted} devices"
        draft.leave_out(unused, "the arguments do not use them")
    elif spreads and used == 1 and not draft.granted and not on_cpu:
        draft.leave_out("any further devices", "this engine would spread over all of a host's; set `devices`")
