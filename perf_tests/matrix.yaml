# What is measured, and on what. `tokendyno list` shows every case with its launch command.
# A target with `tags` runs only when one of them is asked for: `tokendyno run -m a40 --tag field-cases`.

hardware: # each name is a pytest marker
  cpu: {accelerator: cpu, runs_on: ubuntu-latest}
  h100: {accelerator: nvidia, device: H100}
  a100: {accelerator: nvidia, device: A100}
  a40: {accelerator: nvidia, device: A40}
  t4: {accelerator: nvidia, device: T4}
  mi300x: {accelerator: amd, device: MI300X}
  gaudi2: {accelerator: gaudi, device: HL-225}

workloads: # with no concurrency or rate, all prompts are sent at once
  tiny-chat: {prompts: 24, input_tokens: 16, output_tokens: 16, concurrency: 8}
  tiny-burst-1024: {prompts: 1024, input_tokens: 16, output_tokens: 8, stability: true}
  tiny-stress: {stress: true, duration_s: 30}

  one-stream: {prompts: 8, input_tokens: 128, output_tokens: 256, concurrency: 1}
  chat: {prompts: 256, input_tokens: 128, output_tokens: 128, concurrency: 32}
  long-prompts: {prompts: 64, input_tokens: 4096, output_tokens: 128, concurrency: 8}
  # Its speed rests on the prefix cache, which the others are built to miss.
  conversations: {prompts: 64, turns: 4, shared_prefix_tokens: 1024, lengths: 128/128, concurrency: 32}
  burst-1024: {prompts: 1024, input_tokens: 128, output_tokens: 512, stability: true}
  stress: {stress: true, duration_s: 180} # a new mix of valid requests in each run; it can kill a server

  # The loads of the five field cases. Where a report gives no length or count, we chose one.
  one-answer:
    prompts: 1
    input_tokens: 32
    output_tokens: 800
    sampling: {temperature: 0.75, presence_penalty: 1.15}
  one-answer-offline: {prompts: 1, input_tokens: 32, output_tokens: 800, offline: true}
  grid: {prompts: [32, 128, 256], lengths: [128/512, 256/512, 512/256, 1024/512]}
  batch-1024-offline: {prompts: 1024, input_tokens: 128, output_tokens: 512, offline: true}
  four-streams: {prompts: 32, input_tokens: 512, output_tokens: 128, concurrency: 4}
  code: {prompts: 1280, input_tokens: 568, output_tokens: 46, concurrency: 128}
  code-static: {prompts: 1280, input_tokens: 568, output_tokens: 46, concurrency: 128, offline: true}
  streams-128:
    prompts: 1024
    input_tokens: 128
    output_tokens: 256
    concurrency: 128
    sampling: # mixed settings were one of the suspects
      - {temperature: 0}
      - {temperature: 0.7, top_p: 0.9}
      - {temperature: 1.0, top_k: 50, presence_penalty: 0.5}

