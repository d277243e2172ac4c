"""What is particular to each engine's launch and requests."""

import json

import pytest

from tests.support import factories
from tokendyno.common.errors import InputError
from tokendyno.data.launch import Build, Site
from tokendyno.data.specs import Demand, Hardware
from tokendyno.data.workload import Sampling, Workload
from tokendyno.engines import ENGINES
from tokendyno.matrix.workloads import demand_of

SHA = "a" * 40
GAUDI = Hardware(name="gaudi2", accelerator="gaudi")


def target(engine, **fields):
    return factories.target(**{"engine": engine, "model": "org/m", "hardware": factories.H100, **fields})


def site(**fields):
    return Site(**{"port": 4321, "container": True, "model": "org/m", "hub_cache": "/hub", **fields})


def line(target, **fields):
    return " ".join(ENGINES[target.engine].command(target, site(**fields)).argv) + " "


def body(target, api=None, sampling=None, **fields):
    dialect = ENGINES[target.engine].dialects(target, site(**fields), api)[0]
    return dialect.body("p", 8, Sampling(**sampling or {}))


@pytest.mark.parametrize(
    ("fields", "build", "version"),
    [
        ({"image": "vllm/vllm-openai:v0.6.2"}, Build(), "0.6.2"),
        ({"image": "host:5000/vllm:v0.10.1.1-x86_64@sha256:00"}, Build(), "0.10.1"),
        ({"image": "host:5000/vllm"}, Build(), None),
        ({"image": "vllm/vllm-openai:v0.6.2"}, Build(digest="sha256:00", commit=SHA), None),
        ({"image": "vllm/vllm-openai:nightly-0123abc"}, Build(), None),
        ({"image": "mine:2.0", "engine_version": "0.6.2"}, Build(image="mine:2.0", version="2.0"), "0.6.2"),
        ({"image": "mine:2.0", "engine_version": "0.6.2"}, Build(image="vllm:v0.32.0"), "0.32.0"),
    ],
)
def test_the_version_comes_from_the_build_that_runs(fields, build, version):
    assert ENGINES["vllm"].version_of(target("vllm", **fields), build) == version


@pytest.mark.parametrize(
    ("version", "silenced"),
    [("0.6.1.dev238+ge2c6e0a82", True), ("0.10", True), ("0.10.1", False), (None, False)],
)
def test_old_vllm_is_told_not_to_log_every_prompt(version, silenced):
    assert ("--disable-log-requests" in line(target("vllm"), version=version)) == silenced


def test_vllm_maps_the_target():
    full = target("vllm", devices=4, quantization="fp8", context_length=8192, dummy_weights=True)
    assert line(full, revision=SHA) == (
        f"serve /hub/models--org--m/snapshots/{SHA} --served-model-name org/m --host 127.0.0.1 --port 4321"
        " --tensor-parallel-size 4 --quantization fp8 --max-model-len 8192 --load-format dummy "
    )


def test_gptq_and_marlin_name_one_kernel_each_in_every_vllm():
    gptq, marlin = (
        ENGINES["vllm"].command(target("vllm", quantization=name), site()) for name in ("gptq", "marlin")
    )
    assert "gptq" in gptq.argv
    assert "--quantization" not in marlin.argv
    assert "MarlinLinearKernel" in gptq.env["VLLM_DISABLED_KERNELS"]
    assert "MarlinLinearKernel" not in marlin.env["VLLM_DISABLED_KERNELS"]
    assert "MacheteLinearKernel" in marlin.env["VLLM_DISABLED_KERNELS"]


@pytest.mark.parametrize(
    ("engine", "args", "whole"),
    [
        ("vllm", ["--speculative-config", '{"model": "org/draft", "num_speculative_tokens": 3}'], True),
        ("vllm", ["--speculative_config.model=org/draft"], True),
        ("vllm", ["--lora-modules", "a=/local/a", "b=org/draft", "--enable-lora"], True),
        ("vllm", ["--tokenizer", "org/draft"], False),
        ("sglang", ["--speculative-draft-model-path", "org/draft"], True),
    ],
)
def test_other_models_in_the_arguments_are_fetched_too(engine, args, whole):
    ((model, files),) = ENGINES[engine].other_models(target(engine, args=args)).items()
    assert (model, files == ("*",)) == ("org/draft", whole)


