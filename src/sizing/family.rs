//! What Ollama 0.24 decides by a model's architecture alone, and which architectures were measured.

const MEASURED: &str = "llama qwen2 qwen3 qwen3moe gemma gemma2 gemma3 phi2 phi3 bert nomic-bert";
const OWN_ENGINE_WITH_FLASH: &str = "gemma3 gemma4 glm4moelite glmocr gptoss gpt-oss lfm2 lfm2moe mistral3 nemotron_h \
    nemotron_h_moe nemotron_h_omni olmo3 qwen3 qwen3moe qwen35 qwen35moe qwen3next qwen3vl qwen3vlmoe";
const OWN_ENGINE_WITHOUT_FLASH: &str = "bert nomic-bert deepseek2 deepseekocr gemma3n laguna llama4 mllama qwen25vl";

/// Whether its estimates were checked against Ollama. Any other family gets a cautious one.
pub fn is_measured(architecture: &str) -> bool {
    lists(MEASURED, architecture)
}

/// Whether Ollama tries its own engine before llama.cpp.
pub fn prefers_own_engine(architecture: &str) -> bool {
    lists(OWN_ENGINE_WITH_FLASH, architecture) || lists(OWN_ENGINE_WITHOUT_FLASH, architecture)
}

/// Whether Ollama's own engine uses flash attention unless it is told not to.
pub fn prefers_flash_attention(architecture: &str) -> bool {
    lists(OWN_ENGINE_WITH_FLASH, architecture)
}

fn lists(names: &str, architecture: &str) -> bool {
    names.split(' ').any(|name| name == architecture)
}
