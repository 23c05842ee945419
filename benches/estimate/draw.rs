//! Draws synthetic models and settings at random, so that nobody chooses what the estimate is judged on.

use std::ops::Range;

use fastrand::Rng;
use lab::gguf::{Family, Model};

use crate::trial::{Trial, Weights};

/// File sizes in MiB.
pub const BANDS: [Range<u64>; 3] = [8..40, 40..300, 300..700];
/// The multiplications that one round of requests may take: a few seconds of one core.
const MOST_WORK: u64 = 90_000_000_000;

const FLASH: (&str, &str) = ("OLLAMA_FLASH_ATTENTION", "1");
const ENVIRONMENTS: [&[(&str, &str)]; 8] = [
    &[],
    &[],
    &[],
    &[FLASH, ("OLLAMA_KV_CACHE_TYPE", "q8_0")],
    &[FLASH, ("OLLAMA_KV_CACHE_TYPE", "q4_0")],
    &[("OLLAMA_KV_CACHE_TYPE", "q8_0")],
    &[("OLLAMA_FLASH_ATTENTION", "0")],
    &[("OLLAMA_NEW_ENGINE", "1")],
];

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    Plain,
    Experts,
    Embeds,
    Adapter,
    Vision,
}

const KINDS: [(Family, Twist); 18] = [
    (Family::Llama, Twist::Plain),
    (Family::Llama, Twist::Experts),
    (Family::Llama, Twist::Embeds),
    (Family::Llama, Twist::Adapter),
    (Family::Llama, Twist::Vision),
    (Family::Qwen2, Twist::Plain),
    (Family::Qwen3, Twist::Plain),
    (Family::Qwen3, Twist::Experts),
    (Family::Qwen3, Twist::Embeds),
    (Family::Gemma, Twist::Plain),
    (Family::Gemma2, Twist::Plain),
    (Family::Gemma3, Twist::Plain),
    (Family::Gemma3, Twist::Embeds),
    (Family::Gemma3, Twist::Vision),
    (Family::Phi2, Twist::Plain),
    (Family::Phi3, Twist::Plain),
    (Family::Bert, Twist::Plain),
    (Family::NomicBert, Twist::Plain),
];

/// Every kind of model in turn, with the bands in turn.
pub fn trials(seed: u64) -> impl Iterator<Item = Trial> {
    let mut random = Rng::with_seed(seed);
    let mut kinds = KINDS;
    random.shuffle(&mut kinds);
    (0..).map(move |index| {
        let band = &BANDS[index % BANDS.len()];
        // Gemma 3's image tokens need a vocabulary too large for the lowest band, so another kind takes its turn.
        let mut attempts = kinds.iter().cycle().skip(index + index / KINDS.len()).flat_map(|&kind| [kind; 400]);
        attempts.find_map(|kind| attempt(&mut random, kind, band)).expect("the attempts never end")
    })
}

fn attempt(random: &mut Rng, (family, twist): (Family, Twist), band: &Range<u64>) -> Option<Trial> {
    let mut pick = |choices: &[u32]| choices[random.usize(..choices.len())];
    let encodes = Model::new(family).pooling;
    let gemma = matches!(family, Family::Gemma | Family::Gemma2 | Family::Gemma3);
    let sees = gemma && twist == Twist::Vision;
    let embedding = pick(&[128, 256, 384, 512, 768, 1024, 1536]);
    let heads = embedding / pick(&[64, 64, 128]);
    let group = if encodes { 1 } else { pick(&[1, 2, 4]) };
    let model = Model {
        // Ollama crashes on a gemma3 too short to have a layer of full attention.
        blocks: pick(&[2, 3, 4, 6, 12, 24]).max(if family == Family::Gemma3 { 6 } else { 0 }),
        embedding,
        heads,
        kv_heads: if heads % group == 0 { heads / group } else { 1 },
        head_width: (gemma || family == Family::Qwen3).then(|| pick(&[64, 128, 256])),
        context: if family == Family::Bert { 2048 } else { 32_768 },
        vocabulary: if sees { 262_144 } else { pick(&[4000, 32_000, 50_000, 128_000, 152_000, 262_144]) },
        pooling: encodes || twist == Twist::Embeds,
        experts: if twist == Twist::Experts { pick(&[8, 16, 32]) } else { 0 },
        sliding_window: pick(&[256, 512, 1024]),
        image_size: if sees { pick(&[224, 448, 672]) } else { 0 },
        tied: gemma || encodes || (family != Family::Phi2 && pick(&[0, 1]) == 1),
        quantized: !encodes && pick(&[0, 0, 1]) == 1,
        ..Model::new(family)
    };
    let image_size = pick(&[224, 336]);
    let context = pick(&[512, 1024, 2048, 2048, 4096]).min(model.context);
    let parallel = pick(&[1, 1, 1, 2, 4]);
    let model = sized(model, random.u64(band.start + 2..band.end - 1) << 20)?;
    let requests = if model.pooling { 1 } else { parallel };
    let fits_an_image = twist != Twist::Vision || context >= 1024;
    (fits_an_image && work(&model, context) * u64::from(requests) <= MOST_WORK).then(|| Trial {
        projector: (!gemma && twist == Twist::Vision).then(|| model.projector(image_size)),
        adapter: (twist == Twist::Adapter).then(|| model.lora()),
        parallel,
        env: ENVIRONMENTS[random.usize(..ENVIRONMENTS.len())],
        ..Trial::of(Weights::Synthetic(model), context)
    })
}

/// Gives the model the feed-forward width that brings it to `bytes`, if real models have such proportions.
fn sized(model: Model, bytes: u64) -> Option<Model> {
    // A token takes about 40 bytes of header, which the weights have to leave room for.
    let header = 40 * u64::from(model.vocabulary);
    let model = model.filled_to(bytes.checked_sub(header)? >> 20);
    let least = if model.experts > 0 { model.embedding / 4 } else { 2 * model.embedding };
    let plausible = (least.max(64)..=8 * model.embedding).contains(&model.feed_forward);
    plausible.then_some(model)
}

fn work(model: &Model, context: u32) -> u64 {
    let attention = model.heads * model.head_width.unwrap_or(model.embedding / model.heads);
    let feed_forward = model.feed_forward * if model.experts > 0 { (model.experts / 8).max(2) } else { 1 };
    // Attention runs at about a third of the speed of the other products.
    let per_token = u64::from(model.embedding * (3 * feed_forward + 3 * attention) + 3 * context * attention);
    per_token * u64::from(model.blocks * context)
}
