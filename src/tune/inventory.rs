//! The models to plan for, sized as far as that can be done without the store.

use std::collections::HashMap;

use crate::{
    api::{Artifact, Basis, Content, Id, Quantity, TrainedModel},
    placement::Demand,
    sizing::Serving,
};

/// One pool's models, by name.
pub struct Inventory {
    pub demands: Vec<Demand>,
    pub serving: Serving,
    /// For each model, its place in the order in which the models were given.
    pub arrival: Vec<usize>,
}

impl Inventory {
    /// Of two models with one name the later counts, as with `kubectl apply`.
    pub fn new(models: Vec<TrainedModel>, serving: Serving) -> Self {
        let mut models: Vec<_> = models.into_iter().map(Box::new).enumerate().rev().collect();
        models.sort_by(|a, b| a.1.metadata.name.cmp(&b.1.metadata.name));
        models.dedup_by(|a, b| a.1.metadata.name == b.1.metadata.name);
        let (arrival, mut models): (Vec<_>, Vec<_>) = models.into_iter().unzip();
        size_from_siblings(&mut models);
        Self { demands: models.into_iter().map(|model| Demand::new(*model, serving)).collect(), serving, arrival }
    }

    /// The same models under other settings of Ollama.
    pub fn served_with(&self, serving: Serving) -> Self {
        let demands = self.models().map(|model| Demand::new(model.clone(), serving)).collect();
        Self { demands, serving, arrival: self.arrival.clone() }
    }

    /// How many models are booked at a declared figure, which does not follow Ollama's settings.
    pub fn declared(&self) -> usize {
        self.demands.iter().filter_map(Demand::listing).filter(|listing| listing.entry.basis == Basis::Declared).count()
    }

    pub fn models(&self) -> impl Iterator<Item = &TrainedModel> {
        self.demands.iter().map(|demand| &demand.model)
    }
}

/// Equal for models that the store would resolve to the same files.
pub fn files_of(model: &TrainedModel) -> Id {
    Id::of(&(&model.spec.model.storage_uri, &model.spec.adapter, model.spec.quantize))
}

/// Gives a model the answer that the store is expected to give.
pub fn resolve(model: &mut TrainedModel, content: Content) {
    let (source, uri) = (model.source(), model.spec.model.storage_uri.clone());
    let artifact = Artifact { source, uri, progress: None, failure: None, content: Some(content) };
    model.status.get_or_insert_default().artifact = Some(artifact.into());
}

/// What the models on one source tell about it.
#[derive(Default)]
struct Known {
    content: Option<Content>,
    /// The largest memory that is declared with each context length.
    declared: HashMap<u32, Quantity>,
}

fn size_from_siblings(models: &mut [Box<TrainedModel>]) {
    if models.iter().all(|model| model.status.is_none() && model.spec.model.memory.is_some()) {
        return;
    }
    let mut sources: HashMap<Id, Known> = HashMap::new();
    for model in models.iter() {
        let known = sources.entry(files_of(model)).or_default();
        known.content = known.content.take().or_else(|| model.content().cloned());
        if let Some(memory) = &model.spec.model.memory {
            let most = known.declared.entry(model.spec.context_length).or_insert_with(|| memory.clone());
            if memory.value() > most.value() {
                most.clone_from(memory);
            }
        }
    }
    for model in models.iter_mut().filter(|model| model.content().is_none()) {
        let known = &sources[&files_of(model)];
        if let Some(content) = &known.content {
            resolve(model, content.clone());
        } else if model.spec.model.memory.is_none() {
            // A longer context needs no less memory, so the nearest of those is the safest guide.
            let own = model.spec.context_length;
            let nearest = known.declared.iter().min_by_key(|&(&length, _)| (length < own, length.abs_diff(own)));
            model.spec.model.memory = nearest.map(|(_, memory)| memory.clone());
        }
    }
}
