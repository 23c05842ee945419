//! The planner alone: tightness, consolidation and scale.
//!
//! `BIN_PACKING=DIR` names a folder of instance sets (each a folder of instances and an `optima.csv`), and
//! `MODEL_SIZES=FILE` a CSV with the columns `weights_digest` and `weights_bytes`. Without them inputs are generated.

use std::{
    collections::{BTreeMap, HashMap},
    env, fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fastrand::Rng;
use modelshard::{
    api::{GIB, Id, MIB, ModelPoolSpec},
    placement::{Booking, Health, Load, Model, Planner, Policy, Shard, lower_bound},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Instance {
    capacity: u64,
    sizes: Vec<u64>,
    optimum: usize,
}

fn main() -> Result<()> {
    let mut random = Rng::with_seed(7);
    let sets = match env::var_os("BIN_PACKING") {
        Some(folder) => read_sets(folder.as_ref())?,
        None => [3, 5].map(|n| (format!("cut in {n}"), (0..40).map(|_| cut_bins(n, &mut random)).collect())).into(),
    };
    for (name, instances) in sets {
        tightness(&name, &instances);
    }
    let sizes = match env::var_os("MODEL_SIZES") {
        Some(file) => read_sizes(file.as_ref())?,
        None => (0..500).map(|_| (40.0 * MIB as f64 * 100f64.powf(random.f64())) as u64).collect(),
    };
    let mut draw = |count| (0..count).map(|_| sizes[random.usize(..sizes.len())] - random.u64(..MIB)).collect();
    for _ in 0..3 {
        consolidation(draw(1000));
    }
    let [small, large] = [10_000, 100_000].map(|count| scale(draw(count)));
    println!("ten times the models: {:.1} times the time", large.div_duration_f64(small));
    Ok(())
}

fn models(sizes: impl IntoIterator<Item = u64>) -> Vec<Model> {
    let model = |(position, bytes): (usize, u64)| {
        let id = Id::of(&position);
        let want = Some(Booking { revision: id, runner: id, bytes, pinned: true, list_bytes: 600 });
        Model { name: position.to_string().into(), want, replicas: 1, movable: true }
    };
    sizes.into_iter().enumerate().map(model).collect()
}

fn policy(capacity: u64) -> Policy {
    Policy { consolidate_after: Some(Duration::ZERO), ..Policy::of(&ModelPoolSpec::default(), capacity) }
}

fn place(policy: &Policy, models: &[Model]) -> (Vec<Shard>, Duration) {
    let (policy, start) = (Policy { consolidate_after: None, ..*policy }, Instant::now());
    (Planner::default().plan(&policy, models, Vec::new(), Duration::ZERO).shards, start.elapsed())
}

fn first_fit_decreasing(Instance { capacity, sizes, .. }: &Instance) -> usize {
    let mut sizes = sizes.clone();
    sizes.sort_unstable();
    let mut bins: Vec<u64> = Vec::new();
    for size in sizes.into_iter().rev() {
        match bins.iter_mut().find(|used| **used + size <= *capacity) {
            Some(used) => *used += size,
            None => bins.push(size),
        }
    }
    bins.len()
}

fn tightness(name: &str, instances: &[Instance]) {
    let (mut over, mut baseline, mut slowest) = (0, 0, Duration::ZERO);
    for instance in instances {
        let (shards, time) = place(&policy(instance.capacity), &models(instance.sizes.iter().copied()));
        over += shards.len() - instance.optimum;
        baseline += first_fit_decreasing(instance) - instance.optimum;
        slowest = slowest.max(time);
    }
    println!("{name}: {over} bins over the optimum (first fit decreasing: {baseline}), slowest {slowest:.0?}");
}

fn consolidation(sizes: Vec<u64>) {
    let (policy, mut models) = (policy(16 * GIB), models(sizes));
    let (mut shards, _) = place(&policy, &models);
    // Sizes are drawn at random, so every second model is a random half.
    models.iter_mut().step_by(2).for_each(|model| model.want = None);
    for shard in &mut shards {
        shard.replicas.retain(|replica| models[replica.model].want.is_some());
    }
    shards.retain(|shard| !shard.replicas.is_empty());
    let mut before: Vec<_> = shards.iter().map(|shard| Load::of(&shard.replicas).pinned).collect();
    before.sort_unstable();

    let bytes: HashMap<_, _> = models.iter().filter_map(|model| Some((&model.name, model.want?.bytes))).collect();
    let (mut planner, mut moved) = (Planner::default(), 0);
    loop {
        shards.iter_mut().flat_map(|shard| &mut shard.replicas).for_each(|replica| replica.health = Health::Serving);
        let plan = planner.plan(&policy, &models, shards.clone(), Duration::ZERO);
        moved += plan.started.iter().flat_map(|started| &started.models).map(|name| bytes[name]).sum::<u64>();
        if plan.shards == shards {
            break;
        }
        shards = plan.shards;
    }
    let emptiest: u64 = before[..before.len() - shards.len()].iter().sum();
    println!(
        "half deleted: {} shards (bound {}, without moves {}), moving {:.2}x the bytes of the emptiest",
        shards.len(),
        lower_bound(&policy, &models),
        before.len(),
        moved as f64 / emptiest as f64,
    );
}

fn scale(sizes: Vec<u64>) -> Duration {
    let (policy, models) = (policy(16 * GIB), models(sizes));
    let (shards, time) = place(&policy, &models);
    println!("{} models: {time:.0?}, {} shards (bound {})", models.len(), shards.len(), lower_bound(&policy, &models));
    time
}

/// Full bins, each cut into `pieces` of roughly one size, so that the optimum is known and wastes nothing.
fn cut_bins(pieces: u64, random: &mut Rng) -> Instance {
    let (capacity, optimum) = (1000, random.usize(20..200));
    let mut sizes = Vec::new();
    for _ in 0..optimum {
        let cuts: Vec<_> = (1..pieces).map(|_| random.u64(capacity * 3 / 4..capacity * 6 / 5) / pieces).collect();
        sizes.push(capacity - cuts.iter().sum::<u64>());
        sizes.extend(cuts);
    }
    Instance { capacity, sizes, optimum }
}

fn read_sets(folder: &Path) -> Result<BTreeMap<String, Vec<Instance>>> {
    let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for set in fs::read_dir(folder)? {
        let set = set?;
        for row in csv::Reader::from_path(set.path().join("optima.csv"))?.deserialize() {
            let (name, _items, capacity, optimum): (String, usize, u64, usize) = row?;
            let text = fs::read_to_string(set.path().join(format!("{name}.txt")))?;
            let sizes = text.split_whitespace().skip(2).map(str::parse).collect::<Result<_, _>>()?;
            sets.entry(set.file_name().display().to_string()).or_default().push(Instance { capacity, sizes, optimum });
        }
    }
    Ok(sets)
}

fn read_sizes(file: &Path) -> Result<Vec<u64>> {
    let mut sizes = BTreeMap::new();
    for row in csv::Reader::from_path(file)?.deserialize() {
        let row: HashMap<String, String> = row?;
        let column = |name| row.get(name).with_context(|| format!("no column {name}"));
        sizes.insert(column("weights_digest")?.clone(), column("weights_bytes")?.parse()?);
    }
    Ok(sizes.into_values().filter(|bytes| (2 * MIB..=4 * GIB).contains(bytes)).collect())
}
