//! Calls to agents, over connections that are kept for the next call.
//!
//! The HTTP/1.1 client here runs inside the request's own task. A general one gives each connection a task and hands
//! over every chunk through a channel; this passes on all that one read brought in one write, and cancels by drop.

mod connection;
mod framing;

use std::{
    io,
    net::SocketAddr,
    sync::atomic::AtomicUsize,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub use self::connection::{Connection, Head, Outgoing};

/// Long enough that few requests pay for finding a pod dead, short enough that one that is back is soon used.
const SHUN_FOR: Duration = Duration::from_secs(5);
/// More than an agent lets in at once.
const IDLE_CONNECTIONS: usize = 128;

pub struct Pod {
    pub address: SocketAddr,
    pub in_flight: AtomicUsize,
    idle: Mutex<Vec<Connection>>,
    shunned_until: Mutex<Option<Instant>>,
}

impl Pod {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, in_flight: AtomicUsize::new(0), idle: Mutex::default(), shunned_until: Mutex::default() }
    }

    /// Sends a request and reads the head of its answer. A pod that fails at this is shunned.
    pub async fn call(&self, request: &Outgoing<'_>) -> io::Result<(Head, Connection)> {
        let result = self.exchange(request).await;
        if let Err(error) = &result {
            if !self.is_shunned() {
                tracing::warn!(address = %self.address, %error, "cannot reach an agent");
            }
            *self.shunned_until.lock() = Some(Instant::now() + SHUN_FOR);
            self.idle.lock().clear();
        }
        result
    }

    async fn exchange(&self, request: &Outgoing<'_>) -> io::Result<(Head, Connection)> {
        if let Some(mut connection) = self.take_idle() {
            match connection.exchange(request).await {
                Ok(head) => return Ok((head, connection)),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
                // The agent may have closed it just as it was taken, which says nothing against the agent.
                Err(_) => {}
            }
        }
        let mut connection = Box::pin(Connection::open(self.address)).await?;
        Ok((connection.exchange(request).await?, connection))
    }

    fn take_idle(&self) -> Option<Connection> {
        std::iter::from_fn(|| self.idle.lock().pop()).find(Connection::is_quiet)
    }

    /// Takes back a connection whose answer has been read.
    pub fn keep(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.extend(connection.into_reusable());
        }
    }

    /// A shunned pod is still tried when there is no other.
    pub fn is_shunned(&self) -> bool {
        self.shunned_until.lock().is_some_and(|until| Instant::now() < until)
    }
}
