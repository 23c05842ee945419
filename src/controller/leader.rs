//! Leader election on a Lease: every change is a compare-and-swap, and every deadline is on this process's own clock.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// The time for which this process may write.
#[derive(Clone)]
pub struct Term(Arc<Mutex<Instant>>);

impl Term {
    fn end(&self) -> Instant {
        *self.0.lock()
    }

    /// Takes no step of `write` once the term is over: one that waits for a connection, or for a retry, may wake in a
    /// process that has been stalled meanwhile.
    pub async fn permit<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let mut write = pin!(write);
        poll_fn(|cx| if Instant::now() < self.end() { write.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) })
            .await
    }
}

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    duration: Duration,
    /// The Lease as last read or written, and since when it has been like that.
    lease: Lease,
    unchanged_since: Instant,
}

impl Election {
    pub fn new(client: &Client, name: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "controller".into());
        let mut lease = Lease::default();
        lease.metadata.name = Some(name.into());
        let identity = format!("{host}_{:08x}", fastrand::u32(..));
        Self {
            leases: Api::default_namespaced(client.clone()),
            identity,
            duration,
            lease,
            unchanged_since: Instant::now(),
        }
    }

    /// A leader stops writing a third of the duration before anyone else may start, which covers writes on their way.
    fn writable(&self) -> Duration {
        self.duration * 2 / 3
    }

    fn period(&self) -> Duration {
        self.duration / 7
    }

    pub async fn win(&mut self) -> Term {
        loop {
            let asked = Instant::now();
            if timeout(self.writable(), self.try_claim()).await == Ok(Some(true)) {
                tracing::info!(identity = self.identity, "leading");
                return Term(Arc::new(Mutex::new(asked + self.writable())));
            }
            sleep(self.period()).await;
        }
    }

    /// Renews the term, and returns when it is over.
    pub async fn hold(&mut self, term: &Term) {
        loop {
            sleep(self.period()).await;
            let asked = Instant::now();
            match timeout_at(term.end(), self.try_claim()).await {
                // A term that has lapsed stays over: someone else may have led in between.
                _ if Instant::now() >= term.end() => break,
                Ok(Some(true)) => *term.0.lock() = asked + self.writable(),
                Ok(None) => {}
                Ok(Some(false)) | Err(_) => break,
            }
        }
        *term.0.lock() = Instant::now();
    }

    /// Lets the next leader start at once.
    pub async fn resign(&mut self, term: &Term) {
        *term.0.lock() = Instant::now();
        self.lease.spec.get_or_insert_default().holder_identity = None;
        if !matches!(timeout(self.period(), self.write(self.lease.clone())).await, Ok(Ok(()))) {
            tracing::warn!("could not hand the lease over; the next leader waits for it to expire");
        }
    }

    /// Whether we hold the Lease now; `None` if the API server did not say.
    async fn try_claim(&mut self) -> Option<bool> {
        self.claim().await.inspect_err(|error| tracing::warn!(%error, "cannot claim the lease")).ok()
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let name = self.lease.metadata.name.clone();
        let mut lease = self.leases.get_opt(name.as_deref().unwrap_or_default()).await?.unwrap_or_default();
        lease.metadata.name = name;
        if lease.spec != self.lease.spec {
            self.unchanged_since = Instant::now();
        }
        self.lease = lease.clone();

        let held = lease.spec.take().unwrap_or_default();
        let holder = held.holder_identity.as_deref().unwrap_or_default();
        let their_duration = Duration::from_secs(held.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        let ours = holder == self.identity;
        if !ours && !holder.is_empty() && self.unchanged_since.elapsed() < their_duration {
            return Ok(false);
        }
        let now = Some(MicroTime(jiff::Timestamp::now()));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.duration.as_secs() as i32),
            acquire_time: if ours { held.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(held.lease_transitions.map_or(0, |count| count + i32::from(!ours))),
            ..held
        });
        self.write(lease).await.map(|()| true)
    }

    async fn write(&mut self, lease: Lease) -> kube::Result<()> {
        let params = PostParams::default();
        self.lease = match (&lease.metadata.resource_version, &lease.metadata.name) {
            (Some(_), Some(name)) => self.leases.replace(name, &params, &lease).await?,
            _ => self.leases.create(&params, &lease).await?,
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_write_that_waits_past_the_end_of_the_term_goes_no_further() {
        for lapses in [false, true] {
            let term = Term(Arc::new(Mutex::new(Instant::now() + Duration::from_hours(1))));
            let (connect, connected) = oneshot::channel();
            let mut write = pin!(term.permit(connected));
            assert!(poll!(&mut write).is_pending());
            if lapses {
                *term.0.lock() = Instant::now();
            }
            connect.send(()).unwrap();
            assert_eq!(write.await.is_none(), lapses);
        }
    }
}
