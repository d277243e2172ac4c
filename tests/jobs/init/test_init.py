"""`tokendyno init` for one kind of hardware, and from commands as they are pasted."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tokendyno.cli import main

PASTED = Path(__file__).with_name("pasted")
COMPOSE = """
x-shared: &shared
  ipc: host
services:
  proxy: {image: nginx, ports: ["80:80"]}
  llm:
    <<: *shared
    image: registry.example/vllm:${TAG:-v0.32.0}
    entrypoint: [sh, -c]
    command:
      - vllm serve $$MODEL -tp 2 --seed 0123
    environment: {MODEL: org/m, FAST: true, LEVEL: 1.10, SITE: }
    volumes:
      - {type: bind, source: /srv/lora, target: /lora, read_only: true}
    ulimits: {memlock: {soft: -1, hard: -1}}
    healthcheck: {test: [CMD, "true"]}
    deploy:
      resources:
        limits: {memory: 64G}
        reservations:
          devices: [{driver: nvidia, device_ids: ["0", "1", "2"], capabilities: [gpu]}]
"""
DOCKER_RUN = r"""
# from the wiki; don't change it
$ sudo docker run -d --runtime nvidia --gpus '"device=0,1"' --restart=always \
    -v ~/.cache/huggingface:/root/.cache/huggingface \
    -v $HOME/lora:/lora:ro --mount type=bind,src=/srv/dumps,dst=/dumps -v cache:/cache \
    --env "HF_TOKEN=hf_abcdefghijklmnopqrstuvwxyz012345" -e VLLM_USE_DEEP_GEMM=1 \
    -e MY_API_KEY=hunter2hunter2 \
    -e NCCL_DEBUG -e SITE=$REGION -it -p8000:8000 --shm-size 16g --ulimit memlock=-1 --privileged -m 64GB \
    vllm/vllm-openai:v0.32.0 \
    --model Qwen/Qwen3-32B --host 0.0.0.0 --port=8000 -tp 2 --max-model-len 8192 --api-key sk-very-secret-1 \
    --speculative-config '{"method": "ngram", "note": "a; b # c"}' --seed $SEED 2>&1 | tee log
