//! Faults, one after another, on a real cluster of two nodes under steady requests and steady churn.
//!
//! `FAULTS` says how many at least, `MINUTES` for how long at least, and `SEED` in which order. `make soak` is the
//! long run.

mod checker;
mod fault;
mod processes;
#[path = "../e2e/site.rs"]
#[expect(dead_code, reason = "the end-to-end suite uses the rest")]
mod site;
mod stage;
#[path = "../e2e/traffic.rs"]
mod traffic;

use std::{
    env,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fault::Fault;
use processes::{Usage, Usages};
use site::Site;
use stage::Stage;
use traffic::Tally;

fn setting(name: &str, default: u64) -> Result<u64> {
    Ok(env::var(name).map_or(Ok(default), |text| text.parse())?)
}

/// What one fault did.
struct Round {
    fault: Fault,
    /// While it was being inflicted.
    blow: Range<Instant>,
    recovery: Duration,
    /// When the pool was seen to have got over it.
    whole: Instant,
    usage: Usages,
}

#[tokio::test]
async fn the_invariants_hold_through_every_fault() -> Result<()> {
    let (faults, minutes) = (setting("FAULTS", 4)? as usize, setting("MINUTES", 0)?);
    let mut random = fastrand::Rng::with_seed(setting("SEED", 1)?);
    site::scenario(async |site| {
        let stage = Stage::set(site).await?;
        checker::churn_disturbs_no_other_model(&stage).await?;
        checker::privileges_are_least(&stage).await?;
        checker::read_write_once_serves_both_nodes(&stage).await?;

        let (end, mut deck, mut rounds) = (Instant::now() + Duration::from_mins(minutes), Vec::new(), Vec::new());
        let inflict_all = async {
            while rounds.len() < faults || Instant::now() < end {
                if deck.is_empty() {
                    deck = Fault::ALL.to_vec();
                    random.shuffle(&mut deck);
                }
                let fault = deck.remove(0);
                let (blow, recovery) = fault.play(&stage, &mut random).await?;
                checker::placed_once_and_answering(&stage).await?;
                let whole = Instant::now();
                println!("{:>3} {fault:?}: recovered in {recovery:.1?}", rounds.len() + 1);
                rounds.push(Round { fault, blow, recovery, whole, usage: processes::usages(site).await? });
            }
            no_process_grows(site, Duration::from_mins(minutes) / 6).await
        };
        let tally = traffic::under(site.gateway().await?, &stage.calls(), async || {
            tokio::select! {
                done = Box::pin(inflict_all) => done,
                failed = Box::pin(stage.churn()) => failed,
                failed = Box::pin(checker::no_list_is_ever_overbooked(&stage)) => failed,
            }
        })
        .await?;
        report(&rounds);
        only_requests_in_flight_failed(&rounds, &tally)?;
        usage_is_flat(&rounds)?;
        checker::rest_is_silent(&stage).await
    })
    .await
}

fn report(rounds: &[Round]) {
    for fault in Fault::ALL {
        let mut times: Vec<_> =
            rounds.iter().filter(|round| round.fault == fault).map(|round| round.recovery).collect();
        times.sort();
        if let Some(longest) = times.last() {
            println!("{fault:?}: {} times, median {:.1?}, longest {longest:.1?}", times.len(), times[times.len() / 2]);
        }
    }
}

/// Invariants 4 and 7. A Service sends connections to a dead gateway until Kubernetes notices; those reach no gateway.
fn only_requests_in_flight_failed(rounds: &[Round], tally: &Tally) -> Result<()> {
    let (mut in_flight, mut unconnected, mut unexcused) = (0, 0, Vec::new());
    for failure in &tally.failures {
        let during = |round: &Round, end| round.blow.start <= failure.ended && failure.sent <= end;
        let never_connected = failure.error.downcast_ref().is_some_and(reqwest::Error::is_connect);
        if never_connected && rounds.iter().any(|round| round.fault.takes_a_gateway() && during(round, round.whole)) {
            unconnected += 1;
        } else if rounds.iter().any(|round| round.fault.may_cause(failure) && during(round, round.blow.end)) {
            in_flight += 1;
        } else {
            let number = rounds.iter().filter(|round| round.blow.start <= failure.ended).count();
            unexcused.push(format!("after fault {number}: {:#}", failure.error));
        }
    }
    println!("{} answered, {in_flight} lost in flight, {unconnected} never reached a gateway", tally.answered);
    ensure!(tally.answered > 0 && unexcused.is_empty(), "requests failed: {unexcused:#?}");
    Ok(())
}

/// Compares each role's highest use in the last third of the run with that in the first.
fn usage_is_flat(rounds: &[Round]) -> Result<()> {
    let third = rounds.len().div_ceil(3);
    for role in processes::ROLES {
        let highest = |rounds: &[Round]| {
            let own = rounds.iter().flat_map(|round| &round.usage).filter(|((of, _), _)| *of == role);
            own.map(|(_, usage)| *usage).fold(Usage::default(), Usage::max)
        };
        let (early, late) = (highest(&rounds[..third]), highest(&rounds[rounds.len() - third..]));
        println!("{role}: {early:?} at first, {late:?} at last");
        ensure!(late.is_level_with(early, 16), "the {role} grows");
    }
    Ok(())
}

/// Faults keep the processes young, so this watches the same ones through a stretch of requests and churn alone.
async fn no_process_grows(site: &Site, stretch: Duration) -> Result<()> {
    if stretch.is_zero() {
        return Ok(());
    }
    tokio::time::sleep(stretch / 4).await;
    let warm = processes::usages(site).await?;
    tokio::time::sleep(stretch * 3 / 4).await;
    let later = processes::usages(site).await?;
    println!("without faults: {warm:?}\nand {:?} later: {later:?}", stretch * 3 / 4);
    for (process, before) in warm {
        ensure!(later.get(&process).is_some_and(|now| now.is_level_with(before, 4)), "{process:?} grew or ended");
    }
    Ok(())
}
