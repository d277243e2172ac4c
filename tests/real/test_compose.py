"""The manual's Compose recipe, with real llama.cpp."""

import re

import pytest
import yaml

from tests.support.ports import free_port
from tests.support.real import ROOT

pytestmark = pytest.mark.real
MANUAL = (ROOT / "docs/own-deployments.md").read_text()
(RECIPE,) = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])["targets"].values()


def test_llamacpp_under_compose_is_set_against_another_image(
    dyno_project, docker_client, llamacpp_image, gguf_model, tokenizer_path
):
    project, port, model = dyno_project, free_port(), gguf_model("Q8_0", layers=2)
    base = docker_client.containers.create(llamacpp_image)
    slow = base.commit("tokendyno-test-unbatched", "1", changes="ENV LLAMA_ARG_UBATCH=1")
    base.remove()
    service = {
        "image": "${IMAGE}",
        "command": ["--model", str(model), "--port", str(port), "--threads", "1"],
        "network_mode": "host",
        "volumes": [f"{model}:{model}:ro"],
    }
    compose = {"name": f"tokendyno-{port}", "services": {"engine": service}}
    (project.folder / "perf_tests/compose.yaml").write_text(yaml.safe_dump(compose))
    target = {key: RECIPE[key] for key in ("env", "start", "stop", "workloads")}
    target |= {"engine": "llamacpp", "model": "smol", "tokenizer": str(tokenizer_path), "hardware": "cpu"}
    target |= {"url": f"http://127.0.0.1:{port}", "image": slow.tags[0], "metrics": "ttft_ms.p50"}
    prefill = {"prompts": 2, "input_tokens": 200, "output_tokens": 1, "concurrency": 1}
    project.write({"smol": target | {"max_rounds": 2}}, {"chat": prefill})
    try:
        project.tokendyno("run", f"--against={llamacpp_image}", expect=1)
    finally:
        slow.remove(force=True)
    assert project.outcomes == {"smol/cpu/chat": "regressed"}
    assert "server is listening" in project.logs
    ours = {"label": f"com.docker.compose.project={compose['name']}"}
    assert not docker_client.containers.list(all=True, filters=ours)
