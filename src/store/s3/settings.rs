//! Which server an `s3://` location means, and who is asking.

use std::fmt;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AwsCredential};
use reqsign_aws_v4::SharedConfig;
use reqsign_core::{Context, StaticEnv};
use url::Url;

use crate::{Error, Result};

/// How to reach S3. What is not set here comes from the `AWS_*` variables and the profile, as in AWS's own tools.
///
/// ```
/// use fanfold::store::{S3Settings, Store};
///
/// let minio = S3Settings::from_env().endpoint("http://127.0.0.1:9000").credentials("key", "secret");
/// let store = Store::open_with("s3://lake/orders", &minio)?;
/// # Ok::<(), fanfold::Error>(())
/// ```
#[derive(Clone)]
pub struct S3Settings {
    endpoint: Option<String>,
    region: Option<String>,
    kms_key: Option<String>,
    pub(super) credentials: Option<Arc<AwsCredential>>,
    pub(super) environment: Arc<StaticEnv>,
}

/// The settings' result.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Server {
    /// `None` for AWS itself. It has no slash at its end.
    pub(super) endpoint: Option<String>,
    pub(super) region: String,
}

impl S3Settings {
    /// Takes everything from this process's environment. A variable that is empty counts as unset.
    pub fn from_env() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty());
        Self::in_environment(StaticEnv { home_dir: std::env::home_dir(), envs: variables.collect() })
    }

    pub(super) fn in_environment(environment: StaticEnv) -> Self {
        Self { endpoint: None, region: None, kms_key: None, credentials: None, environment: Arc::new(environment) }
    }

    /// Uses another server than AWS, such as `http://127.0.0.1:9000`.
    #[must_use]
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Sets the region to try first. A bucket that is in another one says so, and is then asked there.
    #[must_use]
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.region = Some(region.into());
        self
    }

    /// Has the server encrypt every object with this KMS key, given by its id, ARN or alias.
    #[must_use]
    pub fn kms_key(mut self, key: impl Into<String>) -> Self {
        self.kms_key = Some(key.into());
        self
    }

    /// Uses this key, and looks for no other.
    #[must_use]
    pub fn credentials(self, key_id: impl Into<String>, secret: impl Into<String>) -> Self {
        self.signing_with(AwsCredential { key_id: key_id.into(), secret_key: secret.into(), token: None })
    }

    /// Uses this temporary key, and looks for no other.
    #[must_use]
    pub fn session_credentials(
        self,
        key_id: impl Into<String>,
        secret: impl Into<String>,
        token: impl Into<String>,
    ) -> Self {
        self.signing_with(AwsCredential { key_id: key_id.into(), secret_key: secret.into(), token: Some(token.into()) })
    }

    fn signing_with(mut self, credential: AwsCredential) -> Self {
        self.credentials = Some(Arc::new(credential));
        self
    }

    pub(super) fn variable(&self, name: &str) -> Option<String> {
        self.environment.envs.get(name).cloned()
    }

    /// Adds the headers that ask for server-side encryption.
    pub(super) fn encrypting(&self, mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let key = self.kms_key.clone().or_else(|| self.variable("AWS_SSE_KMS_KEY_ID"));
        let kind = self.variable("AWS_SERVER_SIDE_ENCRYPTION").or_else(|| key.as_ref().map(|_| "aws:kms".to_owned()));
        if !matches!((kind.as_deref(), &key), (None | Some("AES256"), None) | (Some("aws:kms" | "aws:kms:dsse"), _)) {
            return Err(Error::refused("AWS_SERVER_SIDE_ENCRYPTION names no encryption that fits the other settings")
                .with_help("set it to aws:kms or aws:kms:dsse, or to AES256 with no KMS key"));
        }
        let bucket_key = self.variable("AWS_SSE_BUCKET_KEY_ENABLED");
        for (name, value) in
            [("server_side_encryption", kind), ("sse_kms_key_id", key), ("sse_bucket_key_enabled", bucket_key)]
        {
            if let (Ok(name), Some(value)) = (name.parse(), value) {
                builder = builder.with_config(name, value);
            }
        }
        Ok(builder)
    }

    pub(super) async fn server(&self, context: &Context) -> Result<Server> {
        let profile = SharedConfig::new().load(context).await.map_err(|cause| {
            Error::refused("cannot read the AWS profile").because(cause).with_help("check ~/.aws/config")
        })?;
        let ignores_configured = (self.variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").as_deref())
            .or(profile.get("ignore_configured_endpoint_urls"))
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let mut configured = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]
            .into_iter()
            .find_map(|name| self.variable(name));
        if let (None, Some(services)) = (&configured, profile.get("services")) {
            configured = s3_endpoint_in(&shared_file(context, CONFIG_FILE).await, services);
        }
        let configured = configured.or(profile.endpoint_url().map(str::to_owned)).filter(|_| !ignores_configured);
        let endpoint = self.endpoint.clone().or(configured).map(|url| checked_endpoint(&url)).transpose()?;

        let region = self.region.as_deref().or(profile.region()).unwrap_or("us-east-1").trim().to_owned();
        if !is_region(&region) {
            return Err(Error::refused(format!("{region:?} is not an S3 region"))
                .with_help("set AWS_REGION to a name such as eu-west-1"));
        }
        Ok(Server { endpoint, region })
    }
}

pub(super) fn is_region(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Default for S3Settings {
    fn default() -> Self {
        Self::from_env()
    }
}

impl fmt::Debug for S3Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoint = self.endpoint.as_deref().and_then(|url| checked_endpoint(url).ok());
        f.debug_struct("S3Settings").field("endpoint", &endpoint).field("region", &self.region).finish_non_exhaustive()
    }
}

/// The variable that moves a shared file, and its usual place.
pub(super) const CONFIG_FILE: (&str, &str) = ("AWS_CONFIG_FILE", "~/.aws/config");
pub(super) const CREDENTIALS_FILE: (&str, &str) = ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");

/// A shared file's text, which is empty if there is no such file.
pub(super) async fn shared_file(context: &Context, (variable, usual): (&str, &str)) -> String {
    match context.expand_home_dir(context.env_var(variable).as_deref().unwrap_or(usual)) {
        Some(path) => context.file_read_as_string(&path).await.unwrap_or_default(),
        None => String::new(),
    }
}

/// The lines under `[header]`.
pub(super) fn section<'a>(file: &'a str, header: &str) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    let mut lines = file.lines();
    lines.find(|line| {
        let found = line.trim().strip_prefix('[').and_then(|rest| rest.split_once(']'));
        found.is_some_and(|(found, _)| found.split_whitespace().eq(header.split_whitespace()))
    })?;
    Some(lines.take_while(|line| !line.trim_start().starts_with('[')))
}

fn s3_endpoint_in(config: &str, services: &str) -> Option<String> {
    let settings = section(config, &format!("services {services}"))?.filter_map(|line| line.split_once('='));
    let nested = settings.skip_while(|(name, _)| name.trim_end() != "s3").skip(1);
    let mut nested = nested.take_while(|(name, _)| name.starts_with([' ', '\t']));
    nested.find(|(name, _)| name.trim() == "endpoint_url").map(|(_, url)| url.trim().to_owned())
}

/// The message leaves the URL out, since a wrong one may hold a password.
fn checked_endpoint(url: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    let url = Url::parse(url.trim()).ok().filter(is_plain).ok_or_else(|| {
        Error::refused("the S3 endpoint is not a plain http:// or https:// URL")
            .with_help("set AWS_ENDPOINT_URL to a URL such as http://127.0.0.1:9000, with no user, password or query")
    })?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
