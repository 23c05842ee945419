//! Decides what a request is for. Only the paths named here exist, spelled exactly so.

use std::time::Instant;

use http::{Method, Request, request::Parts};
use hyper::body::Incoming;

use super::{
    Gateway,
    answer::{self, Response},
    catalog,
    dialect::Dialect,
    error::Error,
    forward::Call,
    keys::Grant,
    request,
};
use crate::api::wire::INFERENCE_PATHS;

/// Ollama's routes that change its models. They are told apart from unknown ones only to give a better message.
const MANAGEMENT: [&str; 6] = ["/api/pull", "/api/push", "/api/create", "/api/copy", "/api/delete", "/api/blobs/"];

impl Gateway {
    pub async fn respond(&self, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let dialect = Dialect::of(head.uri.path());
        self.dispatch(head, body, dialect).await.unwrap_or_else(|error| {
            self.rejections.count(error.status());
            dialect.refuse(&error)
        })
    }

    async fn dispatch(&self, head: Parts, body: Incoming, dialect: Dialect) -> Result<Response, Error> {
        let grant = self.keys.as_ref().map_or(Ok(Grant::default()), |keys| keys.grant(&head.headers))?;
        let Some(path) = INFERENCE_PATHS.into_iter().find(|&path| path == head.uri.path()) else {
            return Box::pin(self.describe(&head, &grant)).await;
        };
        if head.method != Method::POST {
            return Err(Error::WrongMethod("POST"));
        }
        let (name, payload) = request::read(path, head, body, self.limits.client_timeout()).await?;
        let arrived = Instant::now();
        let model = self.routes.find(&name, &grant, self.limits.wait()).await?;
        Ok(self.forward(&model, Call { path, dialect, name, payload, arrived }).await)
    }

    /// The routes that the gateway answers by itself.
    async fn describe(&self, head: &Parts, grant: &Grant) -> Result<Response, Error> {
        let path = head.uri.path();
        let page = match path {
            "/" => answer::whole("text/plain; charset=utf-8", "Ollama is running".into()),
            "/api/version" => catalog::version(&self.routes)?,
            "/api/tags" => catalog::tags(&self.routes.list(grant))?,
            "/api/ps" => catalog::running(&self.routes.list(grant))?,
            "/v1/models" => catalog::models(&self.routes.list(grant))?,
            _ if let Some(escaped) = path.strip_prefix("/v1/models/") => {
                let (name, _) = url::form_urlencoded::parse(escaped.as_bytes()).next().ok_or(Error::NoModelName)?;
                let model = self.routes.find(&name, grant, self.limits.wait()).await?;
                catalog::model(&name, &model.facts())?
            }
            _ if MANAGEMENT.iter().any(|route| path.starts_with(route)) => return Err(Error::Management),
            _ => return Err(Error::NoRoute),
        };
        if matches!(head.method, Method::GET | Method::HEAD) { Ok(page) } else { Err(Error::WrongMethod("GET, HEAD")) }
    }
}
