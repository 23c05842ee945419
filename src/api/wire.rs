//! How a pool's roles talk to each other over HTTP.

use http::{HeaderName, StatusCode};

/// Carries the pool's token on every call to an agent or the store.
pub const TOKEN_HEADER: HeaderName = HeaderName::from_static("x-modelshard-token");

/// Tells an agent which revision an inference request is for, so that it need not read the body.
pub const REVISION_HEADER: HeaderName = HeaderName::from_static("x-modelshard-revision");

/// An agent's answer when it does not serve the revision, or no longer. Nothing was run: try elsewhere.
pub const NOT_HERE: StatusCode = StatusCode::MISDIRECTED_REQUEST;

/// Marks an error as the agent's own and not Ollama's. Its body is `{"error": "..."}`, and it may be tried elsewhere.
pub const REFUSED_HEADER: HeaderName = HeaderName::from_static("x-modelshard-refused");

/// The store serves a blob at this prefix followed by its digest.
pub const BLOBS_PATH: &str = "/blobs/";

/// The only Ollama routes that are ever reached on a client's behalf, all by POST.
pub const INFERENCE_PATHS: [&str; 11] = [
    "/api/chat",
    "/api/generate",
    "/api/embed",
    "/api/embeddings",
    "/api/show",
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/embeddings",
    "/v1/responses",
    "/v1/messages",
    "/v1/audio/transcriptions",
];
