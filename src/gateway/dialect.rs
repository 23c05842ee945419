//! How the APIs differ: the shape of an error, the end of a stream, the names of the token counts.

use std::sync::LazyLock;

use http::{
    HeaderValue, StatusCode,
    header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE},
};
use memchr::memmem::Finder;
use serde_json::{Value, json};

use super::{
    answer::{self, Response},
    error::Error,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Ollama,
    OpenAi,
    /// OpenAI's Responses API, which streams named events.
    Responses,
    Anthropic,
}

/// What to look for in an answer. None can occur inside a JSON string, where quotes and line breaks are escaped.
pub struct Markers {
    pub end: Finder<'static>,
    pub input_tokens: Finder<'static>,
    pub output_tokens: Finder<'static>,
}

impl Dialect {
    pub fn of(path: &str) -> Self {
        match path.strip_prefix("/v1/") {
            None => Self::Ollama,
            Some(route) if route.starts_with("messages") => Self::Anthropic,
            Some("responses") => Self::Responses,
            Some(_) => Self::OpenAi,
        }
    }

    pub fn markers(self) -> &'static Markers {
        static MARKERS: LazyLock<[Markers; 4]> = LazyLock::new(|| {
            [
                ["\"done\":true", "\"prompt_eval_count\":", "\"eval_count\":"],
                ["data: [DONE]\n", "\"prompt_tokens\":", "\"completion_tokens\":"],
                ["\"type\":\"response.completed\"", "\"input_tokens\":", "\"output_tokens\":"],
                ["\"type\":\"message_stop\"", "\"input_tokens\":", "\"output_tokens\":"],
            ]
            .map(|texts| texts.map(Finder::new))
            .map(|[end, input_tokens, output_tokens]| Markers { end, input_tokens, output_tokens })
        });
        &MARKERS[self as usize]
    }

    pub fn refuse(self, error: &Error) -> Response {
        let mut response = answer::whole(answer::JSON, self.shape(error).to_string().into());
        *response.status_mut() = error.status();
        let advice = match (error, error.status()) {
            (Error::NoKey, _) => Some((WWW_AUTHENTICATE, "Bearer")),
            (Error::WrongMethod(allowed), _) => Some((ALLOW, *allowed)),
            // A queue clears in a moment; a model that has to be loaded or mended takes longer.
            (_, StatusCode::TOO_MANY_REQUESTS) => Some((RETRY_AFTER, "1")),
            (_, StatusCode::SERVICE_UNAVAILABLE) => Some((RETRY_AFTER, "5")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    /// The last item of a stream that failed, in the form that makes this API's clients raise it.
    pub fn stream_error(self, error: &Error) -> String {
        let mut shape = self.shape(error);
        // An event starts with a blank line, in case the one before it was left open.
        match self {
            Self::Ollama => format!("{shape}\n"),
            Self::OpenAi => format!("\ndata: {shape}\n\n"),
            Self::Responses | Self::Anthropic => {
                shape["type"] = "error".into();
                shape["message"] = error.to_string().into();
                format!("\nevent: error\ndata: {shape}\n\n")
            }
        }
    }

    fn shape(self, error: &Error) -> Value {
        let message = error.to_string();
        let kind = match error.status().as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        match self {
            Self::Ollama => json!({"error": message}),
            Self::Anthropic => json!({"type": "error", "error": {"type": kind, "message": message}}),
            Self::OpenAi | Self::Responses => {
                let code = matches!(error, Error::UnknownModel(_)).then_some("model_not_found");
                json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
            }
        }
    }
}
