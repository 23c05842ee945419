//! Who uses which file. A file that nobody holds is garbage.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

/// Keeps a blob, by its digest, or a partial download, by its key, from being collected.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hold(Arc<str>);

#[derive(Clone, Default)]
pub struct Holds(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The set's own reference is not a hold.
    names: HashSet<Arc<str>>,
    /// The files that a sweep found unused and that nobody has held since.
    unused: HashSet<String>,
}

impl Hold {
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl Holds {
    pub fn hold(&self, name: &str) -> Hold {
        let mut state = self.0.lock();
        state.unused.remove(name);
        let shared = state.names.get(name).cloned().unwrap_or_else(|| name.into());
        state.names.insert(shared.clone());
        Hold(shared)
    }

    pub fn is_held(&self, name: &str) -> bool {
        self.0.lock().is_held(name)
    }

    /// The names that are held now. Forgets the others.
    pub fn held(&self) -> Vec<Hold> {
        let mut state = self.0.lock();
        state.names.retain(|name| Arc::strong_count(name) > 1);
        state.names.iter().cloned().map(Hold).collect()
    }

    /// Calls `remove` if the last sweep found the file unused too. Nobody can take a hold meanwhile.
    pub fn collect<T>(&self, name: &str, remove: impl FnOnce() -> T) -> Option<T> {
        let mut state = self.0.lock();
        if state.is_held(name) || state.unused.insert(name.into()) {
            return None;
        }
        state.unused.remove(name);
        Some(remove())
    }
}

impl State {
    fn is_held(&self, name: &str) -> bool {
        self.names.get(name).is_some_and(|name| Arc::strong_count(name) > 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_goes_only_when_it_was_unused_from_one_sweep_to_the_next() {
        let holds = Holds::default();
        let collected = || holds.collect("a", || ()).is_some();
        let hold = holds.hold("a");
        assert!(!collected() && !collected());
        drop(hold);
        assert!(!collected());
        drop(holds.hold("a"));
        assert!(!collected());
        assert!(collected());
    }
}