@pytest.mark.parametrize(
    ("fields", "checkpoint", "stated"),
    [
        ({}, {}, False),
        ({}, {"vision_config": {}}, True),
        ({"hardware": Hardware(name="mi300x", accelerator="amd")}, {}, True),
        ({"args": ("--speculate", "2")}, {}, True),
        ({"env": {"PREFILL_CHUNKING": "0"}}, {}, True),
    ],
)
def test_tgi_3_can_prefill_its_longest_prompt_where_it_cannot_chunk(fields, checkpoint, stated):
    launch = line(target("tgi", context_length=8192, **fields), checkpoint=checkpoint)
    assert ("--max-batch-prefill-tokens 8192 " in launch) == stated


@pytest.mark.parametrize(("method", "passed"), [("gptq", False), ("marlin", True)])
def test_marlin_is_a_kernel_on_tgi_too_unless_the_checkpoint_has_that_format(method, passed):
    checkpoint = {"quantization_config": {"quant_method": method}}
    assert ("--quantize" in line(target("tgi", quantization="marlin"), checkpoint=checkpoint)) == passed


def test_trtllm_keeps_its_images_entrypoint_and_takes_the_longest_prompt():
    long = target("trtllm", demand=Demand(input_tokens=16_000), context_length=32_768)
    assert ENGINES["trtllm"].command(long, site()).entrypoint is None
    assert (
        line(long)
        == "trtllm-serve org/m --host 127.0.0.1 --port 4321 --max_seq_len 32768 --max_num_tokens 16128 "
    )
    assert body(long, sampling={"top_k": -1})["top_k"] == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"image": "lmsysorg/sglang:v0.5.9"},
        {"hardware": Hardware(name="mi300x", accelerator="amd")},
        {"args": ("--quantization", "gptq_marlin")},
    ],
)
def test_sglang_takes_gptq_where_it_has_the_kernel(fields):
    gptq = target("sglang", **{"hardware": factories.H100, "quantization": "gptq"} | fields)
    ENGINES["sglang"].check(gptq, [])
    assert "--quantization gptq" in line(gptq)


CHAT = {"prompts": 256, "input_tokens": 128, "output_tokens": 128, "concurrency": 32}
LONG = {"prompts": 64, "input_tokens": 4096, "output_tokens": 128, "concurrency": 8}
BURST = {"prompts": 1024, "input_tokens": 128, "output_tokens": 128, "stability": True}


@pytest.mark.parametrize(
    ("workloads", "slots", "length"),
    [
        ([CHAT], 32, 512),
        ([CHAT, BURST], 64, 512),
        ([LONG, BURST], 8, 4352),
        ([CHAT, LONG, BURST], 32, 4352),
        ([{"prompts": 8, "prompt_file": "prompts.jsonl", "output_tokens": 8}], 8, 32_768),
    ],
)
def test_ollama_reserves_what_the_workloads_need_and_not_the_whole_context(workloads, slots, length):
    demand = demand_of([Workload(**one) for one in workloads])
    sized = target("ollama", model="/m.gguf", context_length=32_768, demand=demand)
    env = ENGINES["ollama"].command(sized, site()).env
    assert (env["OLLAMA_NUM_PARALLEL"], env["OLLAMA_CONTEXT_LENGTH"]) == (str(slots), str(length))


def test_ollama_admits_the_largest_burst_and_asks_a_running_server_by_its_own_name():
    burst = target("ollama", model="/m.gguf", demand=Demand(open_requests=1024))
    assert ENGINES["ollama"].command(burst, site()).env["OLLAMA_MAX_QUEUE"] == "2048"
    assert body(target("ollama", model="llama3:8b", url="http://127.0.0.1:1"))["model"] == "llama3:8b"


@pytest.mark.parametrize("engine", ["vllm", "transformers"])
def test_a_command_may_already_end_in_serve(engine):
    assert line(target(engine, command=(engine, "serve")), container=False).startswith(
        f"{engine} serve org/m "
    )


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_requests_use_the_served_name_and_fix_the_output_length(engine):
    request = body(target(engine, args=("--served-model-name", "alias")))
    assert (request["model"], request["ignore_eos"]) == ("alias", True)


