# yaml-language-server: $schema=matrix.schema.json
# What is measured, and on what. `tokendyno list` shows every case with its launch command.

hardware: # each name is a pytest marker: pytest perf_tests -m h100
  cpu: {accelerator: cpu, runs_on: ubuntu-latest} # by default the nightly asks for [self-hosted, NAME]
  h100: {accelerator: nvidia, device: H100}

workloads: # with no concurrency or rate, all prompts are sent at once
  tiny-chat: {prompts: 24, input_tokens: 16, output_tokens: 16, concurrency: 8}
  tiny-burst-1024: {prompts: 1024, input_tokens: 16, output_tokens: 8, stability: true}
  tiny-stress: {stress: true, duration_s: 30}
  chat: {prompts: 256, input_tokens: 128, output_tokens: 128, concurrency: 32}
  burst-1024: {prompts: 1024, input_tokens: 128, output_tokens: 512, stability: true}
  stress: {stress: true, duration_s: 180} # a new mix of valid requests in each run; it can kill a server

targets:
  smol: # a local process; needs tokendyno's `cpu` extra
    engine: transformers
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    # float32, since a processor without bfloat16 arithmetic takes over twice as long in the model's own type.
    args: [--dtype, float32, --continuous-batching, --cb-num-blocks, "256", --cb-max-batch-tokens, "512"]
    hardware: cpu
    tolerance: 30% # on a shared CPU, with no `reference` such as an older venv; the default is 5%
    workloads: [tiny-chat, tiny-burst-1024, tiny-stress]

  qwen-7b: # a container
    engine: vllm
    image: vllm/vllm-openai:v0.32.0
    model: Qwen/Qwen2.5-7B
    context_length: 8192
    quantization: [none, fp8] # a list is an axis
    hardware: h100
    workloads: [chat, burst-1024, stress]
