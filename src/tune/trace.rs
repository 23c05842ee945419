//! Reads a request trace, or request rates, from CSV as programs and spreadsheets write it.

use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord};
use foldhash::fast::RandomState;
use jiff::{Timestamp, civil::DateTime, tz::Offset};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows of titles and notes may stand above the header.
const MOST_PREAMBLE: usize = 20;
const MODEL: [&str; 2] = ["model", "modelname"];
const TIME: [&str; 2] = ["time", "timestamp"];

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
    let mut table = Table::open(text, &TIME)?;
    let mut positions: HashMap<String, u32, RandomState> = HashMap::default();
    let (mut trace, mut timed) = (Trace::default(), Vec::new());
    while let Some(row) = table.next_row()? {
        let position = positions.get(row.model).copied().unwrap_or_else(|| {
            trace.names.push(row.model.into());
            *positions.entry(row.model.into()).or_insert(trace.names.len() as u32 - 1)
        });
        let expected = "a time; write seconds, or a date such as 2027-01-31 09:30:00";
        let time = row.value.map(|value| row.time(value).ok_or_else(|| row.bad("time", value, expected)));
        timed.push((time.transpose()?.unwrap_or(0.0), position));
    }
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (first, last) = timed.first().zip(timed.last()).ok_or(Error::Empty)?;
    trace.seconds = (last.0 > first.0).then_some(last.0 - first.0);
    trace.requests = timed.into_iter().map(|(_, position)| position).collect();
    Ok(trace)
}

/// Reads one row for each model, with the columns `model` and `rate`, in requests a second.
pub fn read_rates(text: &str) -> Result<Vec<(String, f64)>, Error> {
    let mut table = Table::open(text, &["rate"])?;
    let mut rates = Vec::new();
    while let Some(row) = table.next_row()? {
        let value = row.value.ok_or(Error::NoColumn("rate"))?;
        let rate = row.number(value).filter(|rate| *rate >= 0.0);
        let expected = "a number of requests a second, such as 0.25 or 1500";
        rates.push((row.model.to_owned(), rate.ok_or_else(|| row.bad("rate", value, expected))?));
    }
    if rates.iter().any(|&(_, rate)| rate > 0.0) { Ok(rates) } else { Err(Error::Empty) }
}

/// The rows below a header, each as its model and one more value.
struct Table<'a> {
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    record: StringRecord,
    delimiter: u8,
    header: StringRecord,
    model: usize,
    value: Option<usize>,
}

struct Row<'a> {
    /// The file up to the end of the row.
    read: &'a [u8],
    model: &'a str,
    value: Option<&'a str>,
    /// Spreadsheets part fields with something other than commas where numbers have a decimal comma.
    decimal_comma: bool,
}

impl<'a> Table<'a> {
    /// The delimiter is the one with which the header has a column for the model.
    fn open(text: &'a str, value_names: &[&str]) -> Result<Self, Error> {
        let column = |header: &StringRecord, names: &[&str]| {
            header.iter().position(|cell| names.contains(&&*cell.trim().replace([' ', '_'], "").to_lowercase()))
        };
        let with_delimiter = |delimiter| {
            let mut reader = ReaderBuilder::new()
                .delimiter(delimiter)
                .has_headers(false)
                .flexible(true)
                .from_reader(text.as_bytes());
            let mut rows = reader.records().take(MOST_PREAMBLE + 1).flatten();
            let (model, header) = rows.find_map(|header| Some((column(&header, &MODEL)?, header)))?;
            let value = column(&header, value_names);
            Some(Self { text, reader, record: StringRecord::new(), delimiter, header, model, value })
        };
        DELIMITERS.into_iter().find_map(with_delimiter).ok_or(Error::NoColumn("model"))
    }

    fn next_row(&mut self) -> Result<Option<Row<'_>>, Error> {
        let blank = |cell: &str| cell.trim().is_empty();
        loop {
            if !self.reader.read_record(&mut self.record)? {
                return Ok(None);
            }
            // Files that were joined repeat their header.
            if !self.record.iter().all(blank) && !self.record[0].starts_with('#') && self.record != self.header {
                break;
            }
        }
        let cell = |column| self.record.get(column).unwrap_or_default().trim();
        let (model, value) = (cell(self.model), self.value.map(cell));
        let read = &self.text.as_bytes()[..self.reader.position().byte() as usize];
        let row = Row { read, model, value, decimal_comma: self.delimiter != b',' };
        if !self.record.iter().skip(self.header.len()).all(blank) {
            return Err(Error::TooManyFields { line: row.line(), delimiter: self.delimiter.into() });
        }
        if model.is_empty() { Err(row.bad("model", model, "a model's name")) } else { Ok(Some(row)) }
    }
}

impl Row<'_> {
    /// The reader's own count misses empty lines.
    fn line(&self) -> usize {
        let count = |ending| memchr::memchr_iter(ending, self.read.trim_ascii_end()).count();
        1 + count(b'\n').max(count(b'\r'))
    }

    fn bad(&self, field: &'static str, value: &str, expected: &'static str) -> Error {
        Error::BadField { line: self.line(), field, value: value.chars().take(80).collect(), expected }
    }

    fn number(&self, text: &str) -> Option<f64> {
        let with_comma = || self.decimal_comma.then(|| text.replacen(',', ".", 1).parse().ok())?;
        text.parse().ok().or_else(with_comma).filter(|number: &f64| number.is_finite())
    }

    fn time(&self, text: &str) -> Option<f64> {
        let local = || Offset::UTC.to_timestamp(text.replace('/', "-").parse::<DateTime>().ok()?).ok();
        let date = || text.parse::<Timestamp>().ok().or_else(local);
        self.number(text).or_else(|| Some(date()?.as_duration().as_secs_f64()))
    }
}
