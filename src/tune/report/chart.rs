//! The trade-off: what each setting costs, against what it gives up.

use std::fmt::{self, Formatter};

use super::Text;
use crate::{
    api::GIB,
    tune::{Advice, Outcome, Verdict, figures},
};

/// The edges of the plot within a picture of 520 by 290.
const LEFT: f64 = 46.0;
const RIGHT: f64 = 500.0;
const TOP: f64 = 30.0;
const BOTTOM: f64 = 246.0;

/// A figure, in the unit that its axis shows.
struct Measure {
    title: &'static str,
    of: fn(&Outcome) -> f64,
    goal: Option<f64>,
}

pub fn section(f: &mut Formatter, advice: &Advice) -> fmt::Result {
    let goals = advice.goals;
    let sacrifices = [
        Measure {
            title: "Cold starts, % of requests",
            of: |it| it.cold_starts * 100.0,
            goal: Some(goals.cold_starts * 100.0),
        },
        Measure {
            title: "Models lost with one pod",
            of: |it| it.lost_with_one_pod as f64,
            goal: goals.lost_with_one_pod.map(|most| most as f64),
        },
        Measure {
            title: "Queued, % of requests",
            of: |it| it.queued.unwrap_or(0.0) * 100.0,
            goal: Some(goals.queued * 100.0),
        },
        Measure { title: "Seconds to recover a pod", of: |it| it.recovery_seconds, goal: goals.recovery_seconds },
    ];
    let (title, of): (_, fn(&Outcome) -> f64) = match &advice.best().nodes {
        Some(nodes) if nodes.cost.is_some() => ("Cost of the nodes", Outcome::expense),
        Some(_) => ("Memory of the nodes, GiB", |it| it.expense() / GIB as f64),
        None => ("Memory of the shards, GiB", |it| it.expense() / GIB as f64),
    };
    f.write_str(r#"<h2>The trade-off</h2><p class="legend">"#)?;
    for verdict in [Verdict::Recommended, Verdict::Present, Verdict::Meets, Verdict::Misses] {
        write!(f, r#"<i class="dot {verdict:?}"></i>{}"#, verdict.label())?;
    }
    f.write_str(r#"</p><div class="charts">"#)?;
    let arises = |measure: &&Measure| advice.ranking.iter().any(|&at| (measure.of)(&advice.outcomes[at]) > 0.0);
    for sacrifice in sacrifices.iter().filter(arises).take(2) {
        plot(f, advice, &Measure { title, of, goal: None }, sacrifice)?;
    }
    f.write_str("</div>")
}

fn plot(f: &mut Formatter, advice: &Advice, across: &Measure, up: &Measure) -> fmt::Result {
    let values = |measure: &Measure| advice.ranking.iter().map(|&at| (measure.of)(&advice.outcomes[at])).collect();
    let (xs, ys): (Vec<_>, Vec<_>) = (values(across), values(up));
    let x = Axis::new(xs.iter().copied(), LEFT, RIGHT);
    let y = Axis::new(ys.iter().copied().chain(up.goal).chain([0.0]), BOTTOM, TOP);
    write!(
        f,
        r#"<svg viewBox="0 0 520 290" role="img" aria-label="{0}"><text class="title" y="14">{0}</text>"#,
        up.title
    )?;
    write!(f, r#"<text x="{RIGHT}" y="284" text-anchor="end">{}</text>"#, across.title)?;
    for (at, label) in y.ticks() {
        write!(
            f,
            r#"<path d="M{LEFT} {at:.1}H{RIGHT}"/><text x="38" y="{at:.1}" dy="4" text-anchor="end">{label}</text>"#
        )?;
    }
    for (at, label) in x.ticks() {
        write!(f, r#"<path d="M{at:.1} {BOTTOM}v5"/><text x="{at:.1}" y="265" text-anchor="middle">{label}</text>"#)?;
    }
    if let Some(at) = up.goal.map(|goal| y.place(goal)) {
        write!(f, r#"<path class="goal" d="M{LEFT} {at:.1}H{RIGHT}"/>"#)?;
        write!(f, r#"<text x="{RIGHT}" y="{at:.1}" dy="-5" text-anchor="end">goal</text>"#)?;
    }
    // The points that matter are drawn last, on top.
    let mut points: Vec<_> = advice.ranking.iter().zip(xs.into_iter().zip(ys)).collect();
    points.sort_by_key(|&(&at, _)| std::cmp::Reverse(advice.verdict(at)));
    for (&at, (expense, sacrifice)) in points {
        let (outcome, verdict) = (&advice.outcomes[at], advice.verdict(at));
        let radius = if verdict <= Verdict::Present { 7.0 } else { 4.5 };
        write!(
            f,
            r#"<circle class="{verdict:?}" cx="{:.1}" cy="{:.1}" r="{radius}">"#,
            x.place(expense),
            y.place(sacrifice)
        )?;
        write!(f, "<title>{}\n{}</title></circle>", Text(&outcome.setting), Text(figures::expense(outcome)))?;
    }
    f.write_str("</svg>")
}

/// Runs in round steps from just below the least value to just above the greatest.
struct Axis {
    step: f64,
    first: f64,
    steps: f64,
    from: f64,
    to: f64,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Self {
        let (least, most) = values.fold((f64::MAX, 0.0), |(least, most), value| (value.min(least), value.max(most)));
        let rough = if most > least { (most - least) / 6.0 } else { most.max(1.0) / 6.0 };
        let power = 10f64.powf(rough.log10().floor());
        let step = power * [1.0, 2.0, 5.0].into_iter().find(|digit| digit * power >= rough).unwrap_or(10.0);
        let first = ((least / step).ceil() - 1.0).max(0.0);
        Self { step, first, steps: ((most / step).ceil() - first).max(1.0), from, to }
    }

    fn place(&self, value: f64) -> f64 {
        self.from + (value / self.step - self.first) / self.steps * (self.to - self.from)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10()).ceil() as usize;
        let values = (0..=self.steps as u32).map(|tick| (self.first + f64::from(tick)) * self.step);
        values.map(move |value| (self.place(value), format!("{value:.decimals$}")))
    }
}
