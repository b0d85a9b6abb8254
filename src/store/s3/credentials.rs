//! Finds credentials where AWS's own tools do, and renews them before they expire.
//!
//! The providers are reqsign's, and only their order is ours. Its own chain passes over a source that fails, and its
//! profiles know neither `credential_source` nor an endpoint for STS.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, Profile,
    ProfileCredentialProvider, RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, HttpSend, ProvideCredential, Signer, StaticEnv};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use tokio::sync::{Mutex, OnceCell};

use super::S3Settings;
use super::settings::{CONFIG_FILE, CREDENTIALS_FILE, section, shared_file};
use super::transport::client_options;
use crate::{Error, ErrorKind, Result};

const RENEW_AHEAD: Duration = Duration::from_secs(5 * 60);
const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Off EC2, nothing answers at the metadata address.
const INSTANCE_TIMEOUT: Duration = Duration::from_secs(3);
/// A longer chain of profiles is taken for a cycle.
const MOST_ROLES: usize = 8;
const HELP: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give this machine a role";

pub(super) struct Credentials {
    settings: S3Settings,
    context: Context,
    held: Mutex<Option<Held>>,
}

struct Held {
    credential: Arc<AwsCredential>,
    expires: Option<SystemTime>,
    asked: SystemTime,
}

impl Credentials {
    pub(super) fn new(settings: &S3Settings) -> Self {
        let context = Context::new()
            .with_env(StaticEnv::clone(&settings.environment))
            .with_file_read(TokioFileRead)
            .with_command_execute(TokioCommandExecute)
            .with_crypto(RustCryptoProvider)
            .with_http_send(Network { settings: settings.clone(), client: OnceCell::new() });
        Self { settings: settings.clone(), context, held: Mutex::default() }
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) async fn current(&self) -> Result<Arc<AwsCredential>> {
        if let Some(given) = &self.settings.credentials {
            return checked(given.clone());
        }
        let mut held = self.held.lock().await;
        let now = SystemTime::now();
        let mut still_valid = None;
        if let Some(held) = held.as_mut().filter(|held| held.expires.is_none_or(|expires| expires > now)) {
            let is_due = held.expires.is_some_and(|expires| expires < now + RENEW_AHEAD);
            if !is_due || now < held.asked + RENEW_AT_MOST_EVERY {
                return Ok(held.credential.clone());
            }
            held.asked = now;
            still_valid = Some(held.credential.clone());
        }
        let found = match Box::pin(self.find()).await {
            Ok(found) => found,
            Err(error) => return still_valid.ok_or(error),
        };
        let credential = checked(Arc::new(AwsCredential {
            key_id: found.access_key_id.trim().to_owned(),
            secret_key: found.secret_access_key.trim().to_owned(),
            token: found.session_token.map(|token| token.trim().to_owned()),
        }))?;
        let expires = found.expires_in.map(|time| time.as_system_time());
        *held = Some(Held { credential: credential.clone(), expires, asked: now });
        Ok(credential)
    }

