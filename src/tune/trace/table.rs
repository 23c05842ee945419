//! Finds the header and the rows in a CSV file.

use csv::{ReaderBuilder, StringRecord};

use super::Error;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows of titles and notes may stand above the header.
const MOST_PREAMBLE: usize = 20;
const MODEL: [&str; 2] = ["model", "modelname"];

/// The rows below a header, each as its model and one more value.
pub struct Table<'a> {
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    record: StringRecord,
    delimiter: u8,
    header: StringRecord,
    model: usize,
    value: Option<usize>,
}

pub struct Row<'a> {
    /// The file up to the end of the row.
    read: &'a [u8],
    pub model: &'a str,
    pub value: Option<&'a str>,
    /// Spreadsheets part fields with something other than commas where numbers have a decimal comma.
    decimal_comma: bool,
}

impl<'a> Table<'a> {
    /// The delimiter is the one with which the header has a column for the model.
    pub fn open(text: &'a str, value_names: &[&str]) -> Result<Self, Error> {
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

    pub fn has_column(&self, names: &[&str]) -> bool {
        column(&self.header, names).is_some()
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, Error> {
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

fn column(header: &StringRecord, names: &[&str]) -> Option<usize> {
    header.iter().position(|cell| names.contains(&&*cell.trim().replace([' ', '_'], "").to_lowercase()))
}

impl Row<'_> {
    /// The reader's own count misses empty lines.
    fn line(&self) -> usize {
        let count = |ending| memchr::memchr_iter(ending, self.read.trim_ascii_end()).count();
        1 + count(b'\n').max(count(b'\r'))
    }

    pub fn bad(&self, field: &'static str, value: &str, expected: &'static str) -> Error {
        Error::BadField { line: self.line(), field, value: value.chars().take(80).collect(), expected }
    }

    pub fn number(&self, text: &str) -> Option<f64> {
        let with_comma = || self.decimal_comma.then(|| text.replacen(',', ".", 1).parse().ok())?;
        text.parse().ok().or_else(with_comma).filter(|number: &f64| number.is_finite())
    }
}