def test_chat_asks_for_logprobs_in_its_own_way():
    assert body(target("vllm"), "completions", {"logprobs": 5})["logprobs"] == 5
    chat = body(target("vllm"), "chat", {"logprobs": 5})
    assert (chat["logprobs"], chat["top_logprobs"]) == (True, 5)


def test_tgi_admits_the_largest_burst_or_refuses_to_start():
    burst = Demand(open_requests=1024)
    assert "--max-concurrent-requests 2048 " in line(target("tgi", demand=burst))
    with pytest.raises(InputError, match="raise it to 1024"):
        ENGINES["tgi"].check(target("tgi", demand=burst, env={"MAX_CONCURRENT_REQUESTS": "128"}), [])


def test_only_tgi_2_is_told_about_long_prompts():
    long = target("tgi", demand=Demand(input_tokens=8000, total_tokens=8064))
    assert "--max-input-tokens 8191 --max-total-tokens 8192 " in line(long, version="2.0.4")
    assert "--max-total-tokens" not in line(long, version="3.3.5")


def test_tgi_never_gets_both_names_of_the_input_limit():
    assert "--max-input-tokens" not in line(
        target("tgi", context_length=999, args=("--max-input-length", "9"))
    )


@pytest.mark.parametrize("engine", ["tgi", "sglang"])
def test_a_fetched_commit_is_served_from_its_folder(engine):
    assert f" /hub/models--org--m/snapshots/{SHA} --" in line(target(engine), revision=SHA)
    assert "--revision" not in line(target(engine), revision=SHA)
    assert "org/m --revision v2 " in line(target(engine), revision="v2")


def test_tgi_is_not_sent_values_that_it_refuses():
    greedy = body(target("tgi"), sampling={"top_p": 0.5})["parameters"]
    assert greedy == {"max_new_tokens": 8, "details": True, "do_sample": False}
    sampled = body(target("tgi"), sampling={"temperature": 0.7, "top_p": 1, "top_k": -1})["parameters"]
    assert sampled == {**greedy, "do_sample": True, "temperature": 0.7}
    assert body(target("tgi"), "chat")["model"] == "tgi"


def test_gaudi_gets_every_limit_in_the_form_of_its_generation():
    demand = Demand(open_requests=32, input_tokens=500, total_tokens=600)
    gaudi = target("tgi-gaudi", hardware=GAUDI, demand=demand, image="ghcr.io/huggingface/tgi-gaudi:latest")
    shared = "--max-input-tokens 640 --max-total-tokens 768 --max-batch-prefill-tokens 2560"
    fork = ENGINES["tgi-gaudi"].version_of(gaudi, Build())
    assert line(gaudi, version=fork).endswith(f"{shared} --max-batch-total-tokens {32 * 768} ")
    assert line(gaudi, version="3.3.5").endswith(f"{shared} --max-batch-size 32 ")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"demand": Demand(open_requests=8, input_tokens=200, total_tokens=300)},
            "--parallel 8 --ctx-size 4096",
        ),
        (
            {"demand": Demand(open_requests=1024, input_tokens=16, total_tokens=24)},
            "--parallel 64 --ctx-size 16384",
        ),
        (
            {
                "args": ("-c", "4096"),
                "demand": Demand(open_requests=1024, input_tokens=128, total_tokens=640),
            },
            "--parallel 5",
        ),
        ({"args": ("-np", "3"), "context_length": 1000}, "--metrics --ctx-size 3000"),
        ({"command": ("taskset", "-c", "0", "llama-server", "-np", "2")}, "--metrics --ctx-size 8192"),
        ({"env": {"LLAMA_ARG_N_PARALLEL": "2"}}, "--metrics --ctx-size 8192"),
    ],
)
def test_every_llamacpp_slot_fits_the_longest_request(fields, expected):
    assert f"{expected} " in line(target("llamacpp", **fields))


def test_llamacpp_fetches_every_part_of_a_split_file_and_nothing_else():
    split = target("llamacpp", model_file="q8/m-00001-of-00003.gguf")
    assert ENGINES["llamacpp"].weight_patterns(split) == ("q8/m-*-of-00003.gguf",)


