//! The gateway's metrics. A model's figures live with its route, so they go when it does and no client can add a label.

mod usage;

use std::{fmt, sync::Arc};

use http::StatusCode;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{
        MetricType,
        counter::{ConstCounter, Counter},
        family::Family,
    },
    registry::Registry,
};

use self::usage::FIRST_TOKEN_BOUNDS;
pub use self::usage::{Meter, Tokens, Usage};
use super::routes::Routes;

/// The requests that were refused before they came to a model.
#[derive(Clone, Default)]
pub struct Rejections(Family<[(&'static str, u16); 1], Counter>);

impl Rejections {
    pub fn count(&self, status: StatusCode) {
        self.0.get_or_create(&[("code", status.as_u16())]).inc();
    }
}

pub fn register(registry: &mut Registry, routes: Arc<Routes>) -> Rejections {
    let (registry, rejections) = (registry.sub_registry_with_prefix("modelshard_gateway"), Rejections::default());
    registry.register("rejected", "Requests refused before they came to a model", rejections.0.clone());
    registry.register_collector(Box::new(PerModel(routes)));
    rejections
}

struct PerModel(Arc<Routes>);

impl fmt::Debug for PerModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PerModel")
    }
}

type Encode = fn(&Usage, &mut MetricEncoder) -> fmt::Result;

const SERIES: [(&str, &str, MetricType, Encode); 6] = [
    ("requests_in_flight", "Requests that have not ended, waiting ones included", MetricType::Gauge, |usage, out| {
        out.encode_gauge(&(usage.open as i64))
    }),
    ("requests_waiting", "Requests that wait for a copy to serve", MetricType::Gauge, |usage, out| {
        out.encode_gauge(&(usage.waiting as i64))
    }),
    ("misses", "Attempts on a copy that was absent, full or failing", MetricType::Counter, |usage, out| {
        out.encode_counter::<NoLabelSet, _, u64>(&usage.misses, None)
    }),
    ("input_tokens", "Tokens of prompts, as answers report them", MetricType::Counter, |usage, out| {
        out.encode_counter::<NoLabelSet, _, u64>(&usage.input_tokens, None)
    }),
    ("output_tokens", "Tokens generated, as answers report them", MetricType::Counter, |usage, out| {
        out.encode_counter::<NoLabelSet, _, u64>(&usage.output_tokens, None)
    }),
    (
        "first_token_seconds",
        "Time from a request to the first byte of its answer",
        MetricType::Histogram,
        |usage, out| {
            let buckets: Vec<_> = FIRST_TOKEN_BOUNDS.into_iter().zip(usage.first_token_counts).collect();
            let count = usage.first_token_counts.iter().sum();
            out.encode_histogram::<NoLabelSet>(usage.first_token_seconds, count, &buckets, None)
        },
    ),
];

impl Collector for PerModel {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let models = self.0.models();
        encoder
            .encode_descriptor("models", "Models in the pool", None, MetricType::Gauge)?
            .encode_gauge(&(models.len() as i64))?;
        // A pool may hold thousands of models that nobody asks for, and each would be twenty series of zeros.
        let all = models.iter().map(|model| (model.facts(), model.usage.lock().clone()));
        let used: Vec<_> = all.filter(|(_, usage)| !usage.is_unused()).collect();

        let mut requests =
            encoder.encode_descriptor("requests", "Requests that have ended", None, MetricType::Counter)?;
        for (facts, usage) in &used {
            for (status, count) in [(StatusCode::OK, usage.succeeded)].iter().chain(&usage.others) {
                let labels = [("model", facts.claim.model.as_str()), ("code", status.as_str())];
                ConstCounter::new(*count).encode(requests.encode_family(&labels)?)?;
            }
        }
        for (name, help, kind, encode) in SERIES {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (facts, usage) in &used {
                encode(usage, &mut family.encode_family(&[("model", facts.claim.model.as_str())])?)?;
            }
        }
        Ok(())
    }
}
