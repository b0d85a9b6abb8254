//! Settings, credentials and odd answers, against one mock that stands for S3, STS and the metadata services.

use std::sync::{Arc, Mutex};

use reqsign_core::StaticEnv;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::S3Settings;
use super::credentials::Credentials;
use crate::store::Store;
use crate::{ErrorKind, Result};

const NEVER: &str = "2999-01-01T00:00:00Z";

struct Mock {
    url: String,
    home: TempDir,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Self { url, home: tempfile::tempdir().unwrap(), requests: Arc::default() };
        let requests = mock.requests.clone();
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                serve(connection, &requests).await;
            }
        });
        std::fs::create_dir(mock.home.path().join(".aws")).unwrap();
        mock
    }

    fn file(&self, name: &str, text: &str) -> String {
        let path = self.home.path().join(".aws").join(name);
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    /// An environment of these variables alone, in which every service is the mock.
    fn settings(&self, variables: &[(&str, &str)]) -> S3Settings {
        let services = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_EC2_METADATA_SERVICE_ENDPOINT"];
        let all = services.iter().map(|name| (*name, self.url.as_str())).chain(variables.iter().copied());
        let envs = all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        S3Settings::in_environment(StaticEnv { home_dir: Some(self.home.path().to_owned()), envs })
    }

    /// The key id and the region with which a request to S3 is signed.
    async fn signer(&self, variables: &[(&str, &str)]) -> Result<String> {
        Store::open_with("s3://lake", &self.settings(variables))?.get("key").await?;
        let request = self.requests.lock().unwrap().last().unwrap().clone();
        let scope: Vec<_> = request.split_once("Credential=").unwrap().1.split('/').collect();
        Ok(format!("{} {}", scope[0], scope[2]))
    }

    fn count(&self, words: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.contains(words)).count()
    }

    fn bucket(&self, name: &str) -> Store {
        Store::open_with(&format!("s3://{name}"), &self.settings(&[]).session_credentials("id", "s", "hunter2"))
            .unwrap()
    }
}

