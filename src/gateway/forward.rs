//! Finds a copy that will answer: tries each in turn, and waits when there is none.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use tokio::time::timeout;

use super::{
    Gateway,
    answer::{Answer, Response},
    dialect::Dialect,
    error::Error,
    metrics::Meter,
    request::Payload,
    routes::{Lease, Model},
    upstream::Outgoing,
};
use crate::api::wire::NOT_HERE;

/// A pod can come back with no change to the routes, as when its agent restarts, so it is tried again this often.
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// A request may itself be what kills a runner, so it does not get to try them all.
const MOST_FAILURES: usize = 2;

/// A request that is ready to go to any copy.
pub struct Call {
    pub path: &'static str,
    pub dialect: Dialect,
    /// The model's name as the client spelled it.
    pub name: String,
    pub payload: Payload,
    pub arrived: Instant,
}

/// Why a copy gave no answer.
enum Miss {
    /// It is not there, or no longer. The routes will soon say where it is.
    Absent,
    /// It is there, but full or unable to load.
    Refused(Error),
    /// It ran the request and failed.
    Failed(Error),
}

impl Gateway {
    pub async fn forward(&self, model: &Arc<Model>, call: Call) -> Response {
        let mut meter = Meter::start(model.clone(), call.arrived, call.path != "/api/show");
        match self.seek_answer(model, &call, &mut meter).await {
            Ok(answer) => answer.relay(meter),
            Err(error) => {
                meter.status = error.status();
                call.dialect.refuse(&error)
            }
        }
    }

    async fn seek_answer(&self, model: &Model, call: &Call, meter: &mut Meter) -> Result<Answer, Error> {
        meter.admit(call.payload.rest.charged())?;
        let mut failures = 0;
        loop {
            // Taken before the routes are read, so that no change falls between.
            let changed = model.changed.notified();
            let (mut tried, mut last_word) = (Vec::new(), None);
            while let Some(lease) = model.lease(&tried) {
                let pod = lease.pod.clone();
                match self.attempt(lease, call).await {
                    Ok(answer) => return Ok(answer),
                    Err(Miss::Absent) => {}
                    Err(Miss::Failed(error)) if failures + 1 == MOST_FAILURES => return Err(error),
                    Err(Miss::Failed(error)) => (failures, last_word) = (failures + 1, Some(error)),
                    Err(Miss::Refused(error)) => last_word = Some(error),
                }
                meter.missed();
                tried.push(pod);
            }
            last_word.map_or_else(|| model.hope(&call.name), Err)?;
            let left = self.limits.wait().checked_sub(call.arrived.elapsed()).ok_or(Error::NotReady)?;
            meter.set_waiting(true);
            let _ = timeout(if tried.is_empty() { left } else { left.min(TRY_AGAIN_AFTER) }, changed).await;
            meter.set_waiting(false);
        }
    }

    async fn attempt(&self, lease: Lease, call: &Call) -> Result<Answer, Miss> {
        let request = Outgoing::new(call.path, &self.token.value(), lease.revision, &call.payload);
        let (head, connection) = lease.pod.call(&request).await.map_err(|_| Miss::Absent)?;
        let answer = Answer::begin(head, connection, lease, call.dialect, &call.name).await;
        let answer = answer.map_err(|_| Miss::Failed(Error::CutShort))?;
        let said = |status| Error::Upstream(status, answer.message());
        match answer.head.status {
            // A 401 is about the pool's token: it is being replaced, or the address has passed to another pool's pod.
            NOT_HERE | StatusCode::UNAUTHORIZED => Err(Miss::Absent),
            // How Ollama's chat routes say that a neighbour's manifest went while they read the folder. Nothing ran.
            StatusCode::BAD_REQUEST if answer.message() == "model is required" => Err(Miss::Absent),
            status @ StatusCode::SERVICE_UNAVAILABLE => Err(Miss::Refused(said(status))),
            status if answer.head.refused => Err(Miss::Refused(said(status))),
            status if status.is_server_error() => Err(Miss::Failed(said(status))),
            _ => Ok(answer),
        }
    }
}
