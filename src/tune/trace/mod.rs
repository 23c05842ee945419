//! Reads a request trace, or request rates, from CSV as programs and spreadsheets write it.

mod table;
mod times;

use std::collections::HashMap;

use foldhash::fast::RandomState;

use self::{table::Table, times::Times};

const RATE: &[&str] = &["rate"];

/// Each begins with its line, to follow the file's name and a colon.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("1: no header has a column named {0}; add one, and save the file as CSV")]
    NoColumn(&'static str),
    #[error("{line}: {field}: {value:?} is not {expected}")]
    BadField { line: usize, field: &'static str, value: String, expected: &'static str },
    #[error("{line}: more fields than the header has; put quotes around a value with {delimiter:?} in it")]
    TooManyFields { line: usize, delimiter: char },
    #[error("1: there are no requests below the header")]
    Empty,
    #[error("1: a trace has a row for each request, but this has a column named rate; give it with --rates")]
    Rates,
    #[error("{}: {}", .0.position().map_or(1, csv::Position::line), .0)]
    Csv(#[from] csv::Error),
}

/// Requests by the names that clients sent.
#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    pub names: Vec<String>,
    /// Positions in `names`, in the order of time.
    pub requests: Vec<u32>,
    /// From the first request to the last, if the trace has times that differ.
    pub seconds: Option<f64>,
}

/// Reads one row for each request, with the columns `model` and optionally `time`.
pub fn read_trace(text: &str) -> Result<Trace, Error> {
    let mut table = Table::open(text, &["time", "timestamp"])?;
    if table.has_column(RATE) {
        return Err(Error::Rates);
    }
    let mut positions: HashMap<String, u32, RandomState> = HashMap::default();
    let (mut trace, mut times) = (Trace::default(), Times::default());
    while let Some(row) = table.next_row()? {
        trace.requests.push(positions.get(row.model).copied().unwrap_or_else(|| {
            trace.names.push(row.model.into());
            *positions.entry(row.model.into()).or_insert(trace.names.len() as u32 - 1)
        }));
        row.value.map(|time| times.push(&row, time)).transpose()?;
    }
    let mut timed: Vec<_> = times.into_seconds()?.into_iter().zip(&trace.requests).collect();
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    if let Some((first, last)) = timed.first().zip(timed.last()) {
        trace.seconds = (last.0 > first.0).then_some(last.0 - first.0);
        trace.requests = timed.into_iter().map(|(_, &position)| position).collect();
    }
    if trace.requests.is_empty() { Err(Error::Empty) } else { Ok(trace) }
}

/// Reads one row for each model, with the columns `model` and `rate`, in requests a second.
pub fn read_rates(text: &str) -> Result<Vec<(String, f64)>, Error> {
    let mut table = Table::open(text, RATE)?;
    let mut rates = Vec::new();
    while let Some(row) = table.next_row()? {
        let value = row.value.ok_or(Error::NoColumn("rate"))?;
        let rate = row.number(value).filter(|rate| *rate >= 0.0);
        let expected = "a number of requests a second, such as 0.25 or 1500";
        rates.push((row.model.to_owned(), rate.ok_or_else(|| row.bad("rate", value, expected))?));
    }
    if rates.iter().any(|&(_, rate)| rate > 0.0) { Ok(rates) } else { Err(Error::Empty) }
}
