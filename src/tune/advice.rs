//! Chooses one outcome, and says why.

use super::{
    Outcome,
    figures::{expense, percent, seconds},
};

/// Stands in for a goal of zero, to which no figure has a ratio.
const LEAST_LIMIT: f64 = 0.001;

/// The limits within which the cheapest setting is sought. Parts of a whole run from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Goals {
    pub cold_starts: f64,
    pub queued: f64,
    pub lost_with_one_pod: Option<usize>,
    pub recovery_seconds: Option<f64>,
}

pub struct Advice {
    /// The pool's own setting comes first.
    pub outcomes: Vec<Outcome>,
    pub goals: Goals,
    /// Positions in `outcomes` from the best down, of those that can run and place as many models as any.
    pub ranking: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Recommended,
    Present,
    Meets,
    Misses,
    /// It fits no node, or leaves more models unplaced than another.
    Unfit,
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::Recommended => "recommended",
            Self::Present => "present",
            Self::Meets => "meets goals",
            Self::Misses => "misses a goal",
            Self::Unfit => "does not fit",
        }
    }
}

/// A goal that an outcome misses.
struct Miss {
    /// How far, by ratio, so that different goals can be added up.
    degree: f64,
    text: String,
}

impl Goals {
    pub fn are_met_by(&self, outcome: &Outcome) -> bool {
        self.misses(outcome).is_empty()
    }

    fn misses(&self, outcome: &Outcome) -> Vec<Miss> {
        let miss = |what: &str, figure: Option<f64>, limit: Option<f64>, show: fn(f64) -> String| {
            let (figure, limit) = figure.zip(limit).filter(|(figure, limit)| figure > limit)?;
            let text = format!("{} {what} (goal: {})", show(figure), show(limit));
            Some(Miss { degree: (figure / limit.max(LEAST_LIMIT)).ln_1p(), text })
        };
        let (lost, most_lost) = (outcome.lost_with_one_pod as f64, self.lost_with_one_pod.map(|most| most as f64));
        let misses = [
            miss("cold starts", Some(outcome.cold_starts), Some(self.cold_starts), percent),
            miss("queued requests", outcome.queued, Some(self.queued), percent),
            miss("models lost with one pod", Some(lost), most_lost, |count| count.to_string()),
            miss("to recover a pod", Some(outcome.recovery_seconds), self.recovery_seconds, seconds),
        ];
        misses.into_iter().flatten().collect()
    }

    fn shortfall(&self, outcome: &Outcome) -> String {
        self.misses(outcome).into_iter().map(|miss| miss.text).collect::<Vec<_>>().join(", ")
    }
}

impl Advice {
    /// `None` if `needs_nodes` and no setting's pods fit any node.
    pub fn new(outcomes: Vec<Outcome>, goals: Goals, needs_nodes: bool) -> Option<Self> {
        let runs = |&at: &usize| !needs_nodes || outcomes[at].nodes.is_some();
        let mut ranking: Vec<_> = (0..outcomes.len()).filter(runs).collect();
        let fewest_unplaced = ranking.iter().map(|&at| outcomes[at].unplaced).min()?;
        ranking.retain(|&at| outcomes[at].unplaced == fewest_unplaced);
        // The sort is stable, so of equals the present setting stays.
        ranking.sort_by_cached_key(|&at| {
            let outcome = &outcomes[at];
            let missed = goals.misses(outcome).iter().map(|miss| (miss.degree * 100.0).ceil() as u64).sum::<u64>();
            (missed, outcome.expense().to_bits(), waits(outcome), outcome.lost_with_one_pod, outcome.moves)
        });
        Some(Self { outcomes, goals, ranking })
    }

    pub fn best(&self) -> &Outcome {
        &self.outcomes[self.ranking[0]]
    }

    pub fn keeps_present(&self) -> bool {
        self.ranking[0] == 0
    }

    pub fn verdict(&self, at: usize) -> Verdict {
        match at {
            _ if at == self.ranking[0] => Verdict::Recommended,
            0 => Verdict::Present,
            _ if !self.ranking.contains(&at) => Verdict::Unfit,
            _ if self.goals.are_met_by(&self.outcomes[at]) => Verdict::Meets,
            _ => Verdict::Misses,
        }
    }

    pub fn reasons(&self) -> Vec<String> {
        let (best, present, goals) = (self.best(), &self.outcomes[0], &self.goals);
        let ranked = || self.ranking.iter().map(|&at| &self.outcomes[at]);
        let (tried, meeting) = (self.outcomes.len(), ranked().filter(|outcome| goals.are_met_by(outcome)).count());
        let mut reasons = vec![if meeting == 0 {
            format!("No setting of the {tried} tried meets the goals. This comes closest: {}.", goals.shortfall(best))
        } else {
            format!(
                "Of {tried} settings tried, {meeting} met the goals, and none of those needs less than {}.",
                expense(best)
            )
        }];
        let cheaper = ranked().find(|outcome| outcome.expense() < best.expense());
        reasons.extend(
            cheaper.map(|it| format!("{} would need {}, but has {}.", it.setting, expense(it), goals.shortfall(it))),
        );
        reasons.push(if self.keeps_present() {
            "It is what the pool has now.".into()
        } else if present.unplaced > best.unplaced {
            format!("The present setting leaves {} more models unplaced.", present.unplaced - best.unplaced)
        } else if !self.ranking.contains(&0) {
            format!("The present shards of {} fit none of the nodes.", present.setting.shard_memory)
        } else if goals.are_met_by(present) {
            let (cold, lost) = (percent(present.cold_starts), present.lost_with_one_pod);
            format!(
                "The present setting needs {}, with {cold} cold starts and {lost} models lost with one pod.",
                expense(present)
            )
        } else {
            format!("The present setting needs {}, and has {}.", expense(present), goals.shortfall(present))
        });
        if best.moves > 0 {
            reasons.push(format!("On the way {} copies move to another shard, each serving throughout.", best.moves));
        }
        reasons
    }

    /// The outcomes that no better-ranked one matches or beats on every figure: first the best at each expense.
    pub fn frontier(&self) -> Vec<usize> {
        let figures = |at: usize| {
            (self.outcomes[at].expense().to_bits(), waits(&self.outcomes[at]), self.outcomes[at].lost_with_one_pod)
        };
        let (mut leaders, mut others) = (Vec::new(), Vec::new());
        for &at in &self.ranking {
            let ours = figures(at);
            let better = || leaders.iter().chain(&others).map(|&better| figures(better));
            if !better().any(|theirs| theirs.0 <= ours.0 && theirs.1 <= ours.1 && theirs.2 <= ours.2) {
                if better().any(|theirs| theirs.0 == ours.0) { &mut others } else { &mut leaders }.push(at);
            }
        }
        [leaders, others].concat()
    }
}

/// The percentage of requests that wait, rounded: a difference of under a point is no reason to prefer a setting.
fn waits(outcome: &Outcome) -> u64 {
    ((outcome.cold_starts + outcome.queued.unwrap_or(0.0)) * 100.0).round() as u64
}
