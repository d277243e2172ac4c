# Keys that were added to format 1 after its first release.
defaults:
  engine: vllm
  image: vllm/vllm-openai:v0.32.0
  model: meta-llama/Llama-3.1-8B-Instruct
  max_rounds: 10
  linger_s: 1

hardware:
  h100: {accelerator: nvidia, device: H100, peaks: {fp4_tflops: 3958}}
  cluster:
    accelerator: nvidia
    device: H100
    runners: 4
    kubernetes:
      namespace: perf
      context: lab
      resource: nvidia.com/gpu
      device_label: nvidia.com/gpu.product
      weights_claim: models
      fetch_image: python:3.13-slim
      wait_minutes: 20
      pod: {spec: {tolerations: [{key: gpu, operator: Exists}]}}

workloads:
  talk:
    prompts: 16
    turns: 4
    think_s: 0.5
    shared_prefix_tokens: 1024
    lengths: 128/128
    tolerance: {default: 5%, cached_share: 2%, later_turn_ttft_ms.p50: 10%}
    at_most: {first_turn_ttft_ms.p99: 900}
  monday:
    replay: replay-1.jsonl
    replay_speed: 2
    replay_from_s: 1
    replay_until_s: 600
    at_least: {valid_share: 0.9, draft_acceptance: 0.5}

targets:
  paired:
    hardware: h100
    workloads: [talk, monday]
    side_by_side: true
    answers: true
    answer_prompts: ["Name the capital of Peru."]
    docker_args: --ulimit memlock=-1
  spanning:
    hardware: cluster
    nodes: 2
    devices: 16
    workloads: talk
  composed:
    hardware: h100
    url: http://127.0.0.1:8000
    env: {IMAGE: "{image}"}
    start: docker compose up --abort-on-container-exit
    stop: docker compose down
    route: /llama/v1/chat/completions
    headers: {api-key: "${GATEWAY_KEY}"}
    workloads: talk

known:
  - {case: paired/*/monday, until: 2030-01-31, why: upstream is on it}
