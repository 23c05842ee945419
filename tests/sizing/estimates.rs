use modelshard::{
    api::{GIB, MIB, Revision, Shape, Vision},
    sizing::{Estimate, Serving, estimate},
};
use serde_json::{Value, json};

/// The F16 cache of [`shape`] at 4,096 tokens.
const FULL_CACHE: u64 = 4096 * 12 * 4 * (64 + 64) * 2;

pub fn revision_of(shape: &Shape, size: u64, tokens: u32) -> Revision {
    let content = json!({"weights": {"digest": "", "size": size}, "shape": shape});
    let spec = json!({"model": {"storageUri": "ollama://m"}, "contextLength": tokens});
    Revision::new(&serde_json::from_value(content).unwrap(), &serde_json::from_value(spec).unwrap())
}

fn shape(architecture: &str) -> Shape {
    let heads = Shape { heads: 8, kv_heads: 4, key_length: 64, value_length: 64, ..Shape::default() };
    Shape { architecture: architecture.into(), blocks: 12, embedding: 512, feed_forward: 2048, ..heads }
}

fn serving(ollama: &Value) -> Serving {
    Serving::of(&serde_json::from_value(json!({"ollama": ollama})).unwrap())
}

fn estimate_of(shape: &Shape, ollama: &Value) -> Estimate {
    estimate(&revision_of(shape, 100 * MIB, 4096), serving(ollama))
}

#[test]
fn the_total_is_the_sum_of_the_parts_and_the_floor_leaves_out_what_is_not_certain() {
    let Estimate { floor, total, cautious, parts } = estimate_of(&shape("llama"), &json!({}));
    assert_eq!(total, parts.weights + parts.kv_cache + parts.compute + parts.runner + parts.server + parts.margin);
    assert_eq!((floor, cautious), (100 * MIB + FULL_CACHE + 13 * MIB, false));
}

#[test]
fn an_unknown_architecture_gets_a_higher_total_and_a_lower_floor_and_says_so() {
    let [known, unknown] = ["llama", "unheard-of"].map(|family| estimate_of(&shape(family), &json!({})));
    assert!(unknown.cautious && unknown.total > known.total && unknown.floor < known.floor);
}

#[test]
fn parallel_requests_multiply_the_cache_except_in_embedders() {
    let cache = |embeds| estimate_of(&Shape { embeds, ..shape("qwen3") }, &json!({"parallel": 4})).parts.kv_cache;
    assert_eq!((cache(false), cache(true)), (4 * FULL_CACHE, FULL_CACHE));
}

#[test]
fn a_quantised_cache_counts_only_where_ollama_applies_it() {
    let (off, on) = (json!({"value": "false"}), json!({"value": "1"}));
    let hidden = json!({"valueFrom": {"configMapKeyRef": {"name": "settings", "key": "flash"}}});
    let cases = [
        ("llama", &json!({}), false),
        ("llama", &on, true),
        ("gemma2", &on, false),
        ("qwen3", &json!({}), true),
        ("qwen3", &off, false),
        ("qwen3", &hidden, false),
    ];
    for (family, flash, applied) in cases {
        let mut flash = flash.clone();
        flash["name"] = "OLLAMA_FLASH_ATTENTION".into();
        let ollama = json!({"env": [flash, {"name": "OLLAMA_KV_CACHE_TYPE", "value": "Q8_0"}]});
        let expected = if applied { FULL_CACHE * 34 / 64 } else { FULL_CACHE };
        assert_eq!(estimate_of(&shape(family), &ollama).parts.kv_cache, expected, "{family} with {ollama}");
    }
}

#[test]
fn a_sliding_window_saves_memory_only_on_ollamas_own_engine() {
    let cache = |family| estimate_of(&Shape { sliding_window: 512, ..shape(family) }, &json!({})).parts.kv_cache;
    assert_eq!(cache("gemma3"), FULL_CACHE * 2 / 12 + FULL_CACHE * 10 / 12 / 4);
    assert_eq!(cache("gemma2"), FULL_CACHE);
}

#[test]
fn absurd_dimensions_give_a_figure_that_fits_no_shard_but_fits_a_status() {
    let mut numbers = json!(Shape { vision: Some(Vision::default()), ..Shape::default() });
    for field in ["tiedBytes", "recurrentState", "expertsUsed", "adapterRank", "slidingWindow"] {
        numbers[field] = 0.into();
    }
    let maximise = |object: &mut Value| {
        object.as_object_mut().unwrap().values_mut().filter(|v| v.is_u64()).for_each(|v| *v = u32::MAX.into());
    };
    maximise(&mut numbers);
    maximise(&mut numbers["vision"]);
    let shape = Shape { header_bytes: u64::MAX, tied_bytes: u64::MAX, ..serde_json::from_value(numbers).unwrap() };
    let total = estimate(&revision_of(&shape, u64::MAX, 10_485_760), serving(&json!({"parallel": 64}))).total;
    assert!((10_000 * GIB..1 << 53).contains(&total));
}
