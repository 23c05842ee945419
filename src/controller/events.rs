//! Events for failures, scaling and moves. They are a courtesy: limited in rate, and never waited for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::Context;
use crate::{
    api::{ModelPool, names},
    placement::{Move, Plan},
    runtime::allowance::Allowance,
};
use k8s_openapi::{
    api::core::v1::{Event, EventSource},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Resource, ResourceExt, api::ObjectMeta};

/// A pool may emit this many at once, and one more for each `REFILL`.
const BURST: u32 = 50;
const REFILL: Duration = Duration::from_secs(1);
const LONGEST_MESSAGE: usize = 1024;

pub struct Events {
    context: Arc<Context>,
    allowance: Allowance,
}

impl Events {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, allowance: Allowance::new(BURST, REFILL) }
    }

    pub fn normal(&mut self, about: &impl Resource<DynamicType = ()>, reason: &str, message: String) {
        self.emit(about, "Normal", reason, message);
    }

    pub fn warning(&mut self, about: &impl Resource<DynamicType = ()>, reason: &str, message: String) {
        self.emit(about, "Warning", reason, message);
    }

    pub fn moves(&mut self, pool: &ModelPool, plan: &Plan) {
        let describe = |Move { from, to, models }: &Move| {
            let [from, to] = [from, to].map(|index| names::shard(&pool.name_any(), *index));
            format!("from {from} to {to}: {}", models.join(", "))
        };
        for started in &plan.started {
            self.normal(pool, "Moving", format!("Moving {}", describe(started)));
        }
        for abandoned in &plan.abandoned {
            self.warning(
                pool,
                "MoveAbandoned",
                format!("The target did not come up; not moving {}", describe(abandoned)),
            );
        }
    }

    fn emit(&mut self, about: &impl Resource<DynamicType = ()>, kind: &str, reason: &str, mut message: String) {
        let (namespace, name) = (about.namespace().unwrap_or_default(), about.name_any());
        tracing::info!(namespace, name, reason, "{message}");
        if !self.allowance.take(Instant::now()) {
            return;
        }
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        let now = Some(Time(jiff::Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("modelshard-".into()), ..ObjectMeta::default() },
            involved_object: about.object_ref(&()),
            type_: Some(kind.into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource { component: Some("modelshard".into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        let context = self.context.clone();
        tokio::spawn(async move {
            if let Err(error) = context.writer.typed::<Event>(&namespace).put(&event).await {
                tracing::debug!(%error, "cannot write an Event");
            }
        });
    }
}
