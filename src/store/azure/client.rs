//! A container's client: object_store, and the requests that it lacks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use object_store::azure::{AzureAuthorizer, AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector, HttpRequestBody, ReqwestConnector};
use object_store::{ClientConfigKey, ClientOptions, RetryConfig};
use url::Url;

use crate::host::lock;
use crate::{Error, Result};

/// Tasks and the commit retry too, so these only ride out a blip.
const RETRIES: usize = 3;
const RETRY_FOR: Duration = Duration::from_secs(3);
const CREDENTIALS: &str = "check AZURE_STORAGE_ACCOUNT_NAME, the credentials and their permissions";

pub(super) struct Client {
    pub(super) blobs: MicrosoftAzure,
    /// The account's URL.
    pub(super) endpoint: Url,
    account: String,
    container: String,
    http: HttpClient,
}

/// Keeps the last client that object_store makes, which is the one for blobs, with its proxy and its timeouts.
#[derive(Debug, Clone, Default)]
struct Keeping(Arc<Mutex<Option<HttpClient>>>);

impl HttpConnector for Keeping {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(lock(&self.0).insert(ReqwestConnector::default().connect(options)?).clone())
    }
}

impl Client {
    pub(super) fn new(container: &str) -> Result<Self> {
        let builder = MicrosoftAzureBuilder::from_env().with_container_name(container);
        let setting = |key| builder.get_config_value(&key).filter(|value| !value.is_empty());
        let is_emulator = setting(AzureConfigKey::UseEmulator)
            .is_some_and(|flag| matches!(&*flag.to_lowercase(), "1" | "true" | "on" | "yes" | "y"));
        let unset =
            || Error::refused("an az:// location needs a storage account").with_help("set AZURE_STORAGE_ACCOUNT_NAME");
        let account = setting(AzureConfigKey::AccountName)
            .or(is_emulator.then(|| "devstoreaccount1".to_owned()))
            .ok_or_else(unset)?;
        let emulator =
            || std::env::var("AZURITE_BLOB_STORAGE_URL").unwrap_or_else(|_| "http://127.0.0.1:10000".to_owned());
        let endpoint = match setting(AzureConfigKey::Endpoint) {
            _ if is_emulator => format!("{}/{account}", emulator().trim_end_matches('/')),
            Some(endpoint) => endpoint,
            None => format!("https://{account}.blob.core.windows.net"),
        };
        let is_plain = |url: &Url| url.has_host() && url.query().is_none() && url.username().is_empty();
        // It is not shown, since it may hold a signature.
        let endpoint = Url::parse(endpoint.trim_end_matches('/')).ok().filter(is_plain).ok_or_else(|| {
            Error::refused("the Azure endpoint is not a plain URL")
                .with_help("give a SAS token in AZURE_STORAGE_SAS_KEY, and not in AZURE_STORAGE_ENDPOINT")
        })?;
        let kept = Keeping::default();
        let blobs = builder
            .with_endpoint(endpoint.to_string())
            .with_config(AzureConfigKey::Client(ClientConfigKey::AllowHttp), (endpoint.scheme() == "http").to_string())
            .with_retry(RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_FOR, ..RetryConfig::default() })
            .with_http_connector(kept.clone())
            .build();
        let unusable = || Error::refused("cannot set up an Azure client").with_help("check the AZURE_* variables");
        let blobs = blobs.map_err(|cause| unusable().because(Error::refused(without_urls(&cause.to_string()))))?;
        let http = lock(&kept.0).take().ok_or_else(unusable)?;
        Ok(Self { blobs, endpoint, account, container: container.to_owned(), http })
    }

    /// Sorts a failed request by whether it may succeed later.
    pub(super) fn failure(&self, verb: &str, key: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
        let (failed, said) = (format!("cannot {verb} az://{}/{key}", self.container), cause.to_string());
        // object_store gives the answer only as text, whose body can repeat what was signed.
        let status = said
            .split_once("status code: ")
            .and_then(|(_, rest)| StatusCode::from_bytes(rest.get(..3)?.as_bytes()).ok());
        match status {
            Some(status) => {
                self.refusal(verb, key, status, said.split("<Code>").nth(1).and_then(|rest| rest.split('<').next()))
            }
            None => {
                let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
                Error::transient(format!(
                    "{failed}: cannot reach {}: {}",
                    self.endpoint,
                    without_urls(&root.to_string())
                ))
                .with_help("check the network, AZURE_STORAGE_ENDPOINT and the credentials")
            }
        }
    }

    fn refusal(&self, verb: &str, key: &str, status: StatusCode, code: Option<&str>) -> Error {
        let message = format!("cannot {verb} az://{}/{key}: {status} {}", self.container, code.unwrap_or_default());
        match (status.as_u16(), code) {
            (408 | 429 | 500.., _) => Error::transient(message.trim_end()),
            (_, Some("ContainerNotFound")) => {
                Error::refused(message).with_help("create the container, or check its name")
            }
            _ => Error::refused(message.trim_end()).with_help(CREDENTIALS),
        }
    }

    /// Sends a request with no body for one blob. Gives `None` if there is no such blob.
    pub(super) async fn send(
        &self,
        verb: &str,
        method: Method,
        key: &str,
        query: Option<&str>,
    ) -> Result<Option<Bytes>> {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .iter_mut()
            .for_each(|path| _ = path.pop_if_empty().push(&self.container).extend(key.split('/')));
        url.set_query(query);
        let request = http::Request::builder().method(method).uri(url.as_str()).body(HttpRequestBody::empty());
        let mut request = request.map_err(|cause| self.failure(verb, key, &cause))?;
        let credential =
            self.blobs.credentials().get_credential().await.map_err(|cause| self.failure(verb, key, &cause))?;
        AzureAuthorizer::new(&credential, &self.account)
            .try_authorize(&mut request)
            .map_err(|cause| self.failure(verb, key, &cause))?;
        let (head, body) =
            self.http.execute(request).await.map_err(|cause| self.failure(verb, key, &cause))?.into_parts();
        match head.headers.get("x-ms-error-code").and_then(|code| code.to_str().ok()) {
            _ if head.status.is_success() => {
                body.bytes().await.map(Some).map_err(|cause| self.failure(verb, key, &cause))
            }
            Some("BlobNotFound") => Ok(None),
            code => Err(self.refusal(verb, key, head.status, code)),
        }
    }
}

/// A URL may end in a SAS token.
fn without_urls(text: &str) -> String {
    Vec::from_iter(text.split(' ').map(|word| word.split_once('?').map_or(word, |(before, _)| before))).join(" ")
}
