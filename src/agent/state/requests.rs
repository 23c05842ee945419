//! Letting requests in: a bounded queue for each model, and turns among the models that share a runner.

use std::{
    task::{Poll, Waker},
    time::Duration,
};

use super::{
    State,
    model::{Model, Phase, Runner, Waiter},
};
use crate::api::{Id, human};

/// The requests that may wait for one model. A longer queue would outlast most clients' patience.
const MODEL_QUEUE: usize = 64;
/// Past this many requests in the pod, only a model with an empty queue gets more: each costs the agent its buffers.
const POD_REQUESTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Only that Ollama knows the model.
    Manifest,
    Runner,
}

/// One request's place, from its arrival to the end of its answer.
#[derive(Debug)]
pub struct Ticket {
    number: u64,
    revision: Id,
    runner: Id,
    need: Need,
    /// Once it is inside its runner: what it took of the spare request memory.
    spare: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this pod does not serve the model")]
    NotHere,
    #[error("too many requests are waiting for the model; try again shortly, or raise its replicas")]
    QueueFull,
    #[error("{0}")]
    Unavailable(String),
}

pub const OLLAMA_DOWN: &str = "Ollama does not answer";

impl State {
    /// Gives a request its place in the queue, and says whether steps have to be planned for it.
    pub fn enter(&mut self, revision: Id, need: Need) -> Result<(Ticket, bool), Refusal> {
        let id = *self.runner_of.get(&revision).filter(|_| !self.closed).ok_or(Refusal::NotHere)?;
        let runner = self.runners.get_mut(&id).ok_or(Refusal::NotHere)?;
        let model = runner.models.get_mut(&revision).filter(|model| model.listed()).ok_or(Refusal::NotHere)?;
        let queue = if self.tickets < POD_REQUESTS { MODEL_QUEUE + runner.admission.booked as usize } else { 1 };
        if model.waiting.len() >= queue {
            model.refused += 1;
            return Err(Refusal::QueueFull);
        }
        self.issued += 1;
        self.tickets += 1;
        model.tickets += 1;
        model.waiting.insert(self.issued, Waiter { need, waker: Waker::noop().clone() });
        let cold = !model.installed() || runner.phase != Phase::Up || runner.last_ticket.is_some();
        if need == Need::Runner {
            self.demand.record(&mut runner.score);
            self.demand.rescale(self.runners.values_mut().map(|runner| &mut runner.score));
        }
        Ok((Ticket { number: self.issued, revision, runner: id, need, spare: None }, cold))
    }

    /// Starts the request if it is its turn, and otherwise wakes `waker` when that may have changed.
    pub fn poll_turn(&mut self, ticket: &mut Ticket, waker: &Waker, waited: Duration) -> Poll<Result<(), Refusal>> {
        let Some(runner) = self.runners.get_mut(&ticket.runner) else { return Poll::Ready(Err(Refusal::NotHere)) };
        let admitted = runner.admission.admit(runner.running, self.spare_taken);
        let spare = admitted.filter(|_| runner.next_in_line().is_some_and(|(number, _)| number == ticket.number));
        let outgrown = runner.outgrown_message();
        let model = runner.models.get_mut(&ticket.revision).filter(|model| !model.cut_off);
        let Some(model) = model else { return Poll::Ready(Err(Refusal::NotHere)) };
        let down = self.ollama.is_none().then(|| OLLAMA_DOWN.to_owned());
        if let Some(why) = down.or(outgrown).or_else(|| Some(model.trouble.as_ref()?.message.clone())) {
            return Poll::Ready(Err(Refusal::Unavailable(why)));
        }
        if spare.is_none() && !(ticket.need == Need::Manifest && model.installed()) {
            model.waiting.entry(ticket.number).and_modify(|waiter| waiter.waker.clone_from(waker));
            return Poll::Pending;
        }
        model.waiting.remove(&ticket.number);
        model.waited += waited;
        if let Some(bytes) = spare {
            ticket.spare = spare;
            self.spare_taken += bytes;
            runner.running += 1;
            runner.starts += 1;
            model.last_start = runner.starts;
            runner.wake_next();
        }
        Poll::Ready(Ok(()))
    }

    /// Ends a request, started or not, and says whether a step may have been waiting for that.
    pub fn leave(&mut self, ticket: &Ticket) -> bool {
        self.tickets -= 1;
        self.spare_taken -= ticket.spare.unwrap_or(0);
        if let Some(runner) = self.runners.get_mut(&ticket.runner) {
            if ticket.spare.is_some() {
                runner.running -= 1;
                // If it reached Ollama only after its runner had gone, it has started one that is on nobody's books.
                if runner.phase == Phase::Down {
                    runner.phase = Phase::Dead;
                }
            }
            runner.models.entry(ticket.revision).and_modify(|model| {
                model.tickets -= 1;
                model.waiting.remove(&ticket.number);
            });
            runner.wake_next();
        }
        self.awaits_requests || self.closed
    }

    /// Has every waiting request look again.
    pub fn wake_requests(&self) {
        self.models().flat_map(|model| model.waiting.values()).for_each(|waiter| waiter.waker.wake_by_ref());
    }
}

impl Runner {
    /// The oldest request of the model that has gone longest without a turn.
    fn next_in_line(&self) -> Option<(u64, &Model)> {
        let ready = self.models.values().filter(|model| self.phase == Phase::Up && model.installed());
        let firsts = ready.filter_map(|model| Some((model.first_in_line()?, model)));
        firsts.filter(|&(number, _)| self.takes(number)).min_by_key(|&(number, model)| (model.last_start, number))
    }

    fn wake_next(&self) {
        if let Some((number, model)) = self.next_in_line() {
            model.waiting[&number].waker.wake_by_ref();
        }
    }

    pub(super) fn outgrown_message(&self) -> Option<String> {
        let booked = human(self.outgrown?.booked);
        Some(format!("the model was stopped for using {} with only {booked} booked", human(self.peak)))
    }
}
