//! Every way in which the gateway refuses a request, in the words that the client gets.

use http::StatusCode;

use super::limits::BODY_BYTES;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("a valid API key is required; send it as \"Authorization: Bearer KEY\" or \"x-api-key: KEY\"")]
    NoKey,
    #[error("no such route; this endpoint serves chat, completions, embeddings and model lists")]
    NoRoute,
    #[error("this route takes {0} only")]
    WrongMethod(&'static str),
    #[error("models here are managed as TrainedModel resources; use kubectl to add, change or remove one")]
    Management,
    #[error("the request body is not valid: {0}")]
    Malformed(&'static str),
    #[error("model is required, as a string of at most 260 characters")]
    NoModelName,
    #[error("the request body must be sent plain or with Content-Encoding: zstd")]
    Encoding,
    #[error("the request body is larger than {} MiB", BODY_BYTES >> 20)]
    TooLarge,
    #[error("the request body did not arrive in time")]
    TooSlow,
    #[error("model '{0}' not found")]
    UnknownModel(String),
    #[error("the gateway has no memory left for large bodies; try again shortly")]
    GatewayFull,
    #[error("this model has too many requests open; try again shortly")]
    ModelFull,
    #[error("the model is not being served: {0}")]
    Unavailable(String),
    #[error("the model is not ready yet; try again shortly")]
    NotReady,
    #[error("the model stopped before it finished its answer")]
    CutShort,
    /// What an agent or its Ollama said.
    #[error("{1}")]
    Upstream(StatusCode, String),
}

impl Error {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoKey => StatusCode::UNAUTHORIZED,
            Self::NoRoute | Self::UnknownModel(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::Management => StatusCode::FORBIDDEN,
            Self::Malformed(_) | Self::NoModelName => StatusCode::BAD_REQUEST,
            Self::Encoding => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::ModelFull => StatusCode::TOO_MANY_REQUESTS,
            Self::GatewayFull | Self::Unavailable(_) | Self::NotReady => StatusCode::SERVICE_UNAVAILABLE,
            Self::CutShort => StatusCode::BAD_GATEWAY,
            Self::Upstream(status, _) => *status,
        }
    }
}
