//! HTTP underneath object_store. It keeps the server's error code, which object_store's errors give only as text.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use http::StatusCode;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{Certificate, ClientOptions};
use serde::Deserialize;

use super::S3Settings;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the server may say nothing.
const SILENCE: Duration = Duration::from_secs(20);
/// The slowest upload that is not taken for a dead connection.
const SLOWEST_BYTES_PER_SECOND: u64 = 32 << 10;

pub(super) async fn client_options(settings: &S3Settings) -> Result<ClientOptions> {
    let options = ClientOptions::new().with_allow_http(true).with_connect_timeout(CONNECT_TIMEOUT);
    let Some(path) = settings.variable("AWS_CA_BUNDLE") else { return Ok(options) };
    let unreadable = format!("cannot read AWS_CA_BUNDLE, {path}");
    let pem = tokio::fs::read(&path).await.map_err(|cause| Error::io(&unreadable, cause))?;
    let certificates = Certificate::from_pem_bundle(&pem).map_err(|cause| Error::refused(unreadable).because(cause))?;
    Ok(certificates.into_iter().fold(options, ClientOptions::with_root_certificate))
}

/// Gives whole responses, and turns every status but success into an [`ErrorResponse`].
#[derive(Debug, Clone)]
pub(super) struct Transport(HttpClient);

impl Transport {
    pub(super) async fn new(settings: &S3Settings, uses_tls: bool) -> Result<Self> {
        let options = client_options(settings).await?.with_timeout_disabled().with_no_system_certificates(!uses_tls);
        let client = ReqwestConnector::default().connect(&options);
        client.map(Self).map_err(|cause| Error::refused("cannot set up an HTTP client").because(cause))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let sending = Duration::from_secs(request.body().content_length() as u64 / SLOWEST_BYTES_PER_SECOND);
        let (head, body) = within(SILENCE + sending, self.0.execute(request)).await?.into_parts();
        let (mut stream, mut chunks) = (body.bytes_stream(), Vec::new());
        while let Some(chunk) = within(SILENCE, stream.try_next()).await? {
            chunks.push(chunk);
        }
        let body = Bytes::from(chunks.concat());
        if head.status.is_success() {
            return Ok(HttpResponse::from_parts(head, body.into()));
        }
        let answer = ErrorResponse::new(&head, &body);
        // object_store retries the first kind, and never the second.
        let kind = if answer.is_transient() { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
        Err(HttpError::new(kind, answer))
    }
}

async fn within<T>(limit: Duration, step: impl Future<Output = Result<T, HttpError>>) -> Result<T, HttpError> {
    let silent = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", limit.as_secs()));
    tokio::time::timeout(limit, step).await.unwrap_or_else(|_| Err(HttpError::new(HttpErrorKind::Timeout, silent())))
}

/// The server's refusal. The rest of its body is dropped, since it can repeat the session token.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{} ({}{}{code})", message.trim_end_matches('.'), status.as_u16(), if code.is_empty() { "" } else { " " })]
pub(super) struct ErrorResponse {
    status: StatusCode,
    code: String,
    message: String,
    bucket_region: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorBody {
    code: String,
    message: Option<String>,
    region: Option<String>,
}

impl ErrorResponse {
    fn new(head: &http::response::Parts, body: &[u8]) -> Self {
        let header = |name| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        let ErrorBody { code, message, region } = quick_xml::de::from_reader(body).unwrap_or_default();
        Self {
            status: head.status,
            // The answer to HEAD has no body.
            code: header("x-minio-error-code").unwrap_or(code),
            message: message.unwrap_or_else(|| head.status.canonical_reason().unwrap_or("refused").to_owned()),
            bucket_region: header("x-amz-bucket-region").or(region),
        }
    }

    /// The failure in the body of a response whose status was a success.
    pub(super) fn after_success(body: &[u8]) -> Self {
        let ErrorBody { code, message, .. } = quick_xml::de::from_reader(body.trim_ascii_start()).unwrap_or_default();
        let status = match code.as_str() {
            "NoSuchUpload" => StatusCode::NOT_FOUND,
            "InvalidPart" | "InvalidPartOrder" | "EntityTooSmall" | "AccessDenied" => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self {
            status,
            code,
            message: message.unwrap_or_else(|| "the answer broke off".to_owned()),
            bucket_region: None,
        }
    }

    pub(super) fn is_missing(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.code != "NoSuchBucket"
    }

    pub(super) fn is_unmet_condition(&self) -> bool {
        self.status == StatusCode::PRECONDITION_FAILED
    }

    /// Where the bucket is, if it may have refused for being asked elsewhere.
    pub(super) fn other_region(&self) -> Option<&str> {
        self.bucket_region.as_deref().filter(|_| matches!(self.status.as_u16(), 301 | 307 | 400))
    }

    pub(super) fn demands_checksum(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST
            && (self.code == "MissingContentMD5" || self.message.contains("Content-MD5"))
    }

    fn is_transient(&self) -> bool {
        let codes = ["RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "IncompleteBody"];
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504) || codes.contains(&self.code.as_str())
    }

    fn help(&self) -> Option<String> {
        Some(match (self.code.as_str(), self.status.as_u16(), &self.bucket_region) {
            ("NoSuchBucket", ..) => "create the bucket, or check its name".to_owned(),
            (_, 301, Some(region)) => format!("the bucket is in {region}; check AWS_REGION"),
            ("AuthorizationHeaderMalformed", ..) => "check AWS_REGION".to_owned(),
            ("RequestTimeTooSkewed", ..) => "set this machine's clock".to_owned(),
            ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken", ..) => {
                "check the AWS credentials".to_owned()
            }
            (_, 401 | 403, _) => "check the AWS credentials and their permissions; a bucket that demands a KMS key needs AWS_SSE_KMS_KEY_ID".to_owned(),
            _ => return None,
        })
    }
}

/// Whether the server's answer, of this sort, is what made a request fail.
pub(super) fn was_refused_with(error: &Error, is_sort: fn(&ErrorResponse) -> bool) -> bool {
    error.cause().and_then(|cause| cause.downcast_ref()).is_some_and(is_sort)
}

/// Sorts a failed request by whether it may succeed later. `failed` is such as "cannot read s3://lake/a".
pub(super) fn classify(failed: String, server: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    if let Some(own) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone().prefixed(failed);
    }
    if let Some(answer) = causes().find_map(|cause| cause.downcast_ref::<ErrorResponse>()) {
        let error = if answer.is_transient() { Error::transient(failed) } else { Error::refused(failed) };
        return answer.help().into_iter().fold(error.because(answer.clone()), Error::with_help);
    }
    let root = causes().last().unwrap_or(error).to_string();
    if !causes().any(|cause| cause.is::<HttpError>()) {
        // A bulk delete reports each key's refusal inside a success.
        let message = format!("{failed}: {root}");
        return if root.contains("AccessDenied") { Error::refused(message) } else { Error::transient(message) };
    }
    if root.contains("certificate") {
        return Error::refused(format!("{failed}: {server} is not trusted: {root}"))
            .with_help("set AWS_CA_BUNDLE to the file of the authority that signed its certificate");
    }
    Error::transient(format!("{failed}: cannot reach {server}: {root}"))
        .with_help("check the network, and AWS_ENDPOINT_URL if the server is not AWS")
}