targets:
  # The embedded default: a local process, with no Docker and no GPU.
  smol:
    engine: transformers
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    # float32, since a processor without bfloat16 arithmetic takes over twice as long in the model's own type.
    args: [--dtype, float32, --continuous-batching, --cb-num-blocks, "256", --cb-max-batch-tokens, "512"]
    hardware: cpu
    tolerance: 30% # on a shared CPU, with no `reference` such as an older venv; the default is 5%
    workloads: [tiny-chat, tiny-burst-1024, tiny-stress]

  # Every night, on one device and an ungated model. A base model seldom ends its answer early,
  # which matters for TGI: it cannot be told to go on.
  qwen-7b-vllm:
    engine: vllm
    image: vllm/vllm-openai:v0.32.0
    model: Qwen/Qwen2.5-7B
    context_length: 8192
    quantization: [none, fp8]
    hardware: [h100, a100, mi300x]
    workloads: [one-stream, chat, long-prompts, conversations, burst-1024, stress]
    overrides:
      mi300x: {image: "vllm/vllm-openai-rocm:v0.32.0"}
    exclude:
      - {hardware: a100, quantization: fp8} # no FP8 arithmetic

  qwen-7b-sglang:
    engine: sglang
    image: lmsysorg/sglang:v1.0.1
    model: Qwen/Qwen2.5-7B
    context_length: 8192
    hardware: h100
    workloads: [one-stream, chat, long-prompts, conversations, burst-1024, stress]

  qwen-7b-tgi:
    engine: tgi
    image: ghcr.io/huggingface/text-generation-inference:3.3.5
    model: Qwen/Qwen2.5-7B
    context_length: 8192
    args: [--dtype, bfloat16] # the model's own, as on the others; TGI would take float16
    hardware: h100
    workloads: [one-stream, chat, long-prompts, conversations, burst-1024, stress]

  qwen-7b-trtllm:
    tags: [trtllm]
    engine: trtllm
    image: nvcr.io/nvidia/tensorrt-llm/release:1.2.1
    model: Qwen/Qwen2.5-7B
    context_length: 8192
    hardware: h100
    workloads: [one-stream, chat, long-prompts, conversations, burst-1024, stress]

  smol-llamacpp:
    tags: [llamacpp]
    engine: llamacpp
    image: ghcr.io/ggml-org/llama.cpp:server
    model: bartowski/SmolLM2-135M-Instruct-GGUF
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    quantization:
      - {name: f16, model_file: SmolLM2-135M-Instruct-f16.gguf}
      - {name: q8_0, model_file: SmolLM2-135M-Instruct-Q8_0.gguf}
      - {name: q4_0, model_file: SmolLM2-135M-Instruct-Q4_0.gguf}
    hardware: cpu
    tolerance: {default: 5%, ttft_ms.p50: 15%} # median TTFT jumps with the phase of a batch
    workloads: [tiny-chat, stress]

  # The field cases: five bug reports with a bad number and no earlier good one.
  # They take hours, and all but Qwen need HF_TOKEN for a gated model.

  # vllm#2069: 10 tokens/s from the first day. Is that normal?
  mixtral:
    tags: [field-cases, mixtral]
    engine: vllm
    image: vllm/vllm-openai:v0.32.0
    model: mistralai/Mixtral-8x7B-Instruct-v0.1
    context_length: 4096
    hardware: a100
    devices: [2, 4]
    workloads: [one-answer, one-answer-offline]

  # vllm#8244: far below the published 3,100 tokens/s, and an illegal memory access at 1024 prompts.
  # The floor is on the largest batch only: memory bandwidth keeps 32 prompts below it on any build.
  llama-405b:
    tags: [field-cases, llama-405b]
    engine: vllm
    image: vllm/vllm-openai:v0.32.0
    model: meta-llama/Llama-3.1-405B-Instruct-FP8
    quantization:
      - {name: fp8, quantization: fbgemm_fp8, args: [--allow-deprecated-quantization]}
    context_length: 4096
    startup_timeout_s: 3600
    hardware: h100
    devices: 8
    workloads:
      - grid
      - {name: batch-1024-offline, at_least: {output_tokens_per_s: 3100}}
      - burst-1024

  # vllm#9240: Marlin decodes more slowly than the GPTQ kernel that it replaces.
  qwen-32b:
    tags: [field-cases, qwen-32b]
    engine: vllm
    image: vllm/vllm-openai:v0.32.0
    model: Qwen/Qwen1.5-32B-Chat
    quantization:
      - none
      - {name: gptq, model: Qwen/Qwen1.5-32B-Chat-GPTQ-Int4, require: {kernel: Exllama}}
      - {name: marlin, model: Qwen/Qwen1.5-32B-Chat-GPTQ-Int4, require: {kernel: Marlin}}
    context_length: 8192
    args: [--gpu-memory-utilization, "0.9", --enforce-eager, --enable-prefix-caching]
    hardware: a40
    devices: 2
    workloads: [four-streams]

  # tgi-gaudi#166, with the reporter's settings: the prefill budget fits one prompt, so little is batched.
  starcoder-gaudi:
    tags: [field-cases, starcoder]
    engine: tgi-gaudi
    image: ghcr.io/huggingface/tgi-gaudi:2.0.5
    model: bigcode/starcoderbase-3b
    args: [--max-input-tokens, "568", --max-total-tokens, "614",
           --max-batch-prefill-tokens, "618", --max-batch-total-tokens, "78592"]
    env:
      ENABLE_HPU_GRAPH: "False"
      BATCH_BUCKET_SIZE: "128"
      PREFILL_BATCH_BUCKET_SIZE: "4"
      PAD_SEQUENCE_TO_MULTIPLE_OF: "128"
    hardware: gaudi2
    workloads: [code, code-static]

  # The same report's healthy control.
  starcoder:
    tags: [field-cases, starcoder]
    engine: tgi
    image: ghcr.io/huggingface/text-generation-inference:2.0.4
    model: bigcode/starcoderbase-3b
    args: [--max-input-tokens, "568", --max-total-tokens, "614"]
    hardware: t4
    workloads: [code]

  # vllm#432: with 128 streams the GPU waits for one CPU core.
  llama-8b:
    tags: [field-cases, llama-8b]
    engine: vllm
    image: vllm/vllm-openai:v0.32.0
    model: meta-llama/Llama-3.1-8B-Instruct
    context_length: 4096
    hardware: [a100, h100]
    workloads: [streams-128]

comparisons: # what the reporters expected
  gptq-decodes-no-slower-than-unquantized:
    case: qwen-32b/gptq/a40x2/four-streams
    against: qwen-32b/a40x2/four-streams
    metric: tpot_ms.p50
  marlin-decodes-no-slower-than-gptq:
    case: qwen-32b/marlin/a40x2/four-streams
    against: qwen-32b/gptq/a40x2/four-streams
    metric: tpot_ms.p50
  served-matches-static:
    case: starcoder-gaudi/gaudi2/code
    against: starcoder-gaudi/gaudi2/code-static
