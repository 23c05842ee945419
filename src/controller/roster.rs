//! A pool's models, each with what was last worked out about it. Only rows that a change has touched are worked out
//! again, so that one more model costs a pool of thousands little more than it costs a small one.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use super::status::{Standing, State};
use crate::{
    api::{
        TrainedModel,
        claims::{self, Conflict},
    },
    placement::{Demand, Holding, Listing, Model, Replica, Shard, Snapshot, Unplaced},
    sizing::Serving,
};

#[derive(Default)]
pub struct Roster {
    /// Sorted by name. A position is what the planner knows a model by.
    rows: Vec<Row>,
    /// The planner's input, row by row.
    models: Vec<Model>,
    conflicts: BTreeMap<String, Vec<Conflict>>,
    /// Whether a model has come, gone or changed since `conflicts` was worked out.
    claims_changed: bool,
    /// The shards whose list, pods or reports have changed since the last survey.
    stale_shards: BTreeSet<u32>,
    /// The shards whose list may not be what their models want now, whatever the plan says.
    unchecked_shards: BTreeSet<u32>,
}

/// What every pass reads is kept small and inline; the rest is behind `detail`.
struct Row {
    /// Each with its shard's index.
    copies: Vec<(u32, Replica)>,
    unplaced: Option<Unplaced>,
    state: State,
    stale: bool,
    has_aliases: bool,
    detail: Box<Detail>,
}

struct Detail {
    demand: Demand,
    wanted: Option<Listing>,
    /// `None` until a survey has seen this spec.
    standing: Option<Standing>,
}

impl Roster {
    fn position(&self, name: &str) -> Result<usize, usize> {
        self.models.binary_search_by(|model| (*model.name).cmp(name))
    }

    fn detail(&self, name: &str) -> Option<&Detail> {
        Some(&self.rows[self.position(name).ok()?].detail)
    }

    pub fn models(&self) -> &[Model] {
        &self.models
    }

    pub fn demands(&self) -> impl Iterator<Item = &Demand> {
        self.rows.iter().map(|row| &row.detail.demand)
    }

    pub fn get(&self, name: &str) -> Option<&TrainedModel> {
        Some(&self.detail(name)?.demand.model)
    }

    /// The same listing, sharing its entry with the model's own where that is equal.
    pub fn shared(&self, listing: Listing) -> Listing {
        let own = self.detail(&listing.entry.model_name).and_then(|detail| detail.demand.listing());
        own.filter(|own| **own == listing).cloned().unwrap_or(listing)
    }

    pub fn standing(&self, name: &str) -> Option<&Standing> {
        self.detail(name)?.standing.as_ref()
    }

    pub fn states(&self) -> impl Iterator<Item = State> {
        self.rows.iter().map(|row| row.state)
    }

    /// Takes a new version of a model that asks for the same as the last.
    pub fn restate(&mut self, name: &str, model: TrainedModel) {
        if let Ok(position) = self.position(name) {
            self.rows[position].detail.demand.model = model;
        }
    }

    pub fn put(&mut self, demand: Demand) {
        self.remove(&demand.name);
        let (Ok(position) | Err(position)) = self.position(&demand.name);
        self.models.insert(position, Model { name: demand.name.clone(), want: None, replicas: 0, movable: true });
        let has_aliases = !demand.model.spec.aliases.is_empty();
        let detail = Box::new(Detail { demand, wanted: None, standing: None });
        let row = Row { copies: Vec::new(), unplaced: None, state: State::Starting, stale: true, has_aliases, detail };
        self.rows.insert(position, row);
        self.claims_changed = true;
    }

    pub fn remove(&mut self, name: &str) {
        if let Ok(position) = self.position(name) {
            self.models.remove(position);
            self.stale_shards.extend(self.rows.remove(position).copies.into_iter().map(|(index, _)| index));
            self.claims_changed = true;
        }
    }

    pub fn touch_shard(&mut self, index: u32) {
        self.stale_shards.insert(index);
    }

    /// Forgets all that was worked out. `serving` is given if that has changed too.
    pub fn touch_all(&mut self, serving: Option<Serving>) {
        for row in &mut self.rows {
            (row.stale, row.detail.standing) = (true, None);
            if let Some(serving) = serving {
                row.detail.demand = Demand::new(row.detail.demand.model.clone(), serving);
            }
        }
    }

