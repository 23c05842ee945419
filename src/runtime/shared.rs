//! One value for each key, for as long as anyone uses it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

pub struct SharedByKey<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for SharedByKey<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Default> SharedByKey<K, V> {
    pub fn get(&self, key: K) -> Arc<V> {
        let mut values = self.0.lock();
        values.retain(|_, value| value.strong_count() > 0);
        let value = values.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        values.insert(key, Arc::downgrade(&value));
        value
    }
}