"""


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def run(*arguments, expect=0):
        status = main(["init", *arguments])
        said = "".join(capsys.readouterr())
        assert status == expect, said
        return said

    return run


def matrix():
    with open("perf_tests/matrix.yaml") as file:  # noqa: PTH123
        return yaml.safe_load(file)


def only_target():
    (target,) = matrix()["targets"].values()
    return {key: value for key, value in target.items() if key != "workloads"}


@pytest.mark.parametrize(
    "as_saved",
    [
        str.encode,
        lambda text: text.replace("\n", " \r\n").replace("run -d", "run\xa0-d").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_docker_run_becomes_a_target_and_nothing_is_dropped_unsaid(init, tmp_path, as_saved):
    command = [sys.executable, "-m", "tokendyno", "init", "--from", "-"]
    said = subprocess.check_output(command, input=as_saved(DOCKER_RUN)).decode()
    assert only_target() == {
        "engine": "vllm",
        "image": "vllm/vllm-openai:v0.32.0",
        "model": "Qwen/Qwen3-32B",
        "mounts": ["~/lora:/lora", "/srv/dumps:/dumps:rw"],
        "env": {
            "VLLM_USE_DEEP_GEMM": "1",
            "MY_API_KEY": "${MY_API_KEY}",
            "NCCL_DEBUG": "${NCCL_DEBUG}",
            "SITE": "${REGION}",
        },
        "docker_args": ["--shm-size=16g", "--ulimit=memlock=-1"],
        "limits": {"memory": "64G"},
        "context_length": 8192,
        "args": ["-tp", "2", "--speculative-config", '{"method": "ngram", "note": "a; b # c"}'],
        "devices": 2,
        "hardware": "h100",
    }
    left_out = (
        "--detach --restart huggingface /cache HF_TOKEN --publish --privileged --host --port --api-key --seed"
    )
    assert all(f"{name}:" in said for name in left_out.split())
    everything = said + (tmp_path / "perf_tests/matrix.yaml").read_text()
    assert not any(secret in everything for secret in ("hf_abc", "hunter2", "sk-very"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("vllm serve org/m", {"engine": "vllm", "model": "org/m"}),
        ("vllm serve gpt2 --tensor-parallel 4", {"model": "gpt2", "devices": 4}),
        (
            r"vllm serve org/m --port 8000 \ -tp 4 \ --enforce-eager",
            {"args": ["-tp", "4", "--enforce-eager"]},
        ),
        ("vllm serve org/m -tp 4 $MORE --revision $REV", {"args": ["-tp", "4"]}),
        (
            "sudo -E docker run --gpus 1 -e VLLM_API_KEY=k vllm/vllm-openai serve org/m",
            {"api_key_env": "VLLM_API_KEY"},
        ),
        ("m=org/m\ndocker run --gpus 1 text-generation-inference --model-id $m", {"model": "org/m"}),
        ("A=$(cat f) B=${B:-1} vllm serve org/m", {"env": {"A": "${A}", "B": "1"}}),
        (
            "export A=1 && CUDA_VISIBLE_DEVICES=0,1,2,3 nohup vllm serve org/m -dp 2 -tp 2 &",
            {"devices": 4, "env": {"A": "1"}},
        ),
        (
            "/opt/v/bin/python -m vllm.entrypoints.openai.api_server --model org/m",
            {"command": ["/opt/v/bin/vllm"]},
        ),
        ("python3 -m sglang.launch_server --model-path org/m --tp 2", {"engine": "sglang", "devices": 2}),
        ("trtllm-serve org/m --tp_size 4 --max_seq_len 4096", {"devices": 4, "context_length": 4096}),
        (
            "docker run --gpus 2 ghcr.io/huggingface/text-generation-inference:3.3.5 --model-id org/m",
            {"engine": "tgi", "devices": 2},
        ),
        (
            "docker run --device /dev/kfd --entrypoint bash mine -c 'A=1 vllm serve org/m'",
            {"hardware": "mi300x", "env": {"A": "1"}},
        ),
        (
            "podman run -v /m:/models ghcr.io/ggml-org/llama.cpp:server -m /models/a.gguf",
            {"engine": "llamacpp", "hardware": "cpu"},
        ),
        (
            "docker run --gpus all -v /data:/d vllm/vllm-openai /d/m",
            {"model": "/d/m", "tokenizer": "/data/m"},
        ),
        (
            "vllm serve -tp 2 org/m --enforce-eager",
            {"model": "org/m", "args": ["-tp", "2", "--enforce-eager"]},
        ),
        (
            "vllm serve --tokenizer org/t --enable-lora org/m",
            {"args": ["--tokenizer", "org/t", "--enable-lora"]},
        ),
        ("vllm serve org/m > log 2>&1 -tp 2", {"args": ["-tp", "2"]}),
        ("$ vllm serve org/m \\\n> -tp 2", {"args": ["-tp", "2"]}),
        ("```sh\n(cd /srv && vllm serve ./m)\n```", {"model": "/srv/m"}),
        ("M=org/m; A=1; B=2; export B; vllm serve $M --seed $B", {"env": {"A": "1", "B": "2"}}),
        ("vllm serve $HOME/m", {"model": "~/m"}),
        ('MORE="-tp 2"; vllm serve "${MODEL:-org/m}" $MORE', {"model": "org/m", "args": ["-tp", "2"]}),
        ("vllm serve org/m --chat-template '<s>'", {"args": ["--chat-template", "<s>"]}),
        ("A=1 true; export B=2; vllm serve org/m; export C=3", {"env": {"B": "2"}}),
        ("export A=1; docker run -e A vllm/vllm-openai org/m", {"env": {"A": "1"}}),
        (
            "sudo -u svc env A=1 numactl -N 0 vllm serve org/m",
            {"command": ["numactl", "-N", "0", "vllm", "serve"]},
        ),
        (
            "uv run python -m vllm.entrypoints.openai.api_server --model org/m",
            {"command": ["uv", "run", "vllm"]},
        ),
        ("bash -lc 'source env.sh && exec vllm serve org/m'", {"model": "org/m"}),
        ("pkill llama-server; LLAMA_ARG_MODEL=/a.gguf llama-server", {"model": "/a.gguf"}),
        ("docker run -e M=org/m lmsysorg/sglang sh -c 'sglang serve $M'", {"model": "org/m"}),
        ("docker run vllm/vllm-openai-rocm org/m", {"hardware": "mi300x"}),
        ("VLLM_CPU_KVCACHE_SPACE=4 vllm serve org/m", {"hardware": "cpu"}),
        ("vllm serve org/tpu --served-model-name tpu --cpu-offload-gb 4", {"hardware": "h100"}),
        ("llama-server -m /a.gguf -ngl 0", {"hardware": "cpu"}),
    ],
)
def test_other_commands(init, line, expected):
    init("--from", line)
    assert expected.items() <= only_target().items()
    assert main(["list"]) == 0


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "no command"),
        ("vllm serve org/a & vllm serve org/b", "2 of the commands could start the engine"),
        ("vllm serve org/m \\\n  -tp 2\n  --enforce-eager", "line 3: an option stands without its command"),
        ("vllm serve org/m \N{EM DASH}enforce-eager", "typographic"),
        ("vllm serve <model> -tp 2", "does not spell out its model"),
        ("docker run $IMAGE vllm serve org/m", "does not spell out its image"),
        ("docker run registry.example/llm:7 --model org/m", "name it with --engine"),
        ("apiVersion: v1\nkind: Pod", "a Kubernetes manifest is not read"),
        ("services:\n  a: [", "the Compose file is not valid YAML"),
        ("services:\n  a: vllm", "does not have the form"),
        ("NEURON_RT_NUM_CORES=2 vllm serve org/m", "is for AWS Neuron"),
        ("docker run --rm\n vllm/vllm-openai --model org/m", "end each line but the last"),
        ("docker run --rm", "names no image"),
        ("vllm serve $MODEL", "does not spell out its model"),
        ("vllm serve 'org/m", "check its quotes"),
        ("docker run nginx", "no engine that is known"),
        ("docker run --entrypoint /start.sh vllm/vllm-openai --model org/m", "no engine that is known"),
        ("docker run lmsysorg/sglang python -m sglang_router.launch_server", "no engine that is known"),
        ("vllm serve --config config.yaml", "no model was found"),
    ],
)
def test_what_cannot_be_read_writes_nothing(init, tmp_path, line, complaint):
    assert complaint in init("--from", line, expect=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "line",
    [
        "vllm serve org/m --api-key -SEKRET1 SEKRET2",
        "docker run --gpus 1 -e 'MY_PASSWORD=$xSEKRET1' vllm/vllm-openai org/m",
        "vllm serve https://bob:SEKRET1234@host/m",
        "llama-server -m /a.gguf -hft SEKRET1",
        "HF_TOKEN= SEKRET1 vllm serve org/m",
        "SEKRET1\nvllm serve org/m",
        "uv run --index https://bob:SEKRET1234@host/simple vllm serve org/m",
        "vllm serve --api-key x SEKRET/1",
        "vllm serve org/m --seed ${MY_TOKEN:-SEKRET1}",
        "export MY_TOKEN=SEKRET1; docker run -e MY_TOKEN vllm/vllm-openai org/m",
        "docker run -e MY_TOKEN=SEKRET1 vllm/vllm-openai sh -c 'vllm serve org/m --seed $MY_TOKEN'",
        "services:\n  a:\n    image: vllm\n    command: org/m\n    environment: {MY_TOKEN: SEKRET1}",
        "services:\n  a:\n    environment: {MY_TOKEN: SEKRET1: x}",
        "token=SEKRET1\ndocker run --gpus 1 -e HF_TOKEN=$token -e X=$token vllm/vllm-openai org/m",
    ],
)
def test_no_secret_is_written_or_printed(init, tmp_path, capsys, line):
    main(["init", "--from", line])
    written = "".join(path.read_text() for path in tmp_path.rglob("*.yaml"))
    assert "SEKRET" not in written + "".join(capsys.readouterr())


def test_a_relative_program_and_model_stay_where_they_are(init, tmp_path):
    init("-m", "cpu", "--from", "./llama-server -m models/a.gguf")
    assert only_target()["command"] == [f"{tmp_path}/llama-server"]
    assert only_target()["model"] == "../models/a.gguf"  # from the matrix, so that any checkout finds it


def test_results_are_kept_out_of_git(init, tmp_path):
    init()
    assert (tmp_path / ".gitignore").read_text() == "results/\n"


def test_a_matrix_that_is_there_is_kept_and_the_target_is_shown(init):
    init()
    before = matrix()
    said = init("--from", "vllm serve org/m --runner pooling")
    assert "model: org/m\n" in said
    assert "embeddings: {api: embeddings, " in said
    assert matrix() == before


@pytest.mark.parametrize(
    ("options", "shards"),
    [
        ((), {"ubuntu-latest": "cpu", "self-hosted h100": ""}),
        (("-m", "A100"), {"self-hosted a100": ""}),
        (("--hardware", "mi300x"), {"self-hosted mi300x": ""}),
        (("-m", "cpu"), {"ubuntu-latest": "cpu"}),
        (("--from", "llama-server -m /srv/m.gguf", "--tokenizer", "org/m"), {"self-hosted cpu": ""}),
    ],
)
def test_the_first_plan_waits_for_no_runner_that_was_not_asked_for(init, tmp_path, options, shards):
    init("--workflows", *options)
    assert main(["nightly", "plan"]) == 0
    planned = json.loads((tmp_path / "plan.json").read_text())["shards"]
    assert {" ".join(shard["runs_on"]): shard["extras"] for shard in planned} == shards
    assert (tmp_path / "perf_tests/runner.Dockerfile").exists()


def test_unknown_hardware_is_refused(init):
    assert "did you mean 'h100'" in init("-m", "h10o0", expect=2)


@pytest.mark.parametrize(
    ("name", "expected", "note"),
    [
        ("compose.yaml", {"image": "vllm/vllm-openai:v0.32.0", "devices": 2, "hardware": "h100"}, "is h100"),
        ("llama-context.txt", {"args": ["--ctx-size", "100000", "-ngl", "99"]}, " --parallel 64 "),
        (
            "llama-hf.txt",
            {"model": "org/model-GGUF", "args": ["-c", "8192"]},
            "set `model_file` to the Q4_K_M",
        ),
        ("llama-no-ngl.txt", {"args": ["-c", "2048"], "hardware": "cpu"}, "set `tokenizer`"),
        ("model-after-flag.txt", {"model": "org/model", "args": ["--trust-remote-code"]}, "is h100"),
        ("placeholder.txt", {"args": ["--tensor-parallel-size", "4", "--kv-cache-dtype", "fp8"]}, "--port:"),
        ("rocm.txt", {"hardware": "mi300x", "devices": 2}, "HIP_VISIBLE_DEVICES:"),
        ("uv-run.txt", {"command": ["uv", "run", "vllm", "serve"]}, "is h100"),
    ],
)
def test_files_as_people_bring_them(init, name, expected, note):
    assert note in init("--from", str(PASTED / name))
    assert expected.items() <= only_target().items()
    assert main(["list"]) == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("config-only.txt", "the file of --config is not here"),
        ("tpu.txt", "is for a TPU"),
        ("two-nodes.txt", "one of 2 nodes"),
    ],
)
def test_files_that_are_refused(init, tmp_path, name, cause):
    assert cause in init("--from", str(PASTED / name), expect=2)
    assert list(tmp_path.iterdir()) == []


def test_every_option_that_the_launch_adds_is_named(init, capsys):
    said = init("-m", "h100", "--from", str(PASTED / "llama-no-ngl.txt"))
    main(["list"])
    launch = next(line for line in capsys.readouterr().out.splitlines() if "llama-server" in line)
    added = {word for word in launch.split() if word.startswith("-")} - {"--model", "--host", "--port", "-c"}
    assert "--n-gpu-layers" in added
    assert added <= set(said.split())


def test_a_config_file_is_written_out(init, tmp_path):
    options = "model: org/m\ntensor-parallel-size: 4\nport: 80\nenforce-eager: true\napi-key: SEKRET1"
    (tmp_path / "serve.yaml").write_text(options)
    assert "SEKRET" not in init("--from", str(PASTED / "config-only.txt"))
    expected = {"model": "org/m", "args": ["--tensor-parallel-size", "4", "--enforce-eager"], "devices": 4}
    assert expected.items() <= only_target().items()


@pytest.mark.parametrize(
    "text", [COMPOSE, f"```yaml{COMPOSE}```".replace(": ", ":\xa0").replace("\n", "\r\n")]
)
def test_a_compose_file_gives_its_engines_service(init, text):
    said = init("--from", text)
    assert only_target() == {
        "engine": "vllm",
        "image": "registry.example/vllm:v0.32.0",
        "model": "org/m",
        "env": {"MODEL": "org/m", "FAST": "true", "LEVEL": "1.10", "SITE": "${SITE}"},
        "mounts": ["/srv/lora:/lora"],
        "docker_args": ["--ipc=host", "--ulimit=memlock=-1:-1"],
        "limits": {"memory": "64G"},
        "args": ["-tp", "2", "--seed", "0123"],
        "devices": 2,
        "hardware": "h100",
    }
    notes = ("other commands or services (1):", "--healthcheck:", "$TAG", "1 of the 3 devices:")
    assert [note for note in notes if note not in said] == []


@pytest.mark.parametrize(
    ("options", "line", "expected", "note"),
    [
        (
            "--engine=vllm",
            "docker pull x/llm; docker run x/llm --model o/m",
            {"image": "x/llm"},
            "entrypoint",
        ),
        ("--engine=llamacpp", "nohup /opt/server -m /a.gguf", {"command": ["/opt/server"]}, "nohup:"),
        ("--engine=sglang", "vllm serve o/a & sglang serve o/b", {"model": "o/b"}, "other commands"),
        ("-mh100", "M=${M:-o/m}; vllm serve $M", {"model": "o/m"}, "its default is used"),
        ("--model=o/m", "vllm serve $MODEL --seed <seed>", {"model": "o/m"}, "--seed:"),
        ("--model=o/m", "vllm serve --config a.yaml", {"args": ["--config", "a.yaml"]}, "check `devices`"),
        ("--tokenizer=o/m", "srun -N1 llama-server -m /a.gguf", {"tokenizer": "o/m"}, "before the program"),
        ("--hardware=h200", "HIP_VISIBLE_DEVICES=0 vllm serve o/m", {"hardware": "h200"}, "written for amd"),
        ("--hardware=h200", "vllm serve o/m -tp 16", {"devices": 16}, "one host has all the devices"),
        (
            "--kubernetes=perf",
            "docker run vllm/vllm-openai o/m -tp 16 --nnodes 2 --node-rank 0 --master-addr $HEAD",
            {"nodes": 2, "devices": 16, "args": ["-tp", "16"]},
            "its ranks",
        ),
    ],
)
def test_options_say_what_the_command_does_not(init, options, line, expected, note):
    assert note in init(options, "--from", line)
    assert expected.items() <= only_target().items()


@pytest.mark.parametrize(
    ("option", "file"),
    [
        ("o/m-GGUF", "m-q4_k_m.gguf"),
        ("o/m-GGUF:F16", "m-f16-00001-of-00002.gguf"),
        ("o/m -hff x.gguf", "x.gguf"),
    ],
)
def test_a_repository_gives_the_file_that_llama_cpp_would_take(init, monkeypatch, option, file):
    names = "mmproj-f16.gguf m-f16-00002-of-00002.gguf m-f16-00001-of-00002.gguf m-q8_0.gguf m-q4_k_m.gguf"
    siblings = [SimpleNamespace(rfilename=name) for name in names.split()]
    info = SimpleNamespace(siblings=siblings, card_data={"base_model": ["o/base"]})
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: info)
    assert "--mmproj" in init("--from", f"llama-server -hf {option}")
    assert {"model_file": file, "tokenizer": "o/base"}.items() <= only_target().items()


@pytest.mark.parametrize(
    ("line", "api"),
    [
        ("vllm serve org/m --runner pooling", "embeddings"),
        ("vllm serve org/bge-reranker --runner pooling", "rerank"),
        ("vllm serve org/m --task score", "rerank"),
        ("vllm serve org/m --runner generate", None),
        ("sglang serve org/m --is-embedding", "embeddings"),
        ("llama-server -m /a.gguf --embedding", "embeddings"),
        ("llama-server -m /a.gguf --reranking", "rerank"),
        ("llama-server -m /a.gguf --embedding --pooling rank", "rerank"),
    ],
)
def test_a_server_that_does_not_generate_gets_workloads_of_its_kind(init, line, api):
    init("--from", line)
    assert {workload.get("api") for workload in matrix()["workloads"].values()} == {api}
