//! `tune`: tries settings of a pool, and recommends one.

mod flags;

use std::fs;

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::Value;

pub use self::flags::Args;
use super::{
    Exit, bench, invalid,
    manifests::Source,
    output::{self, count},
    subject::Subject,
    target::Target,
};
use crate::{
    api::Residency,
    tune::{Advice, Outcome, Report, Setting, Start, Study, Timing, Traffic, Verdict, figures, trace},
};

/// About a screenful. The report and `-o json` have every setting.
const MOST_ROWS: usize = 15;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    recommended: &'a Outcome,
    meets_goals: bool,
    reasons: Vec<String>,
    patch: Value,
    notes: &'a [String],
    /// The pool's present setting comes first.
    outcomes: &'a [Outcome],
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    let profile = args.profile.as_deref().map(bench::read_profile).transpose()?.unwrap_or_default();
    let subject = args.subject.read(target, &profile).await?;
    let Subject { inventory, spec: pool, .. } = &subject;
    let sized = inventory.demands.iter().any(|demand| demand.listing().is_some());
    ensure!(sized, "the pool {:?} has no model of known size; `modelshard plan` says what is missing", subject.name);
    let traffic = traffic(&args, &subject)?;
    let timing = Timing::new(inventory, &profile, args.request_seconds);
    let holdings = subject.holdings();
    let start = holdings.as_deref().map_or(Start::Arriving, Start::From);
    let study = Study { inventory, pool, start, nodes: args.nodes()?, traffic: &traffic, timing: &timing };

    let settings = args.grid(&study)?.settings([subject.present.clone(), Setting::of(pool)]);
    let progress = ProgressBar::new(settings.len() as u64);
    let outcomes = study.sweep(&settings, || progress.inc(1));
    progress.finish_and_clear();
    let advice = Advice::new(outcomes, args.goals(), !study.nodes.is_empty());
    let advice =
        advice.context("no node holds even one shard pod; give a larger --node or a smaller --shard-memory")?;

    let (best, notes) = (advice.best(), notes(&args, &subject, &study, &advice));
    // The figures hold for a pool that has the rest of --patch too.
    let mut patch = args.subject.patch.clone().unwrap_or_default();
    json_patch::merge(&mut patch, &best.setting.patch());
    let command = patch_command(&subject, target, &patch);
    if let Some(path) = &args.report {
        let (policy, forecast) = &study.forecast(&best.setting);
        let report =
            Report { pool: &subject.name, advice: &advice, forecast, policy, command: &command, notes: &notes };
        fs::write(path, report.to_string()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let meets_goals = advice.goals.are_met_by(best);
    let (reasons, changes) = (advice.reasons(), !advice.keeps_present() || args.subject.patch.is_some());
    let answer = Answer { recommended: best, meets_goals, reasons, patch, notes: &notes, outcomes: &advice.outcomes };
    args.output.print(&answer, |answer| for_people(answer, &advice, changes.then_some(&command)))?;
    Ok(Exit::met_if(meets_goals && best.unplaced == 0))
}

fn traffic(args: &Args, Subject { inventory, .. }: &Subject) -> anyhow::Result<Traffic> {
    let Some(path) = args.trace.as_ref().or(args.rates.as_ref()) else { return Ok(Traffic::even(inventory)) };
    let Source { name, text, .. } = &Source::read(path)?;
    let traffic = if args.trace.is_some() {
        trace::read_trace(text).map(|trace| Traffic::recorded(inventory, &trace))
    } else {
        trace::read_rates(text).map(|rates| Traffic::at_rates(inventory, &rates))
    };
    let traffic = traffic.map_err(|error| invalid(format!("{name}:{error}")))?;
    ensure!(!traffic.is_empty(), "{name} has no request for a model of the pool; it names {}", strangers(&traffic));
    Ok(traffic)
}

/// What the figures rest on, and what they leave out.
fn notes(args: &Args, subject: &Subject, study: &Study, advice: &Advice) -> Vec<String> {
    let (traffic, models) = (study.traffic, || study.inventory.models());
    let mut notes = Vec::new();
    if subject.is_assumed {
        notes.push("The files have no ModelPool, so the present setting is taken to be the default one.".into());
    }
    if subject.needs_files {
        notes.push("The figures are for the pool with the files applied; the patch does not apply them.".into());
    }
    if args.trace.is_some() {
        let rate = traffic.rate.map(|rate| format!(", {rate:.2} a second")).unwrap_or_default();
        notes.push(format!("Replayed {}{rate}.", count(traffic.len(), "request")));
    } else if args.rates.is_none() && models().any(|model| model.spec.residency == Residency::OnDemand) {
        notes.push(
            "Every model counts as equally popular, which overstates cold starts; give --trace or --rates.".into(),
        );
    }
    if !traffic.strangers.is_empty() {
        notes.push(format!("Requests for names that no model has were left out: {}.", strangers(traffic)));
    }
    if models().all(|model| model.spec.residency == Residency::Pinned) {
        notes.push("Every model is Pinned, so none starts cold and overcommit changes nothing.".into());
    }
    if advice.best().queued.is_none() {
        notes.push(
            "Queueing is not predicted: it takes --rates or a trace with times, and --profile or --request-seconds."
                .into(),
        );
    }
    if advice.best().queued.is_some() && advice.best().setting.parallel > 1 && !study.timing.knows_sharing() {
        notes.push(
            "Requests that share a runner count as no slower, which is optimistic; `bench` measures that.".into(),
        );
    }
    if let declared @ 1.. = study.inventory.declared() {
        notes.push(format!("The memory of {} is as declared, whatever parallel is.", count(declared, "model")));
    }
    if args.profile.is_none() {
        notes.push("Load times are estimated from sizes; `modelshard bench` measures them for --profile.".into());
    }
    if let unplaced @ 1.. = advice.best().unplaced {
        notes.push(format!("Every setting leaves {} unplaced; `modelshard plan` says why.", count(unplaced, "model")));
    }
    notes
}

fn strangers(traffic: &Traffic) -> String {
    output::first_few(&traffic.strangers.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>(), 3)
}

fn patch_command(subject: &Subject, target: &Target, patch: &Value) -> String {
    let word = |text: &str| {
        let plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
        if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
    };
    let kubeconfig = target.kubeconfig.as_ref().map(|path| path.display().to_string());
    let flags = [("--kubeconfig", &kubeconfig), ("--context", &target.context), ("-n", &subject.namespace)];
    let flags: String = flags.iter().filter_map(|(flag, it)| Some(format!(" {flag} {}", word(it.as_ref()?)))).collect();
    format!("kubectl{flags} patch modelpool {} --type merge -p {}", word(&subject.name), word(&patch.to_string()))
}

fn for_people(answer: &Answer, advice: &Advice, command: Option<&str>) -> String {
    let mut shown = advice.frontier();
    shown.truncate(MOST_ROWS);
    shown.extend((!shown.contains(&0)).then_some(0));
    shown.sort_by_key(|&at| advice.outcomes[at].expense().to_bits());
    let (headings, rows) = figures::table(&shown.iter().map(|&at| &advice.outcomes[at]).collect::<Vec<_>>());
    let headings = headings.into_iter().chain(["Verdict"]).map(str::to_uppercase).collect();
    let labels = shown.iter().map(|&at| advice.verdict(at)).map(Verdict::label);
    let rows = rows.into_iter().zip(labels).map(|(row, label)| [row, vec![label.into()]].concat());
    let lines = |lines: &[String]| {
        lines.iter().map(|line| format!("\n  {}", output::printable(line))).collect::<Vec<_>>().concat()
    };
    let mut parts = vec![
        output::table(std::iter::once(headings).chain(rows)).trim_end().to_owned(),
        format!("Recommended: {}{}", answer.recommended.setting, lines(&answer.reasons)),
    ];
    parts.extend((!answer.notes.is_empty()).then(|| format!("Notes:{}", lines(answer.notes))));
    parts.extend(command.map(|command| format!("To apply it:\n  {}", output::printable(command))));
    parts.join("\n\n")
}
