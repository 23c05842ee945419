//! The pod's disk as a bounded cache over the store.

use std::{collections::HashMap, time::Instant};

use super::{
    Stage, State, Step,
    model::{Model, Phase, Work},
};
use crate::api::Blob;

impl State {
    pub fn set_disk_room(&mut self, room: Option<i64>) {
        self.disk_room = room;
    }

    /// However full the node's disk is, a pod may keep as many files as its memory would hold.
    fn disk_limit(&self, disk: &Disk) -> u64 {
        let affordable = self.disk_room.map_or(u64::MAX, |room| disk.bytes.saturating_add_signed(room));
        self.limits.disk.min(affordable.max(self.limits.capacity))
    }

    /// Removes dropped models, and while the disk is over its limit, the files of the least wanted.
    pub(super) fn discard(&mut self, steps: &mut Vec<Step>) {
        let mut disk = Disk::of(self.models());
        let (limit, mut candidates) = (self.disk_limit(&disk), Vec::new());
        for (&id, runner) in &self.runners {
            // Only a manifest can unload a runner, so its last one stays for as long as it runs.
            let down = runner.phase == Phase::Down;
            let named = runner.phase == Phase::Up && runner.models.values().any(|it| it.listed() && it.installed());
            let unwanted = runner
                .models
                .values()
                .filter(|model| model.work.is_none() && model.tickets == 0 && model.goal() == Stage::Listed);
            let free = unwanted.filter(|model| if model.listed() { down && model.on_disk() } else { down || named });
            candidates.extend(free.map(|model| ((model.listed(), runner.score.rank()), id, model)));
        }
        candidates.sort_by_key(|&(order, ..)| order);
        let mut chosen = Vec::new();
        for (_, id, model) in candidates {
            if model.listed() && disk.bytes <= limit {
                break;
            }
            steps.push(Step::Discard { revision: model.revision.clone(), files: disk.remove(model) });
            chosen.push((id, model.revision.id));
        }
        for (id, revision) in chosen {
            if let Some(model) = self.runners.get_mut(&id).and_then(|runner| runner.models.get_mut(&revision)) {
                (model.stage, model.work) = (Stage::Listed, Some(Work::Discard));
            }
        }
    }

    /// Fetches what is wanted, and when nothing is, one model that stands by.
    pub(super) fn fetch(&mut self, now: Instant, steps: &mut Vec<Step>) {
        let fetching = |model: &Model| model.work == Some(Work::Fetch);
        let abandoned = self.models().filter(|model| fetching(model) && !model.listed() && model.tickets == 0);
        steps.extend(abandoned.map(|model| Step::Abandon(model.revision.id)));
        // A fetch could find a file that is just being removed.
        if self.models().any(|model| model.work == Some(Work::Discard)) {
            return;
        }
        let wanted = |model: &Model| model.climbs_from(Stage::Listed, now);
        let quiet = !self.models().any(|model| fetching(model) || wanted(model));
        let ahead = quiet.then(|| self.worth_fetching().next().map(|model| model.revision.id)).flatten();
        for model in self.runners.values_mut().flat_map(|runner| runner.models.values_mut()) {
            if wanted(model) || ahead == Some(model.revision.id) {
                model.work = Some(Work::Fetch);
                steps.push(Step::Fetch(model.revision.clone()));
            }
        }
    }

    /// The models whose files are not here yet, though the disk has room for them.
    pub(super) fn worth_fetching(&self) -> impl Iterator<Item = &Model> {
        let disk = Disk::of(self.models());
        let absent = self.models().filter(|it| it.listed() && it.stage == Stage::Listed && it.trouble.is_none());
        absent.filter(move |model| disk.bytes + disk.lacks(model) <= self.disk_limit(&disk))
    }
}

impl Model {
    fn on_disk(&self) -> bool {
        self.stage > Stage::Listed || self.work == Some(Work::Fetch)
    }
}

/// The files that are here or on their way, and how many models have each.
#[derive(Default)]
struct Disk<'a> {
    users: HashMap<&'a Blob, u32>,
    bytes: u64,
}

impl<'a> Disk<'a> {
    fn of(models: impl Iterator<Item = &'a Model>) -> Self {
        let mut disk = Self::default();
        for blob in models.filter(|model| model.on_disk()).flat_map(|model| model.revision.content.blobs()) {
            *disk.users.entry(blob).or_default() += 1;
        }
        disk.bytes = disk.users.keys().map(|blob| blob.size).sum();
        disk
    }

    fn lacks(&self, model: &Model) -> u64 {
        model.revision.content.blobs().filter(|blob| !self.users.contains_key(blob)).map(|blob| blob.size).sum()
    }

    /// Returns the files that only this model had, counting those that a failed fetch may have left.
    fn remove(&mut self, model: &'a Model) -> Vec<Blob> {
        for blob in model.revision.content.blobs().filter(|_| model.on_disk()) {
            if self.users.get(blob) == Some(&1) {
                self.users.remove(blob);
                self.bytes -= blob.size;
            }
            self.users.entry(blob).and_modify(|users| *users -= 1);
        }
        model.revision.content.blobs().filter(|blob| !self.users.contains_key(blob)).cloned().collect()
    }
}
