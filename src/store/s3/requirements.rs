//! What a bucket turns out to demand of each request: its own region, and checksums under Object Lock.
//!
//! Both show only in a refusal, after which that request is sent again and the later ones are sent so at once.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Method};
use md5::{Digest, Md5};
use object_store::ClientOptions;
use object_store::aws::AwsAuthorizer;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};

use super::credentials::Credentials;
use super::settings::{Server, is_region};
use super::transport::{ErrorResponse, Transport};

#[derive(Debug, Clone)]
pub(super) struct BucketRequirements(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    transport: Transport,
    credentials: Arc<Credentials>,
    /// As the settings have it.
    server: Server,
    other_region: OnceLock<String>,
    needs_checksums: AtomicBool,
}

impl BucketRequirements {
    pub(super) fn new(transport: Transport, credentials: Arc<Credentials>, server: Server) -> Self {
        let (other_region, needs_checksums) = Default::default();
        Self(Arc::new(Shared { transport, credentials, server, other_region, needs_checksums }))
    }

    fn known(&self) -> (Option<&String>, bool) {
        (self.0.other_region.get(), self.0.needs_checksums.load(Relaxed))
    }

    fn learn_from(&self, answer: &ErrorResponse) {
        if let Some(region) =
            answer.other_region().filter(|region| is_region(region) && *region != self.0.server.region)
        {
            self.0.other_region.get_or_init(|| region.to_owned());
        }
        self.0.needs_checksums.fetch_or(answer.demands_checksum(), Relaxed);
    }

    async fn meet(
        &self,
        request: HttpRequest,
        (region, needs_checksum): (Option<&String>, bool),
    ) -> Result<HttpRequest, HttpError> {
        let needs_checksum = needs_checksum && request.method() == Method::PUT;
        if region.is_none() && !needs_checksum {
            return Ok(request);
        }
        let (head, body) = request.into_parts();
        let body = HttpResponseBody::new(body).bytes().await?;
        let mut request = HttpRequest::from_parts(head, body.clone().into());
        if needs_checksum {
            let checksum = HeaderValue::try_from(BASE64_STANDARD.encode(Md5::digest(&body))).map_err(unsendable)?;
            request.headers_mut().insert("content-md5", checksum);
        }
        let Server { endpoint, region: configured } = &self.0.server;
        let region = region.unwrap_or(configured);
        if endpoint.is_none() {
            let host = |region| format!("s3.{region}.amazonaws.");
            let moved = request.uri().to_string().replacen(&host(configured), &host(region), 1);
            *request.uri_mut() = moved.parse().map_err(unsendable)?;
        }
        request.headers_mut().remove(AUTHORIZATION);
        let credential = self.0.credentials.current().await.map_err(unsendable)?;
        AwsAuthorizer::new(&credential, "s3", region).try_authorize(&mut request, None).map_err(unsendable)?;
        Ok(request)
    }
}

fn unsendable(cause: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, cause)
}

impl HttpConnector for BucketRequirements {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for BucketRequirements {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        loop {
            let known = self.known();
            let result = self.0.transport.call(self.meet(request.clone(), known).await?).await;
            let cause = result.as_ref().err().and_then(std::error::Error::source);
            let Some(answer) = cause.and_then(|cause| cause.downcast_ref::<ErrorResponse>()) else { return result };
            self.learn_from(answer);
            if self.known() == known {
                return result;
            }
        }
    }
}
