//! The time column. Only differences between times matter, so a form is refused only where those are in doubt.

use std::ops::Range;

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    tz::Offset,
};

use super::{Error, table::Row};

/// Spreadsheets count days from 1900. These are the years 2009 to 2064.
const SPREADSHEET_DAYS: Range<f64> = 40_000.0..60_000.0;
/// As seconds since 1970 this is the year 5138, so a larger number counts thousandths, or thousandths of those.
const MOST_SECONDS: f64 = 1e11;
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

pub struct Times {
    /// In seconds, read with the day first and with the month first, for as long as every row allows that.
    readings: [Option<Vec<f64>>; 2],
    /// What to say if both readings last and differ.
    doubt: Option<Error>,
    /// What to say if every time may be a spreadsheet's count of days.
    all_days: Option<Error>,
}

impl Default for Times {
    fn default() -> Self {
        Self { readings: [Some(Vec::new()), Some(Vec::new())], doubt: None, all_days: None }
    }
}

impl Times {
    pub fn push(&mut self, row: &Row, text: &str) -> Result<(), Error> {
        let is_first = self.readings.iter().flatten().all(Vec::is_empty);
        let number = row.number(text);
        let plain = number.map(unix_seconds).or_else(|| iso(text));
        for (reading, day_first) in self.readings.iter_mut().zip([true, false]) {
            match (reading.as_mut(), plain.or_else(|| local(text, day_first))) {
                (Some(times), Some(time)) => times.push(time),
                _ => *reading = None,
            }
        }
        let bad = |expected| row.bad("time", text, expected);
        let elapsed =
            |times: &[f64]| times.last().zip(times.first()).map(|(last, first)| (last - first).round() as i64);
        match &self.readings {
            [None, None] => return Err(bad("a time; write seconds, or a date such as 2027-01-31 09:30:00")),
            [Some(one), Some(other)] if self.doubt.is_none() && elapsed(one) != elapsed(other) => {
                self.doubt = Some(bad("clear about which is the day; write dates as 2027-01-31 09:30:00"));
            }
            _ => {}
        }
        if !number.is_some_and(|number| SPREADSHEET_DAYS.contains(&number)) {
            self.all_days = None;
        } else if is_first {
            self.all_days = Some(bad("clearly seconds or days; format the column as a date, or count seconds from 0"));
        }
        Ok(())
    }

    pub fn into_seconds(self) -> Result<Vec<f64>, Error> {
        let doubt = self.doubt.filter(|_| self.readings.iter().all(Option::is_some)).or(self.all_days);
        doubt.map_or_else(|| Ok(self.readings.into_iter().flatten().next().unwrap_or_default()), Err)
    }
}

fn unix_seconds(mut number: f64) -> f64 {
    while number > MOST_SECONDS {
        number /= 1000.0;
    }
    number
}

fn iso(text: &str) -> Option<f64> {
    let exact = text.parse::<Timestamp>().ok().map(|time| time.as_duration().as_secs_f64());
    exact.or_else(|| seconds(text.replace('/', "-").parse().ok()?))
}

/// A date as spreadsheets write it, such as `31.01.2027 09:30`, `1/31/2027 9:30 AM` or `2027/1/31 9:30`.
fn local(text: &str, day_first: bool) -> Option<f64> {
    let (date, clock) = text.split_once(' ')?;
    let forms: &[_] = if day_first { &["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"] } else { &["%m/%d/%Y", "%m-%d-%Y"] };
    let mut forms = forms.iter().chain(&["%Y-%m-%d", "%Y/%m/%d"]);
    let date = forms.find_map(|form| Date::strptime(form, date).ok().filter(|date| date.year() >= 1970))?;
    seconds(date.to_datetime(CLOCKS.iter().find_map(|form| Time::strptime(form, clock.trim()).ok())?))
}

fn seconds(time: DateTime) -> Option<f64> {
    Some(Offset::UTC.to_timestamp(time).ok()?.as_duration().as_secs_f64())
}
