//! The two calls to a schema registry with Confluent's API.

use std::error::Error as _;

use fanfold::{Error, ErrorKind, Result};
use reqwest::{Client, Method, StatusCode, Url};
use serde::Deserialize;
use serde_json::json;

use crate::ANSWER_LIMIT;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// Tells a missing schema from a wrong URL.
const SCHEMA_NOT_FOUND: u32 = 40403;

pub struct SchemaRegistry {
    url: Url,
}

#[derive(Default, Deserialize)]
struct Answer {
    id: Option<u32>,
    schema: Option<String>,
    error_code: Option<u32>,
    message: Option<String>,
}

impl SchemaRegistry {
    pub(crate) fn new(url: &str) -> Result<Self> {
        // A raw / ? or # in a password would leave a part of it in what messages show.
        let is_sound = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && !url.path().contains('@')
                && url.query().or(url.fragment()).is_none()
        };
        Url::parse(url).ok().filter(is_sound).map(|url| Self { url }).ok_or_else(|| {
            Error::invalid("the registry's URL is malformed")
                .with_help("write http://host:8081 or https://user:password@host, and percent-encode the password")
                .with_setting("registry")
        })
    }

    /// `None` if there is no schema with this id.
    pub async fn schema(&self, id: u32) -> Result<Option<String>> {
        let (what, mut url) = (format!("get schema {id} from"), self.at(&["schemas", "ids", &id.to_string()]));
        // This inlines the schemas that it refers to.
        url.set_query(Some("format=resolved"));
        match self.call(&what, Method::GET, url, None).await? {
            (status, Answer { schema: Some(schema), .. }) if status.is_success() => Ok(Some(schema)),
            (_, Answer { error_code: Some(SCHEMA_NOT_FOUND), .. }) => Ok(None),
            (status, answer) => Err(self.refusal(&what, status, answer)),
        }
    }

    /// Gives the schema's id, which is the same however often it is registered.
    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let (what, url) = (format!("register the schema of {subject} in"), self.at(&["subjects", subject, "versions"]));
        match self.call(&what, Method::POST, url, Some(json!({ "schema": schema }).to_string())).await? {
            (status, Answer { id: Some(id), .. }) if status.is_success() => Ok(id),
            (status, answer) => Err(self.refusal(&what, status, answer)),
        }
    }

    fn at(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        let _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
        url
    }

    /// The client turns the URL's user and password into basic authentication.
    async fn call(&self, what: &str, method: Method, url: Url, body: Option<String>) -> Result<(StatusCode, Answer)> {
        let call = async {
            let request = Client::builder().timeout(ANSWER_LIMIT).build()?.request(method, url);
            let response = request.header("content-type", CONTENT_TYPE).body(body.unwrap_or_default()).send().await?;
            Ok((response.status(), serde_json::from_slice(&response.bytes().await?).unwrap_or_default()))
        };
        call.await.map_err(|cause: reqwest::Error| {
            let cause = cause.without_url();
            let root = std::iter::successors(cause.source(), |cause| (*cause).source()).last();
            self.failed(ErrorKind::Transient, what, &root.map_or_else(|| cause.to_string(), ToString::to_string))
                .with_help("check that the registry is running, and its URL")
        })
    }

    fn refusal(&self, what: &str, status: StatusCode, answer: Answer) -> Error {
        let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let why = answer.message.map_or_else(|| status.to_string(), |message| format!("{status}: {message}"));
        let help = match status {
            StatusCode::CONFLICT => {
                "keep the rows compatible with the subject's earlier versions, or write to a new topic"
            }
            _ => "check the registry's URL, and the user and password in it",
        };
        self.failed(if is_passing { ErrorKind::Transient } else { ErrorKind::Refused }, what, &why).with_help(help)
    }

    fn failed(&self, kind: ErrorKind, what: &str, why: &str) -> Error {
        let place = self.url.origin().ascii_serialization();
        Error::new(kind, format!("cannot {what} the registry at {place}: {why}")).with_setting("registry")
    }
}
