//! A bucket's client: object_store, and the requests that it lacks or cannot send as needed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer};
use object_store::client::{HttpRequestBody, HttpService};
use object_store::{BackoffConfig, RetryConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::S3Settings;
use super::credentials::Credentials;
use super::requirements::BucketRequirements;
use super::settings::Server;
use super::transport::{ErrorResponse, Transport, classify};
use crate::store::ObjectInfo;
use crate::{Error, ErrorKind, Result};

/// Tasks and the commit retry too, so these only ride out a blip.
const RETRIES: u32 = 3;
const RETRY_FOR: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// MinIO stops a completion midway if its client dies, and the upload can then never be completed. It watches for a
/// closed connection only once it has read the whole request, and it does not read this far past the XML.
const COMPLETION_PADDING: usize = 16 << 10;

const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const PATH: &AsciiSet = &QUERY.remove(b'/');

pub(super) struct Client {
    pub(super) objects: AmazonS3,
    pub(super) server: Server,
    bucket: String,
    /// The server, as errors name it.
    base_url: String,
    bucket_url: String,
    credentials: Arc<Credentials>,
    transport: BucketRequirements,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Listing {
    pub(super) contents: Vec<ListedObject>,
    pub(super) common_prefixes: Vec<ListedFolder>,
    encoding_type: Option<String>,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ListedObject {
    pub(super) key: String,
    pub(super) size: u64,
    pub(super) last_modified: chrono::DateTime<chrono::Utc>,
    #[serde(default, rename = "ETag")]
    pub(super) etag: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ListedFolder {
    pub(super) prefix: String,
}

impl Client {
    pub(super) async fn connect(bucket: &str, settings: &S3Settings) -> Result<Self> {
        let credentials = Arc::new(Credentials::new(settings));
        let server = settings.server(credentials.context()).await?;
        let Server { endpoint, region } = &server;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let base_url = endpoint.clone().unwrap_or_else(|| format!("https://s3.{region}.{domain}"));
        // AWS's certificate does not cover a bucket with a dot in its name.
        let fits_host = bucket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let bucket_url = match endpoint {
            None if fits_host => format!("https://{bucket}.s3.{region}.{domain}"),
            _ => format!("{base_url}/{bucket}"),
        };
        url::Url::parse(&bucket_url)
            .map_err(|cause| Error::refused(format!("{bucket_url} is no URL")).because(cause))?;
        let transport = Transport::new(settings, bucket_url.starts_with("https:")).await?;
        let transport = BucketRequirements::new(transport, credentials.clone(), server.clone());
        let backoff = BackoffConfig { init_backoff: FIRST_PAUSE, max_backoff: Duration::from_secs(1), base: 2.0 };
        let objects = settings
            .encrypting(AmazonS3Builder::new())?
            .with_bucket_name(bucket)
            .with_region(region)
            // This makes object_store take the URL as it is, with the bucket already in it.
            .with_virtual_hosted_style_request(true)
            .with_endpoint(&bucket_url)
            .with_credentials(credentials.clone())
            .with_http_connector(transport.clone())
            .with_retry(RetryConfig { backoff, max_retries: RETRIES as usize, retry_timeout: RETRY_FOR })
            .build()
            .map_err(|cause| Error::refused("cannot set up an S3 client").because(cause))?;
        Ok(Self { objects, server, bucket: bucket.to_owned(), base_url, bucket_url, credentials, transport })
    }

    pub(super) fn failure(&self, verb: &str, key: &str, cause: impl std::error::Error + 'static) -> Error {
        classify(format!("cannot {verb} s3://{}/{key}", self.bucket), &self.base_url, &cause)
    }

    /// object_store's own listing takes the marker `a/` for an object `a`, and fails on a key with `//` in it.
    pub(super) async fn list(&self, folder: &str, delimiter: Option<&str>, after: Option<&str>) -> Result<Listing> {
        let mut all = Listing::default();
        loop {
            let mut query = vec![("list-type", "2"), ("encoding-type", "url"), ("prefix", folder)];
            query.extend(delimiter.map(|delimiter| ("delimiter", delimiter)));
            query.extend(after.map(|key| ("start-after", key)));
            query.extend(all.next_continuation_token.as_deref().map(|token| ("continuation-token", token)));
            let mut page: Listing = self.query(("list", folder), "", &query).await?;
            if page.encoding_type.is_some() {
                page.contents.iter_mut().for_each(|object| object.key = decode_key(&object.key));
                page.common_prefixes.iter_mut().for_each(|folder| folder.prefix = decode_key(&folder.prefix));
            }
            all.contents.append(&mut page.contents);
            all.common_prefixes.append(&mut page.common_prefixes);
            all.next_continuation_token = page.next_continuation_token.filter(|token| !token.is_empty());
            if all.next_continuation_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Asks for a listing of `key`, or of the bucket if that is empty. An error names `action`, a verb and its object.
    pub(super) async fn query<T: DeserializeOwned>(
        &self,
        action: (&str, &str),
        key: &str,
        query: &[(&str, &str)],
    ) -> Result<T> {
        let body = self.send(action, Method::GET, &self.url(key, query), Bytes::new()).await?;
        // Any web page would otherwise pass for an empty listing.
        let answer = has_element(&body, "<List").then(|| quick_xml::de::from_reader(&*body).ok()).flatten();
        answer.ok_or_else(|| {
            let cause = Error::refused(format!("{} does not answer as S3 does", self.base_url));
            self.failure(action.0, action.1, cause.with_help("check AWS_ENDPOINT_URL"))
        })
    }

    pub(super) async fn complete_upload(&self, key: &str, id: &str, etags: &[String]) -> Result<()> {
        let mut request = String::from("<CompleteMultipartUpload>");
        for (number, etag) in (1..).zip(etags) {
            let etag = quick_xml::escape::partial_escape(etag.as_str());
            request += &format!("<Part><ETag>{etag}</ETag><PartNumber>{number}</PartNumber></Part>");
        }
        request += "</CompleteMultipartUpload>";
        if self.server.endpoint.is_some() {
            request += &" ".repeat(COMPLETION_PADDING);
        }
        let verb = "complete the upload of";
        let answer = self.send((verb, key), Method::POST, &self.url(key, &[("uploadId", id)]), request.into()).await?;
        // A slow completion sends its status first, so a failure can follow a 200.
        if has_element(&answer, "<CompleteMultipartUploadResult") {
            return Ok(());
        }
        Err(self.failure(verb, key, ErrorResponse::after_success(&answer)))
    }

    fn url(&self, key: &str, query: &[(&str, &str)]) -> String {
        let pairs: Vec<_> =
            query.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, QUERY))).collect();
        format!("{}/{}?{}", self.bucket_url, utf8_percent_encode(key, PATH), pairs.join("&"))
    }

    async fn send(&self, action: (&str, &str), method: Method, url: &str, body: Bytes) -> Result<Bytes> {
        let (started, mut retries) = (Instant::now(), 0);
        loop {
            match self.send_once(action, method.clone(), url, body.clone()).await {
                Err(error)
                    if error.kind() == ErrorKind::Transient && retries < RETRIES && started.elapsed() < RETRY_FOR =>
                {
                    tokio::time::sleep(FIRST_PAUSE * (1 << retries)).await;
                    retries += 1;
                }
                result => return result,
            }
        }
    }

    async fn send_once(&self, (verb, key): (&str, &str), method: Method, url: &str, body: Bytes) -> Result<Bytes> {
        let credential = self.credentials.current().await.map_err(|cause| self.failure(verb, key, cause))?;
        let request = http::Request::builder().method(method).uri(url).body(HttpRequestBody::from(body));
        let mut request = request.map_err(|cause| self.failure(verb, key, cause).with_kind(ErrorKind::Refused))?;
        AwsAuthorizer::new(&credential, "s3", &self.server.region)
            .try_authorize(&mut request, None)
            .map_err(|cause| self.failure(verb, key, cause))?;
        let answer = async { self.transport.call(request).await?.into_body().bytes().await };
        answer.await.map_err(|cause| self.failure(verb, key, cause))
    }
}

fn has_element(xml: &[u8], start: &str) -> bool {
    xml.windows(start.len()).any(|window| window == start.as_bytes())
}

/// Undoes `encoding-type=url`, without which XML would lose a key's outer spaces.
pub(super) fn decode_key(encoded: &str) -> String {
    percent_decode_str(&encoded.replace('+', " ")).decode_utf8_lossy().into_owned()
}

impl From<ListedObject> for ObjectInfo {
    fn from(object: ListedObject) -> Self {
        Self { key: object.key, size: object.size, modified: object.last_modified.into(), stamp: object.etag }
    }
}
