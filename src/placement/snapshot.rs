//! The planner's input, made from a pool's models, lists and reports.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use super::{Demand, Health, Listing, Model, Replica, Shard, listing::whole_mebibytes};
use crate::{
    api::{Basis, CopyReport, CopyState, Entry, Id, Report, TrainedModel},
    sizing::Serving,
};

/// A shard as it is found.
pub struct Holding<'a> {
    pub index: u32,
    pub capacity: u64,
    pub draining: bool,
    pub list: &'a [Listing],
    /// Of its pods.
    pub reports: Vec<&'a Report>,
}

/// The planner's input, and the entries behind it.
pub struct Snapshot<'a> {
    pub models: Vec<Model>,
    pub shards: Vec<Shard>,
    /// For each model, the entry that its `want` stands for.
    pub wanted: Vec<Option<Listing>>,
    /// What is reported of each copy, by shard index, model and revision: the best of its pods' reports.
    pub reported: HashMap<(u32, usize, Id), &'a CopyReport, RandomState>,
}

impl<'a> Snapshot<'a> {
    /// Entries of models that are not among `demands` are left out.
    pub fn new(demands: &[&Demand], holdings: &[Holding<'a>], serving: Serving) -> Self {
        let positions: HashMap<&str, usize, RandomState> =
            demands.iter().enumerate().map(|(position, demand)| (&*demand.name, position)).collect();
        let wanted = demands.iter().map(|demand| demand.listing().cloned()).collect();
        let reported = HashMap::default();
        let mut snapshot = Self { models: Vec::new(), shards: Vec::new(), wanted, reported };
        let mut measured: HashMap<(usize, Id), u64, RandomState> = HashMap::default();
        let mut predecessors: HashMap<usize, (Health, &Listing)> = HashMap::new();
        let (sizing, mut outdated) = (Some(serving.fingerprint()), Vec::new());
        for holding in holdings {
            let has_outdated_pod = holding.reports.iter().any(|report| report.sizing != sizing);
            snapshot.note_reports(holding, &positions);
            let mut replicas = Vec::with_capacity(holding.list.len());
            for listing @ Listing { entry, booking } in holding.list {
                let Some(&model) = positions.get(&*entry.model_name) else { continue };
                let (demand, report) =
                    (demands[model], snapshot.reported.get(&(holding.index, model, booking.revision)));
                // A name that was deleted and made again starts afresh; a restored one has the same source.
                if demand.model.metadata.uid.as_ref() != Some(&entry.uid) && entry.source != demand.model.source() {
                    continue;
                }
                let health = health(report.copied());
                let floor = measured_floor(entry, report.copied());
                if floor > 0 {
                    measured
                        .entry((model, booking.runner))
                        .and_modify(|most| *most = floor.max(*most))
                        .or_insert(floor);
                }
                if has_outdated_pod && entry.basis == Basis::Estimated {
                    outdated.push((model, booking));
                }
                let unresolved = demand.listing().is_none_or(|wanted| wanted.entry.revision.is_none());
                if unresolved && entry.revision.is_some() {
                    let best = predecessors.entry(model).or_insert((health, listing));
                    *best = if health > best.0 { (health, listing) } else { *best };
                }
                replicas.push(Replica { model, booking: *booking, leaving: entry.leaving, health });
            }
            let Holding { index, capacity, draining, .. } = *holding;
            snapshot.shards.push(Shard { index, capacity, draining, replicas });
        }
        for (model, (health, listing)) in predecessors {
            if let Some(carried) = carry_over(&demands[model].model, listing, health, serving) {
                snapshot.wanted[model] = Some(carried);
            }
        }
        // A new version or new settings may lower an estimate, but not for the pods that have yet to be replaced.
        // Such a model stays where it is meanwhile, since it will soon need less room.
        let mut kept = vec![false; demands.len()];
        for (model, held) in outdated {
            if let Some(higher) = snapshot.wanted[model].as_ref().and_then(|wanted| wanted.keeping(held)) {
                (snapshot.wanted[model], kept[model]) = (Some(higher), true);
            }
        }
        for (model, (demand, wanted)) in demands.iter().zip(&mut snapshot.wanted).enumerate() {
            if let Some(&floor) = wanted.as_ref().and_then(|listing| measured.get(&(model, listing.booking.runner))) {
                *wanted = wanted.take().map(|listing| listing.at_least(floor));
            }
            snapshot.models.push(Model {
                name: demand.name.clone(),
                want: wanted.as_ref().map(|listing| listing.booking),
                replicas: demand.model.spec.replicas as usize,
                movable: demand.model.is_movable() && !kept[model],
            });
        }
        snapshot
    }

    fn note_reports(&mut self, holding: &Holding<'a>, positions: &HashMap<&str, usize, RandomState>) {
        let rank = |copy: &CopyReport| match copy.state {
            CopyState::Failed => 0,
            CopyState::Standby => 1,
            CopyState::Loaded => 2,
            CopyState::Outgrown => 3,
        };
        for copy in holding.reports.iter().flat_map(|report| &report.models) {
            let Some(&model) = positions.get(&*copy.name) else { continue };
            let best = self.reported.entry((holding.index, model, copy.revision)).or_insert(copy);
            if (rank(copy), copy.peak) > (rank(best), best.peak) {
                *best = copy;
            }
        }
    }
}

fn health(report: Option<&CopyReport>) -> Health {
    match report.map(|report| report.state) {
        Some(CopyState::Loaded | CopyState::Standby) => Health::Serving,
        Some(CopyState::Failed) => Health::Failed,
        // One that outgrew its booking is about to be booked again.
        Some(CopyState::Outgrown) | None => Health::Starting,
    }
}

/// What a runner has been seen to need, if it ever outgrew a booking: its peak and a fifth more.
fn measured_floor(entry: &Entry, report: Option<&CopyReport>) -> u64 {
    let earlier = if entry.basis == Basis::Measured { entry.booked() } else { 0 };
    let outgrown = report.filter(|report| report.state == CopyState::Outgrown);
    outgrown.map_or(0, |report| whole_mebibytes(report.peak.saturating_add(report.peak / 5)).value()).max(earlier)
}

/// What a model with no content of its own wants, given a resolved entry of it: that entry's files if they came from
/// its present source, as after a restore; else that entry itself, which serves on until the store has an answer.
fn carry_over(model: &TrainedModel, held: &Listing, health: Health, serving: Serving) -> Option<Listing> {
    if held.entry.source == model.source() {
        return Listing::of(model, held.entry.revision.as_ref().map(|revision| &revision.content), serving);
    }
    (health != Health::Failed).then(|| held.with_leaving(None))
}
