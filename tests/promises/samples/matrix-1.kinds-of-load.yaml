# The keys for embeddings, rankings, images, searches, prices and the engine's own metrics.
defaults:
  engine: vllm
  image: vllm/vllm-openai:v0.32.0
  hardware: h100

hardware:
  h100: {accelerator: nvidia, device: H100, price_per_hour: 2.50}

workloads:
  embed: {api: embeddings, prompts: 256, batch: [1, 32], input_tokens: 128, concurrency: 8}
  embed-stress: {api: embeddings, stress: true}
  rank: {api: rerank, prompts: 128, batch: 20, input_tokens: 256, concurrency: 4}
  see: {prompts: 64, input_tokens: 32, output_tokens: 64, concurrency: 8, images: 2, image_size: 1024x768}
  users:
    input_tokens: 512
    output_tokens: 128
    sweep: {concurrency: auto, up_to: 1024}
    goodput: {ttft_ms: 1000, tpot_ms: 50, share: 0.95}
  rate:
    input_tokens: 512
    output_tokens: 128
    sweep: {rate: auto}
    goodput: {ttft_ms: 1000}

targets:
  embedder:
    model: sentence-transformers/all-MiniLM-L6-v2
    workloads: [embed, embed-stress]
  reranker:
    model: cross-encoder/ms-marco-MiniLM-L6-v2
    workloads: rank
  vision:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    workloads: see
    metrics: [output_tokens_per_s, lower:vllm:request_queue_time_seconds]
    at_most: {lower:vllm:num_preemptions_total: 0}
  llama-8b:
    model: meta-llama/Llama-3.1-8B-Instruct
    workloads: [users, rate]
    at_most: {cost_per_million_tokens: 0.5}
