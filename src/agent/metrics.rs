//! Per-model metrics, read from the state at each scrape, so that only the models that exist have labels.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::MetricType::{self, Counter, Gauge},
    registry::Registry,
};

use super::{driver::Shared, state::Figures};

type Metric = (&'static str, MetricType, &'static str, fn(&Figures) -> f64);

const METRICS: [Metric; 11] = [
    ("model_loaded", Gauge, "1 while the model's runner is in memory.", |it| f64::from(it.loaded)),
    ("model_loads", Counter, "Loads of the model's runner.", |it| it.loads as f64),
    ("model_load_seconds", Counter, "Time that those loads took.", |it| it.load_time.as_secs_f64()),
    ("model_evictions", Counter, "Times that its runner gave way to another.", |it| it.evictions as f64),
    ("model_booked_bytes", Gauge, "The memory booked for its runner.", |it| it.booked as f64),
    ("model_memory_bytes", Gauge, "The memory that its runner uses.", |it| it.used as f64),
    ("model_peak_memory_bytes", Gauge, "The most that its runner has used.", |it| it.peak as f64),
    ("model_running_requests", Gauge, "Requests that are inside Ollama.", |it| it.running as f64),
    ("model_waiting_requests", Gauge, "Requests that wait for a load or their turn.", |it| it.waiting as f64),
    ("model_wait_seconds", Counter, "Time that requests waited before they ran.", |it| it.waited.as_secs_f64()),
    ("model_queue_full", Counter, "Requests refused because its queue was full.", |it| it.refused as f64),
];

pub fn registry(source: Arc<Shared>, pool: &str, shard: &str) -> Registry {
    let labels = [("pool", pool), ("shard", shard)].map(|(name, value)| (name.into(), value.to_owned().into()));
    let mut registry = Registry::with_prefix_and_labels("modelshard", labels.into_iter());
    registry.register_collector(Box::new(Models(source)));
    registry
}

struct Models(Arc<Shared>);

impl Collector for Models {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let models = self.0.state.lock().figures();
        for (name, kind, help, value) in METRICS {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for model in &models {
                let labels = [("model", model.name.clone()), ("revision", model.revision.to_string())];
                let mut sample = family.encode_family(&labels)?;
                match kind {
                    Counter => sample.encode_counter::<[(&str, &str); 0], _, f64>(&value(model), None)?,
                    _ => sample.encode_gauge(&value(model))?,
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Models {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Models")
    }
}