    /// Takes the last plan's verdict, and settles who keeps which name.
    pub fn judge(&mut self, unplaced: &[(usize, Unplaced)]) {
        let mut unplaced = unplaced.iter().peekable();
        for (position, row) in self.rows.iter_mut().enumerate() {
            let reason = unplaced.next_if(|(model, _)| *model == position).map(|&(_, reason)| reason);
            row.stale |= mem::replace(&mut row.unplaced, reason) != reason;
        }
        if !mem::take(&mut self.claims_changed) {
            return;
        }
        // Own names are distinct, so every conflict involves an alias.
        let with_aliases = self.rows.iter().filter(|row| row.has_aliases).map(|row| &row.detail.demand.model);
        let claimed: BTreeSet<_> = with_aliases.flat_map(claims::claimed).collect();
        let conflicts = claims::conflicts(claimed.iter().filter_map(|name| self.get(name)));
        let before = mem::replace(&mut self.conflicts, conflicts);
        for name in before.keys().chain(self.conflicts.keys()) {
            if let Ok(position) = self.position(name) {
                self.rows[position].stale |= before.get(name) != self.conflicts.get(name);
            }
        }
    }

    /// Works the stale rows out again, and returns the names of those whose standing has changed.
    pub fn survey<'a>(&mut self, holding: impl Fn(u32) -> Option<Holding<'a>>, serving: Serving) -> Vec<String> {
        let mut shards = mem::take(&mut self.stale_shards);
        for listing in shards.iter().filter_map(|&index| holding(index)).flat_map(|holding| holding.list) {
            if let Ok(position) = self.position(&listing.entry.model_name) {
                self.rows[position].stale = true;
            }
        }
        let is_stale = |row: &Row| row.stale || row.copies.iter().any(|(index, _)| shards.contains(index));
        let scope: Vec<_> = (0..self.rows.len()).filter(|&position| is_stale(&self.rows[position])).collect();
        for &position in &scope {
            shards.extend(self.rows[position].copies.drain(..).map(|(index, _)| index));
        }

        let holdings: Vec<_> = shards.iter().filter_map(|&index| holding(index)).collect();
        let demands: Vec<_> = scope.iter().map(|&position| &self.rows[position].detail.demand).collect();
        let snapshot = Snapshot::new(&demands, &holdings, serving);
        let standings = Standing::of_all(&demands, &snapshot);
        for shard in &snapshot.shards {
            for replica in &shard.replicas {
                self.rows[scope[replica.model]].copies.push((shard.index, *replica));
            }
        }
        self.unchecked_shards.extend(shards);

        let mut changed = Vec::new();
        let findings = snapshot.models.into_iter().zip(snapshot.wanted).zip(standings);
        for (position, ((model, wanted), mut standing)) in scope.into_iter().zip(findings) {
            let row = &mut self.rows[position];
            if let Some(wanted) = &wanted {
                row.detail.demand.remember(wanted);
            }
            standing.unplaced = row.unplaced.filter(|_| standing.listing.is_some());
            standing.conflicts = self.conflicts.get(&*model.name).cloned().unwrap_or_default();
            (row.stale, row.state, row.detail.wanted) = (false, standing.state(&row.detail.demand.model), wanted);
            if row.detail.standing.as_ref() != Some(&standing) {
                row.detail.standing = Some(standing);
                changed.push(model.name.to_string());
            }
            self.models[position] = model;
        }
        changed
    }

    /// Puts the copies into `shards`, which are sorted by index.
    pub fn fill(&self, shards: &mut [Shard]) {
        for (model, row) in self.rows.iter().enumerate() {
            for &(index, replica) in &row.copies {
                if let Ok(position) = shards.binary_search_by_key(&index, |shard| shard.index) {
                    shards[position].replicas.push(Replica { model, ..replica });
                }
            }
        }
    }

    pub fn take_unchecked_shards(&mut self) -> BTreeSet<u32> {
        mem::take(&mut self.unchecked_shards)
    }

    /// The list that a planned shard should have, given the one that it has.
    pub fn list(&self, planned: &Shard, held: &[Listing]) -> Vec<Listing> {
        let listing = |replica: &Replica| {
            let Detail { demand, wanted, .. } = &*self.rows[replica.model].detail;
            let is_it =
                |listing: &&Listing| listing.booking == replica.booking && listing.entry.model_name == *demand.name;
            Some(wanted.iter().chain(held).find(is_it)?.with_leaving(replica.leaving))
        };
        planned.replicas.iter().filter_map(listing).collect()
    }
}