    /// A source that is set up but fails ends the search: going on would sign as someone whom the user did not choose.
    async fn find(&self) -> Result<Credential> {
        let is_set = |name| self.settings.variable(name).is_some();
        if is_set("AWS_ACCESS_KEY_ID") || is_set("AWS_SECRET_ACCESS_KEY") {
            return self.ask("the environment", EnvCredentialProvider::new()).await?.ok_or_else(|| {
                Error::refused("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set").with_help("set both")
            });
        }
        let selected = self.settings.variable("AWS_PROFILE").unwrap_or_else(|| "default".to_owned());
        if let Some(found) = self.ask_profile(&selected, 0).await? {
            return Ok(found);
        }
        if let Some(found) = self.ask("web identity", AssumeRoleWithWebIdentityCredentialProvider::new()).await? {
            return Ok(found);
        }
        if (is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") || is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
            && let Some(found) = self.ask("the container's role", ECSCredentialProvider::new()).await?
        {
            return Ok(found);
        }
        let instance = self.ask("the instance's role", IMDSv2CredentialProvider::new());
        match tokio::time::timeout(INSTANCE_TIMEOUT, instance).await {
            Ok(Ok(Some(found))) => Ok(found),
            Ok(Err(error)) => Err(Error::refused(format!("no AWS credentials were found ({error})")).with_help(HELP)),
            _ => Err(Error::refused("no AWS credentials were found").with_help(HELP)),
        }
    }

    /// `roles` counts the profiles that have led to this one.
    async fn ask_profile(&self, name: &str, roles: usize) -> Result<Option<Credential>> {
        let profile = SharedConfig::new().with_profile(name).load(&self.context).await;
        let profile = profile.map_err(|cause| Error::refused("cannot read the AWS profile").because(cause))?;
        let source = format!("the profile `{name}`");
        if name != "default"
            && section(&shared_file(&self.context, CONFIG_FILE).await, &format!("profile {name}")).is_none()
            && section(&shared_file(&self.context, CREDENTIALS_FILE).await, name).is_none()
        {
            return Err(Error::refused(format!("there is no AWS profile `{name}`")).with_help("check AWS_PROFILE"));
        }
        if let (Some(role), Some(token_file)) = (profile.get("role_arn"), profile.get("web_identity_token_file")) {
            let provider = AssumeRoleWithWebIdentityCredentialProvider::new();
            return self.ask(&source, provider.with_role_arn(role).with_web_identity_token_file(token_file)).await;
        }
        if let Some(role) = profile.get("role_arn") {
            return self.assume_role(&profile, role, roles).await;
        }
        let keys_and_sso = DefaultCredentialProvider::builder().with_profile(name);
        let keys_and_sso = keys_and_sso.no_env().no_web_identity().no_process().no_ecs().no_imds().build();
        match (self.ask(&source, keys_and_sso).await?, profile.get("credential_process")) {
            (None, Some(command)) => self.ask(&source, ProcessCredentialProvider::new().with_command(command)).await,
            (found, _) => Ok(found),
        }
    }

    /// reqsign's own chain of roles ignores a configured STS endpoint, and lacks `credential_source`.
    async fn assume_role(&self, profile: &Profile, role: &str, roles: usize) -> Result<Option<Credential>> {
        let (name, source) = (profile.name(), format!("the profile `{}`", profile.name()));
        let caller = match (profile.get("source_profile"), profile.get("credential_source")) {
            (Some(own), _) if own == name => {
                self.ask(&source, ProfileCredentialProvider::new().with_profile(own)).await?
            }
            (Some(other), _) if roles < MOST_ROLES => Box::pin(self.ask_profile(other, roles + 1)).await?,
            (_, Some("Environment")) => self.ask(&source, EnvCredentialProvider::new()).await?,
            (_, Some("EcsContainer")) => self.ask(&source, ECSCredentialProvider::new()).await?,
            (_, Some("Ec2InstanceMetadata")) => self.ask(&source, IMDSv2CredentialProvider::new()).await?,
            _ => None,
        };
        let caller = caller.ok_or_else(|| {
            Error::refused(format!("{source} has no credentials with which to assume its role"))
                .with_help("check its `source_profile` or `credential_source`")
        })?;
        let mut keys = StaticCredentialProvider::new(&caller.access_key_id, &caller.secret_access_key);
        if let Some(token) = &caller.session_token {
            keys = keys.with_session_token(token);
        }
        let region = profile.region().unwrap_or("us-east-1");
        let signer = Signer::new(self.context.clone(), keys, RequestSigner::new("sts", region));
        let mut provider = AssumeRoleCredentialProvider::new(role.to_owned(), signer)
            .with_region(region.to_owned())
            .with_regional_sts_endpoint()
            .with_role_session_name(profile.get("role_session_name").unwrap_or("fanfold").to_owned());
        if let Some(id) = profile.get("external_id") {
            provider = provider.with_external_id(id.to_owned());
        }
        if let Some(seconds) = profile.get("duration_seconds").and_then(|seconds| seconds.parse().ok()) {
            provider = provider.with_duration_seconds(seconds);
        }
        self.ask(&source, provider).await
    }

    async fn ask(
        &self,
        source: &str,
        provider: impl ProvideCredential<Credential = Credential>,
    ) -> Result<Option<Credential>> {
        provider.provide_credential(&self.context).await.map_err(|cause| {
            let kind = if cause.is_retryable() { ErrorKind::Transient } else { ErrorKind::Refused };
            Error::new(kind, format!("cannot get AWS credentials from {source}: {cause}"))
        })
    }
}

/// The signer puts these into headers, and panics on text that a header cannot hold.
fn checked(credential: Arc<AwsCredential>) -> Result<Arc<AwsCredential>> {
    let mut sent = credential.key_id.chars().chain(credential.token.iter().flat_map(|token| token.chars()));
    if sent.any(char::is_control) {
        return Err(Error::refused("the AWS key id or session token holds a control character").with_help(HELP));
    }
    Ok(credential)
}

#[async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.current().await.map_err(|error| object_store::Error::Generic { store: "S3", source: Box::new(error) })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

fn unexpected(cause: impl ToString) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(cause.to_string())
}

/// The client is made on first use, because loading the system's certificates is slow.
#[derive(Debug)]
struct Network {
    settings: S3Settings,
    client: OnceCell<HttpClient>,
}

impl HttpSend for Network {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        #[cfg(test)]
        assert_eq!(request.uri().host(), Some("127.0.0.1"), "a test's credentials must come from its mock");
        let connect = || async {
            let options = client_options(&self.settings).await.map_err(unexpected)?.with_timeout(REQUEST_TIMEOUT);
            ReqwestConnector::default().connect(&options).map_err(unexpected)
        };
        let client = self.client.get_or_try_init(connect).await?;
        let (head, body) = client.execute(request.map(Into::into)).await.map_err(unexpected)?.into_parts();
        Ok(http::Response::from_parts(head, body.bytes().await.map_err(unexpected)?))
    }
}
