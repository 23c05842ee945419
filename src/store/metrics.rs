//! What the store shows at `/metrics`.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Error, volume::Swept};

#[derive(Clone, Default)]
pub struct Metrics {
    pub downloaded_bytes: Counter,
    pub served_bytes: Counter,
    attempts: Family<[(&'static str, &'static str); 1], Counter>,
    blobs: Gauge,
    blob_bytes: Gauge,
}

impl Metrics {
    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("modelshard_store");
        registry.register("downloaded_bytes", "Bytes read from sources", self.downloaded_bytes.clone());
        registry.register("served_bytes", "Bytes sent to agents", self.served_bytes.clone());
        registry.register("attempts", "Attempts to resolve or refill a source, by result", self.attempts.clone());
        registry.register("blobs", "Files on the volume", self.blobs.clone());
        registry.register("blob_bytes", "Bytes of the files on the volume", self.blob_bytes.clone());
        registry
    }

    pub fn count_attempt(&self, error: Option<&Error>) {
        self.attempts.get_or_create(&[("result", error.map_or("Success", Error::reason))]).inc();
    }

    pub fn note_sweep(&self, swept: &Swept) {
        self.blobs.set(swept.blobs as i64);
        self.blob_bytes.set(swept.bytes as i64);
    }
}