@pytest.mark.parametrize("api", ["completions", "chat"])
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_nothing_is_left_for_the_models_generation_config_to_fill_in(engine, api):
    plain = {"temperature": 0, "top_p": 1, "top_k": -1, "min_p": 0}
    plain |= {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
    assert body(target(engine), api).items() >= plain.items()
    own = body(target(engine), api, {"top_k": 5, "extra": {"min_p": 0.1}})
    assert own.items() >= (plain | {"top_k": 5, "min_p": 0.1}).items()


def test_the_other_engines_sample_as_the_workload_says_too():
    sampled = body(target("llamacpp"), sampling={"temperature": 1, "top_p": 0.5})
    assert sampled.items() >= {"top_k": 0, "top_p": 0.5, "min_p": 0, "repeat_penalty": 1}.items()
    sampled = body(target("transformers"), sampling={"temperature": 1})
    assert (sampled["top_p"], json.loads(sampled["generation_config"])["top_k"]) == (1, 2**31 - 1)
    assert " --repeat_penalty 1 " in line(target("ollama"))
    assert line(target("ollama", args=["--repeat_penalty", "1.2"])).count("--repeat_penalty") == 1


@pytest.mark.parametrize(
    ("engine", "args"),
    [
        ("vllm", ["--generation-config", "auto"]),
        ("vllm", ["--override-generation-config.top_k", "20"]),
        ("sglang", ["--sampling-defaults", "model"]),
        ("llamacpp", ["--top-k", "20"]),
    ],
)
def test_sampling_defaults_in_the_targets_arguments_are_under_test(engine, args):
    assert "top_k" not in body(target(engine, args=args), sampling={"temperature": 1})


def test_llamacpp_has_its_own_name_for_the_repetition_penalty():
    assert body(target("llamacpp"), sampling={"repetition_penalty": 1.1})["repeat_penalty"] == 1.1


def test_transformers_is_asked_by_its_launch_name_and_only_for_fields_that_it_knows():
    request = body(target("transformers"), sampling={"temperature": 1, "top_k": 5}, revision=SHA)
    assert f"serve {request['model']} " in line(target("transformers"), revision=SHA)
    assert not {"ignore_eos", "top_k"} & set(request)
    assert json.loads(request["generation_config"]) == {
        "eos_token_id": 2**31 - 1,
        "do_sample": True,
        "top_k": 5,
        "repetition_penalty": 1,
    }


def test_an_unknown_server_is_tried_from_the_richest_request_to_the_plainest():
    dialects = ENGINES["openai"].dialects(target("openai"), site(), "completions")
    extras = [set(one.body("p", 8, Sampling())) & {"ignore_eos", "stream_options"} for one in dialects]
    assert extras == [{"ignore_eos", "stream_options"}, {"stream_options"}, {"ignore_eos"}, set()]


def test_an_image_of_an_unknown_server_keeps_its_entrypoint():
    boxed = target("openai", image="mine", env={"PORT": "{port}"})
    ENGINES["openai"].check(boxed, [])
    assert ENGINES["openai"].command(boxed, site()).entrypoint is None


@pytest.mark.parametrize(
    ("engine", "fields", "workload", "complaint"),
    [
        ("openai", {}, {}, "nothing to start"),
        ("openai", {"command": ("serve",)}, {}, "never told its port"),
        ("vllm", {}, {"api": "tgi"}, "no API 'tgi'"),
        ("vllm", {"image": "vllm:v0.6.2"}, {"offline": True}, "only from 0.8.5"),
        ("tgi", {"quantization": "gtpq"}, {}, "did you mean 'gptq'"),
        ("tgi", {}, {"sampling": [{"presence_penalty": 1}]}, "would ignore `presence_penalty`"),
        ("tgi", {}, {"offline": True}, "in a container only"),
        ("tgi", {"args": ("--sharded", "true")}, {}, "shard over one device"),
        ("tgi-gaudi", {}, {}, "use engine tgi"),
        ("llamacpp", {}, {}, "GGUF files only"),
        ("transformers", {"devices": 2}, {}, "no tensor parallelism"),
        ("ollama", {}, {}, "GGUF files only"),
        ("ollama", {"model": "/m.gguf", "args": ("--verbose",)}, {}, "a Modelfile's parameters"),
        ("ollama", {"model": "/m.gguf", "env": {"OLLAMA_HOST": "0.0.0.0"}}, {}, "each start has its own"),
        ("trtllm", {"hardware": factories.CPU}, {}, "does not run on cpu"),
        ("sglang", {}, {"offline": True}, "no offline benchmark"),
        ("sglang", {"hardware": factories.H100, "quantization": "gptq"}, {}, "only Marlin's kernel"),
        ("sglang", {"hardware": factories.H100, "args": ("--quantization=gptq",)}, {}, "only Marlin's"),
    ],
)
def test_what_an_engine_cannot_do_is_refused_before_a_start(engine, fields, workload, complaint):
    with pytest.raises(InputError, match=complaint):
        ENGINES[engine].check(target(engine, **fields), [factories.workload(**workload)])


@pytest.mark.parametrize(
    ("fields", "model", "hub_kernels"),
    [
        ({"hardware": factories.H100}, "org/m", "NO"),
        ({"hardware": factories.H100, "env": {"HF_HUB_OFFLINE": "0"}}, "org/m", None),
        ({"hardware": factories.H100}, "/models/m", None),
        ({}, "org/m", None),
    ],
)
def test_transformers_asks_the_hub_for_no_kernels_while_it_is_kept_offline(fields, model, hub_kernels):
    site = Site(port=1, container=False, model=model, hub_cache="/hub")
    command = ENGINES["transformers"].command(factories.target(engine="transformers", **fields), site)
    assert command.env.get("USE_HUB_KERNELS") == hub_kernels


EMBED = Workload(api="embeddings", prompts=8, batch=4, input_tokens=1500, concurrency=2)
RERANK = EMBED.replace(api="rerank", input_tokens=64)


@pytest.mark.parametrize(
    ("engine", "fields", "said"),
    [
        ("vllm", {"args": ("--runner", "pooling")}, "--runner pooling"),
        ("vllm", {"args": ("--task=embed",)}, "--task embed"),
        ("sglang", {"args": ("--is-embedding",)}, "--is-embedding"),
        ("llamacpp", {"args": ("--embedding",), "model": "m.gguf"}, "--embedding"),
        ("llamacpp", {"env": {"LLAMA_ARG_RERANKING": "1"}, "model": "m.gguf"}, "LLAMA_ARG_RERANKING"),
    ],
)
def test_a_target_that_does_not_generate_is_told_so_before_a_start(engine, fields, said):
    with pytest.raises(InputError, match=f"is given {said}, .* does not generate\n.*`api: embeddings`"):
        ENGINES[engine].check(target(engine, **fields), [factories.workload()])
    ENGINES[engine].check(target(engine, **fields), [EMBED])


def test_one_start_serves_one_kind_unless_the_engine_can_do_more():
    ENGINES["vllm"].check(target("vllm", args=("--runner", "generate")), [factories.workload()])
    ENGINES["vllm"].check(target("vllm"), [EMBED, RERANK])
    ENGINES["vllm"].check(target("vllm", url="http://127.0.0.1:1"), [EMBED, factories.workload()])
    both = target("llamacpp", model="m.gguf", args=("--embeddings",))
    ENGINES["llamacpp"].check(both, [EMBED, factories.workload()])
    for engine, workloads, problem in (
        ("vllm", [EMBED, factories.workload()], "cannot generate and pool"),
        ("llamacpp", [EMBED, RERANK], "cannot embed and rerank"),
        ("ollama", [RERANK], "has no API 'rerank'"),
        ("tgi", [EMBED], "has no API 'embeddings'"),
    ):
        with pytest.raises(InputError, match=problem):
            ENGINES[engine].check(target(engine, model="m.gguf" if "llama" in engine else "org/m"), workloads)


def test_an_engine_is_launched_for_the_kind_of_its_workloads():
    embedding, ranking = (line(target("llamacpp", demand=demand_of([one]))) for one in (EMBED, RERANK))
    assert "--parallel 8 " in embedding
    assert "--embeddings --ubatch-size 1536 " in embedding
    assert ranking.endswith("--reranking ")
    assert "--is-embedding" in line(target("sglang", demand=demand_of([EMBED])))
