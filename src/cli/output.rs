//! What commands print: results on standard output, remarks and progress on standard error, all plain when piped.

use std::{
    env,
    fmt::{Display, Write as _},
    io::{self, IsTerminal, Write},
    time::Duration,
};

use indicatif::ProgressBar;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn render(self, value: &impl Serialize) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)?,
            Self::Yaml => serde_saphyr::to_string(value)?,
        })
    }
}

/// `-o`.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Output {
    /// Print for programs, in this format
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub format: Option<Format>,
}

impl Output {
    /// Prints `value` in the format that was asked for, or else `for_people`.
    pub fn print<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        let text = self.format.map_or_else(|| Ok(for_people(value)), |format| format.render(value))?;
        Ok(print(text.strip_suffix('\n').unwrap_or(&text))?)
    }

    /// Prints objects for `kubectl apply`: YAML documents, or with `-o json` a List.
    pub fn print_manifests(self, objects: &[impl Serialize]) -> anyhow::Result<()> {
        if self.format == Some(Format::Json) {
            let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
            return Ok(print(Format::Json.render(&list)?)?);
        }
        let documents = objects.iter().map(|object| Format::Yaml.render(object)).collect::<Result<Vec<_>, _>>()?;
        Ok(write(&documents.join("---\n"))?)
    }
}

/// `--dry-run`, for the commands that apply manifests.
#[derive(Debug, clap::Args)]
pub struct DryRun {
    /// Print the manifests and change nothing; needs no cluster
    #[arg(long, value_name = "client", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    #[arg(value_parser = ["client"], hide_possible_values = true)]
    dry_run: Option<String>,
    /// The format to print them in
    #[arg(short = 'o', long = "output", value_name = "FORMAT", requires = "dry_run")]
    format: Option<Format>,
}

impl DryRun {
    /// How to print, if this is one.
    pub fn output(&self) -> Option<Output> {
        self.dry_run.is_some().then_some(Output { format: self.format })
    }
}

/// Prints a line or several.
pub fn print(text: impl Display) -> io::Result<()> {
    write(&format!("{text}\n"))
}

/// A reader that has left, as `head` does, is no reason to stop halfway through a change.
fn write(text: &str) -> io::Result<()> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Says something beside the result.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{text}");
}

/// Whether standard output is a terminal that wants more than plain text.
pub fn is_fancy() -> bool {
    io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// "1 model", "2 models".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a, b and 3 more".
pub fn first_few(names: &[impl Display], few: usize) -> String {
    let (first, rest) = names.split_at(names.len().min(few));
    let first = first.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if rest.is_empty() { first } else { format!("{first} and {} more", rest.len()) }
}

/// Someone else's text on one line, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Lines up rows in columns, as kubectl does. A header is the first row.
pub fn table(rows: impl IntoIterator<Item = impl IntoIterator<Item = impl Display>>) -> String {
    let rows: Vec<Vec<_>> =
        rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell.to_string())).collect()).collect();
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(&widths) {
            let _ = write!(text, "{cell:width$}   ");
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

pub fn indented(text: &str) -> String {
    text.lines().flat_map(|line| ["  ", line, "\n"]).collect()
}

/// What long work is doing now: a spinner on a terminal, and otherwise a line for each change.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start() -> Self {
        let spinner = ProgressBar::new_spinner();
        spinner.enable_steady_tick(Duration::from_millis(100));
        Self(spinner)
    }

    pub fn set(&self, message: impl Display) {
        let message = printable(&message.to_string());
        if self.0.is_hidden() && self.0.message() != message {
            note(&message);
        }
        self.0.set_message(message);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_and_keeps_each_row_on_its_line() {
        let rows = [["NAME", "WHY"], ["größe", "one\ntwo\x1b[2J"], ["b", ""]];
        assert_eq!(table(rows), "NAME    WHY\ngröße   one two [2J\nb\n");
    }
}