async fn serve(connection: TcpStream, requests: &Mutex<Vec<String>>) {
    let (mut connection, mut request) = (BufReader::new(connection), String::new());
    while connection.read_line(&mut request).await.unwrap() > 2 {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    (&mut connection).take(length.unwrap_or(0)).read_to_string(&mut request).await.unwrap();
    let (status, body) = answer(&request);
    requests.lock().unwrap().push(request);
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    connection.write_all((head + &body).as_bytes()).await.unwrap();
}

fn answer(request: &str) -> (u16, String) {
    let role = |id: &str, expires: &str| {
        let fields = format!(r#""AccessKeyId":"{id}","SecretAccessKey":"s","Token":"t","Expiration":"{expires}""#);
        (200, format!(r#"{{"Code":"Success",{fields}}}"#))
    };
    let sts = |action: &str, id: &str| {
        let keys = format!("<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>");
        let all =
            format!("<Credentials>{keys}<SessionToken>t</SessionToken><Expiration>{NEVER}</Expiration></Credentials>");
        (200, format!("<{action}Response><{action}Result>{all}</{action}Result></{action}Response>"))
    };
    let error = |status, code: &str| (status, format!("<Error><Code>{code}</Code><Request>hunter2</Request></Error>"));
    let page = |key: &str, next: &str| {
        let object =
            |key| format!("<Contents><Key>{key}</Key><Size>0</Size><LastModified>{NEVER}</LastModified></Contents>");
        let objects = object("marker/") + &object(key);
        (
            200,
            format!(
                "<ListBucketResult>{objects}<NextContinuationToken>{next}</NextContinuationToken></ListBucketResult>"
            ),
        )
    };
    let has = |words| request.contains(words);
    match request.split([' ', '?']).nth(1).unwrap_or_default() {
        "/lake/key" => error(404, "NoSuchKey"),
        "/busy/key" => error(503, "SlowDown"),
        "/closed/key" | "/closed/" => error(403, "SignatureDoesNotMatch"),
        "/late/key" => error(200, "InternalError"),
        "/website/" => (200, "<html></html>".to_owned()),
        "/paged/" if has("continuation-token=next%2B") => page("b", ""),
        "/paged/" => page("a", "next+"),
        "/latest/api/token" => (200, "session".to_owned()),
        "/latest/meta-data/iam/security-credentials/" => (200, "role".to_owned()),
        "/latest/meta-data/iam/security-credentials/role" => role("INSTANCE", NEVER),
        "/container" if has("authorization: pass") => role("CONTAINER", NEVER),
        "/expired" => role("EXPIRED", "2001-01-01T00:00:00Z"),
        _ if has("WebIdentityToken=good") => sts("AssumeRoleWithWebIdentity", "WEBIDENTITYKEY0000"),
        _ if has("Action=AssumeRole&") && has("Credential=SOURCE/") => sts("AssumeRole", "ASSUMEDROLEKEY0000"),
        _ => {
            (403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></ErrorResponse>".into())
        }
    }
}

#[tokio::test]
async fn each_source_of_credentials_comes_before_the_next() {
    let mock = Mock::start().await;
    let mut variables = Vec::new();
    assert_eq!(mock.signer(&variables).await.unwrap(), "INSTANCE us-east-1");

    let container = format!("{}/container", mock.url);
    variables
        .extend([("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*container), ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pass")]);
    assert_eq!(mock.signer(&variables).await.unwrap(), "CONTAINER us-east-1");

    let token = mock.file("token", "good");
    variables.extend([("AWS_WEB_IDENTITY_TOKEN_FILE", &*token), ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/r")]);
    assert_eq!(mock.signer(&variables).await.unwrap(), "WEBIDENTITYKEY0000 us-east-1");

    mock.file("credentials", "[default]\naws_access_key_id = PROFILE\naws_secret_access_key = s\n");
    mock.file("config", "[default]\nregion = eu-west-1\n");
    assert_eq!(mock.signer(&variables).await.unwrap(), "PROFILE eu-west-1");

    variables.extend([("AWS_ACCESS_KEY_ID", "ENV\n"), ("AWS_SECRET_ACCESS_KEY", "s"), ("AWS_REGION", "eu-north-1")]);
    assert_eq!(mock.signer(&variables).await.unwrap(), "ENV eu-north-1");
}

#[cfg(unix)]
#[tokio::test]
async fn named_profiles_assume_roles_and_run_commands() {
    let mock = Mock::start().await;
    let printed = mock.file("printed", r#"{"Version":1,"AccessKeyId":"PROCESS","SecretAccessKey":"s"}"#);
    let (token, role) = (mock.file("token", "good"), "role_arn = arn:aws:iam::123456789012:role/r");
    mock.file("credentials", "[source]\naws_access_key_id = SOURCE\naws_secret_access_key = s\n");
    let profiles = [
        format!("[profile admin]\n{role}\nsource_profile = source\nregion = eu-west-2\n"),
        format!("[profile web]\n{role}\nweb_identity_token_file = {token}\n"),
        format!("[profile loop]\n{role}\nsource_profile = pool\n[profile pool]\n{role}\nsource_profile = loop\n"),
        format!("[profile tool]\ncredential_process = cat {printed}\n"),
    ];
    mock.file("config", &profiles.concat());
    assert_eq!(mock.signer(&[("AWS_PROFILE", "admin")]).await.unwrap(), "ASSUMEDROLEKEY0000 eu-west-2");
    assert_eq!(mock.signer(&[("AWS_PROFILE", "web")]).await.unwrap(), "WEBIDENTITYKEY0000 us-east-1");
    assert_eq!(mock.signer(&[("AWS_PROFILE", "tool")]).await.unwrap(), "PROCESS us-east-1");
    assert_eq!(mock.signer(&[("AWS_PROFILE", "loop")]).await.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test]
async fn source_that_is_set_up_wrongly_is_refused_and_the_instance_is_not_asked() {
    let mock = Mock::start().await;
    let token = mock.file("token", "hunter2");
    for (variables, words) in [
        (&[("AWS_EC2_METADATA_DISABLED", "true")][..], "no AWS credentials were found"),
        (&[("AWS_PROFILE", "typo")], "no AWS profile `typo`"),
        (&[("AWS_SECRET_ACCESS_KEY", "hunter2")], "only one of"),
        (&[("AWS_ACCESS_KEY_ID", "a\nb"), ("AWS_SECRET_ACCESS_KEY", "hunter2")], "control character"),
        (
            &[("AWS_WEB_IDENTITY_TOKEN_FILE", &token), ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/r")],
            "web identity",
        ),
        (&[("AWS_ENDPOINT_URL_S3", &mock.url.replace("//", "//user:hunter2@"))], "not a plain"),
    ] {
        let error = mock.signer(variables).await.unwrap_err();
        let shown = format!("{error:?} {:?}", mock.settings(variables));
        assert!(error.kind() == ErrorKind::Refused && shown.contains(words) && !shown.contains("hunter2"), "{shown}");
    }
    assert_eq!((mock.count("/latest/"), mock.count("/lake/")), (0, 0));
}

#[tokio::test]
async fn credentials_are_kept_until_they_expire() {
    let mock = Mock::start().await;
    let expired = format!("{}/expired", mock.url);
    for variables in [&[][..], &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*expired)]] {
        let credentials = Credentials::new(&mock.settings(variables));
        credentials.current().await.and(credentials.current().await).unwrap();
    }
    assert_eq!((mock.count("security-credentials/role"), mock.count("/expired")), (1, 2));
}

#[tokio::test]
async fn the_most_specific_endpoint_is_chosen() {
    let mock = Mock::start().await;
    let url = |name: &str| format!("{}/{name}", mock.url);
    let chosen = async |variables: &[(&str, &str)]| {
        let envs = variables.iter().map(|(variable, name)| ((*variable).to_owned(), url(name))).collect();
        let settings = S3Settings::in_environment(StaticEnv { home_dir: Some(mock.home.path().to_owned()), envs });
        settings.server(Credentials::new(&settings).context()).await.unwrap().endpoint
    };
    assert_eq!(chosen(&[]).await, None);
    let profile = format!("[default]\nendpoint_url = {}/\n", url("profile"));
    mock.file("config", &profile);
    assert_eq!(chosen(&[]).await, Some(url("profile")));
    let services =
        format!("[services own]\nsts =\n  endpoint_url = {}\ns3 =\n  endpoint_url = {}\n", url("sts"), url("s3"));
    mock.file("config", &format!("{profile}services = own\n{services}"));
    assert_eq!(chosen(&[]).await, Some(url("s3")));
    assert_eq!(chosen(&[("AWS_ENDPOINT_URL", "all")]).await, Some(url("all")));
    assert_eq!(chosen(&[("AWS_ENDPOINT_URL", "all"), ("AWS_ENDPOINT_URL_S3", "own")]).await, Some(url("own")));
}

#[tokio::test]
async fn busy_server_is_retried_briefly_and_a_refusal_not_at_all() {
    let mock = Mock::start().await;
    assert_eq!(mock.bucket("busy").put("key", "").await.unwrap_err().kind(), ErrorKind::Transient);
    assert!((2..=4).contains(&mock.count("/busy/")));
    let closed = mock.bucket("closed");
    for error in [closed.get("key").await.unwrap_err(), closed.list().await.unwrap_err()] {
        assert!(error.kind() == ErrorKind::Refused && !format!("{error:?}").contains("hunter2"), "{error:?}");
    }
    assert_eq!(mock.count("/closed/"), 2);
}

#[tokio::test]
async fn listing_follows_pages_and_skips_folder_markers_and_a_web_page_is_no_listing() {
    let mock = Mock::start().await;
    let listed = mock.bucket("paged").list().await.unwrap();
    assert_eq!(listed.iter().map(|object| &object.key).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(mock.bucket("website").list().await.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test]
async fn completion_that_fails_after_a_200_is_no_success() {
    let upload = serde_json::json!({"key": "key", "id": "1", "owner": "run", "size": 1, "parts": ["etag"]});
    let uploads = Mock::start().await.bucket("late").uploads().unwrap();
    let error = uploads.complete(&serde_json::from_value(upload).unwrap()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Transient && error.message().contains("InternalError"), "{error:?}");
}
