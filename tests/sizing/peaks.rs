use lab::gguf::{Family, Model};

use crate::trial::{Trial, Weights};

fn trial(model: &Model, context: u32) -> Trial {
    let model = Model { embedding: 256, heads: 4, kv_heads: 4, vocabulary: 32_000, ..*model };
    Trial { full_rounds: 1, ..Trial::of(Weights::Synthetic(model), context) }
}

async fn check(trial: Trial) {
    let outcome = trial.run().await.unwrap();
    let estimate = outcome.estimate;
    assert!(estimate.floor <= outcome.runner_before_burst && outcome.peak() <= estimate.total, "{outcome:#?}");
    assert!(estimate.total <= 2 * outcome.peak(), "{outcome:#?}");
}

#[tokio::test]
async fn a_llama_with_an_adapter_and_a_projector_stays_within_its_estimate() {
    let base = Model { embedding: 256, heads: 4, kv_heads: 4, ..Model::llama() };
    check(Trial { adapter: Some(base.lora()), projector: Some(base.projector(224)), ..trial(&base, 512) }).await;
}

#[tokio::test]
async fn parallel_requests_to_a_mixture_with_a_quantised_cache_stay_within_its_estimate() {
    let env = &[("OLLAMA_KV_CACHE_TYPE", "q8_0")];
    check(Trial { parallel: 2, env, ..trial(&Model { experts: 8, ..Model::qwen3() }, 1024) }).await;
}

#[tokio::test]
async fn a_sliding_window_model_stays_within_its_estimate() {
    check(trial(&Model { blocks: 6, sliding_window: 128, ..Model::new(Family::Gemma3) }, 1024)).await;
}

#[tokio::test]
async fn an_embedder_given_a_full_input_stays_within_its_estimate() {
    check(trial(&Model::bert(), 2048)).await;
}

#[tokio::test]
async fn the_samplers_that_short_requests_leave_behind_stay_within_the_estimate() {
    let model = Model::new(Family::Qwen2).vocabulary(64_000);
    let outcome = Trial::of(Weights::Synthetic(model), 256).run().await.unwrap();
    assert!(outcome.peak() <= outcome.estimate.total, "{outcome:#?}");
}

#[tokio::test]
async fn an_unknown_family_stays_within_its_cautious_estimate() {
    check(trial(&Model::new(Family::Granite), 512)).await;
}

#[tokio::test]
async fn ollamas_own_engine_refuses_an_adapter() {
    let refusal =
        Trial { adapter: Some(Model::llama().lora()), ..trial(&Model::qwen3(), 512) }.run().await.unwrap_err();
    assert!(format!("{refusal:#}").contains("loras are not yet implemented"), "{refusal:#}");
}
