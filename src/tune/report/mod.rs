//! The report: one HTML page that needs no other file and runs no script.

mod chart;
mod map;

use std::fmt::{self, Display, Formatter, Write};

use super::{
    Advice, Forecast, Outcome,
    figures::{self, percent, seconds},
};
use crate::{api::human, placement::Policy};

pub struct Report<'a> {
    pub pool: &'a str,
    pub advice: &'a Advice,
    /// The placement under the recommended setting.
    pub forecast: &'a Forecast,
    pub policy: &'a Policy,
    /// What applies the recommendation.
    pub command: &'a str,
    /// What was assumed or left out.
    pub notes: &'a [String],
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (pool, best, style) = (Text(self.pool), self.advice.best(), include_str!("style.css"));
        write!(
            f,
            r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Tuning the pool {pool}</title><style>{style}</style>
<main><p class="lead">modelshard tune: the recommendation for the pool <b>{pool}</b></p><h1>{}</h1>"#,
            Text(&best.setting)
        )?;
        self.tiles(f)?;
        list(f, &self.advice.reasons())?;
        if !self.advice.keeps_present() {
            write!(f, "<pre>{}</pre>", Text(self.command))?;
        }
        chart::section(f, self.advice)?;
        map::section(f, self.pool, self.forecast, self.policy)?;
        self.all_settings(f)?;
        if !self.notes.is_empty() {
            f.write_str("<h2>Assumptions</h2>")?;
            list(f, self.notes)?;
        }
        f.write_str("</main></html>\n")
    }
}

impl Report<'_> {
    fn tiles(&self, f: &mut Formatter) -> fmt::Result {
        type Tile = (&'static str, fn(&Outcome) -> Option<String>);
        let tiles: [Tile; 8] = [
            ("Cost", |it| it.nodes.as_ref()?.cost.map(figures::price)),
            ("Nodes", |it| it.nodes.as_ref().map(|nodes| nodes.count.to_string())),
            ("Shards", |it| Some(it.shards.to_string())),
            ("Memory", |it| Some(human(it.memory_bytes).to_string())),
            ("Cold starts", |it| Some(percent(it.cold_starts))),
            ("Queued", |it| it.queued.map(percent)),
            ("Lost with a pod", |it| Some(it.lost_with_one_pod.to_string())),
            ("Recovery", |it| Some(seconds(it.recovery_seconds))),
        ];
        f.write_str(r#"<div class="tiles">"#)?;
        for (label, figure) in tiles {
            let Some(best) = figure(self.advice.best()) else { continue };
            let present = figure(&self.advice.outcomes[0]).map(|now| format!("now {now}")).unwrap_or_default();
            write!(f, "<div>{label}<b>{best}</b>{present}</div>")?;
        }
        f.write_str("</div>")
    }

    fn all_settings(&self, f: &mut Formatter) -> fmt::Result {
        let Advice { outcomes, ranking, .. } = self.advice;
        let unranked = (0..outcomes.len()).filter(|at| !ranking.contains(at));
        let order: Vec<_> = ranking.iter().copied().chain(unranked).collect();
        let (headings, rows) = figures::table(&order.iter().map(|&at| &outcomes[at]).collect::<Vec<_>>());
        write!(
            f,
            r#"<h2>All settings, best first</h2><div class="scroll"><table><tr><th><th>{}"#,
            headings.join("<th>")
        )?;
        for (at, row) in order.into_iter().zip(rows) {
            let verdict = self.advice.verdict(at);
            write!(f, "\n<tr class=\"{verdict:?}\"><td>{}", verdict.label())?;
            row.iter().try_for_each(|cell| write!(f, "<td>{}", Text(cell)))?;
        }
        f.write_str("</table></div>")
    }
}

fn list(f: &mut Formatter, items: &[String]) -> fmt::Result {
    f.write_str("<ul>")?;
    items.iter().try_for_each(|item| write!(f, "<li>{}", Text(item)))?;
    f.write_str("</ul>")
}

/// Stays text, in an element or in a quoted attribute.
struct Text<T>(T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|letter| match letter {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(letter)),
            _ => f.write_char(letter),
        })
    }
}
