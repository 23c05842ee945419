//! Why a source gave no model. The texts go into a status, so they hold no fetched body, credential or query, and
//! nothing that changes from one attempt to the next.

use std::{io, time::Duration};

use crate::{
    api::{Failure, uri},
    sizing::gguf,
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    InvalidUri(#[from] uri::Error),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    NotAllowed(String),
    #[error("{0}")]
    NotAModel(String),
    #[error("{0}")]
    Ambiguous(String),
    #[error("{message}")]
    Unavailable { message: String, retry_after: Option<Duration> },
    #[error("the bytes of {0} do not have the digest or size that the source lists; upload the file again")]
    DigestMismatch(String),
    #[error("Ollama cannot convert the model: {0}")]
    Conversion(String),
    #[error("the store's volume is full; delete models or raise the pool's spec.store.size")]
    VolumeFull,
    #[error("the store cannot use its volume: {0}")]
    Volume(String),
    #[error(
        "the store lost the pinned files and the source now has others; restore them, or take the new ones by \
        setting the annotation modelshard.dev/refresh to a new value"
    )]
    Changed,
    #[error("the store lost the pinned files and cannot fetch them again: {0}")]
    Lost(Box<Error>),
    #[error("adapter: {0}")]
    Adapter(Box<Error>),
}

impl Error {
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::Unavailable { message: message.into(), retry_after: None }
    }

    pub fn cause(&self) -> &Self {
        match self {
            Self::Lost(cause) | Self::Adapter(cause) => cause.cause(),
            _ => self,
        }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Unavailable { retry_after, .. } = self.cause() { *retry_after } else { None }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidUri(_) => "InvalidURI",
            Self::NotFound(_) => "NotFound",
            Self::Denied(_) => "AccessDenied",
            Self::NotAllowed(_) => "NotAllowed",
            Self::NotAModel(_) => "NotAModel",
            Self::Ambiguous(_) => "Ambiguous",
            Self::Unavailable { .. } => "Unavailable",
            Self::DigestMismatch(_) => "DigestMismatch",
            Self::Conversion(_) => "ConversionFailed",
            Self::VolumeFull => "VolumeFull",
            Self::Volume(_) => "VolumeError",
            Self::Changed | Self::Lost(_) => "ContentLost",
            Self::Adapter(cause) => cause.reason(),
        }
    }

    pub fn failure(&self) -> Failure {
        let permanent = !matches!(self.cause(), Self::Unavailable { .. } | Self::VolumeFull | Self::Volume(_));
        Failure { reason: self.reason().into(), message: self.to_string(), permanent }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::VolumeFull,
            _ => Self::Volume(error.to_string()),
        }
    }
}

impl From<gguf::Error> for Error {
    fn from(error: gguf::Error) -> Self {
        match error {
            gguf::Error::Io(error) => error.into(),
            invalid => Self::NotAModel(invalid.to_string()),
        }
    }
}
