//! The form of a transcription request. It is written anew, so Ollama cannot find a field in it that we did not.

use std::borrow::Cow;

use memchr::memmem;

use super::{Buffer, Payload};
use crate::{gateway::error::Error, runtime};

const INVALID: Error = Error::Malformed("it must be multipart/form-data");
/// Those that Ollama reads, besides `model`.
const FIELDS: [&str; 4] = ["file", "language", "prompt", "response_format"];

pub fn rebuild(content_type: &str, form: &[u8]) -> Result<(String, Payload), Error> {
    let theirs = format!("\r\n--{}", parameter(content_type, "boundary").ok_or(INVALID)?);
    let ours = runtime::secret::<16>();
    let heading = |field: &str| {
        let file_name = if field == "file" { "; filename=\"audio\"" } else { "" };
        format!("--{ours}\r\nContent-Disposition: form-data; name=\"{field}\"{file_name}\r\n\r\n")
    };

    let (mut name, mut rest) = (None, Buffer::default());
    // The first delimiter needs no line break before it.
    let (_, mut unread) = split(form, &theirs[2..])?;
    while !unread.starts_with(b"--") {
        let (part, after) = split(unread, &theirs)?;
        let (headers, content) = split(part, "\r\n\r\n")?;
        let headers = String::from_utf8_lossy(headers);
        let disposition = headers.lines().find(|line| line.to_ascii_lowercase().starts_with("content-disposition:"));
        match disposition.and_then(|line| parameter(line, "name")).ok_or(INVALID)? {
            "model" => name = name.or(Some(content)),
            field if FIELDS.contains(&field) => {
                [heading(field).as_bytes(), content, b"\r\n"].into_iter().try_for_each(|piece| rest.push(piece))?;
            }
            _ => {}
        }
        unread = after;
    }
    rest.push(format!("--{ours}--\r\n").as_bytes())?;

    let content_type = format!("multipart/form-data; boundary={ours}").into();
    let payload = Payload { content_type, around_name: [heading("model").into(), Cow::from("\r\n")], rest };
    Ok((String::from_utf8_lossy(name.unwrap_or_default()).into_owned(), payload))
}

fn split<'a>(bytes: &'a [u8], delimiter: &str) -> Result<(&'a [u8], &'a [u8]), Error> {
    let at = memmem::find(bytes, delimiter.as_bytes()).ok_or(INVALID)?;
    Ok((&bytes[..at], &bytes[at + delimiter.len()..]))
}

fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut parameters = header.split(';').filter_map(|parameter| parameter.trim().split_once('='));
    parameters.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPE: &str = "multipart/form-data; boundary=\"b\"";

    fn part(name: &str, content: &str) -> String {
        format!("--b\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\n{content}\r\n")
    }

    #[test]
    fn the_first_model_counts_and_only_known_fields_go_on() {
        let parts = [part("file", "RIFF\r\n"), part("model", "first"), part("model", "second"), part("other", "third")];
        let (name, payload) = rebuild(TYPE, (parts.concat() + "--b--").as_bytes()).unwrap();
        let rest = str::from_utf8(payload.rest.as_ref()).unwrap();
        assert_eq!(name, "first");
        assert!(
            rest.contains("\r\n\r\nRIFF\r\n\r\n--") && !rest.contains("second") && !rest.contains("third"),
            "{rest}"
        );
    }

    #[test]
    fn a_form_that_does_not_end_is_refused() {
        assert_eq!(rebuild(TYPE, part("model", "a").as_bytes()).err(), Some(INVALID));
    }
}
