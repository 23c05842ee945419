//! A limit on how often something happens.

use std::time::{Duration, Instant};

/// Allows `burst` at once, and one more for each `refill`.
pub struct Allowance {
    burst: u32,
    refill: Duration,
    whole_at: Instant,
}

impl Allowance {
    pub fn new(burst: u32, refill: Duration) -> Self {
        Self { burst, refill, whole_at: Instant::now() }
    }

    /// Takes one, if any is left.
    pub fn take(&mut self, now: Instant) -> bool {
        let whole_at = self.whole_at.max(now) + self.refill;
        let allowed = whole_at <= now + self.refill * self.burst;
        if allowed {
            self.whole_at = whole_at;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_one_for_each_refill() {
        let (mut allowance, start) = (Allowance::new(3, Duration::from_secs(1)), Instant::now());
        let mut taken_at = |second| (0..9).filter(|_| allowance.take(start + Duration::from_secs(second))).count();
        assert_eq!([0, 2, 60].map(&mut taken_at), [3, 2, 3]);
    }
}
