//! What follows from a key's declaration, whatever the key is called.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::path::Path;
use std::sync::Mutex;

use fanfold::config::{Key, Kind, Registry};
use fanfold::source::IterSource;
use fanfold::testing::MemoryOutput;
use fanfold_jobfile::{Diagnostics, JobFile, Loader, PortableJob, Scope};

#[derive(serde::Serialize, serde::Deserialize)]
struct Row {
    id: i64,
}

/// The values with which outputs were made.
static MADE_WITH: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

fn loader() -> Loader {
    let required = (Key::secret("pin", "A secret."), Key::path("inbox", "A path."));
    let source = Kind::new("feed", required, |_| IterSource::new(|| (0..3).map(|id| Row { id })))
        .key(Key::text("formula", "Code.").code(), |source, _| source)
        .key(Key::text("topic", "A name.").shown(), |source, _| source)
        .key(Key::text("label", "A setting."), |source, _| source)
        .key(Key::<u8>::count("tries", "A count."), |source, _| source);
    let required = (Key::text("tag", "Tells the tests apart."), Key::url("broker", "A URL.").driver_only());
    let output = Kind::new("board", required, |values| {
        MADE_WITH.lock().unwrap().push(values);
        MemoryOutput::new()
    });
    let variables = [("A", "4711x"), ("B", "pepper"), ("C", "orders"), ("D", "blue-green"), ("E", "hunter22")];
    Loader::new(Registry::new().source(source).output(output)).variables(variables)
}

async fn read(loader: &Loader, source_keys: &str, tag: &str) -> Result<JobFile, Diagnostics> {
    let text = format!(
        "name = 'j'\n[sources.raw]\ntype = 'feed'\ninbox = 'in'\n{source_keys}\n\
         [outputs.out]\ntype = 'board'\ninputs = ['raw']\ntag = '{tag}'\nbroker = 'amqp://ann:${{E}}@host/x'"
    );
    loader.parse("job.toml", &text, Path::new("/jobs"), Scope::Everything).await.map(|(file, _)| file)
}

const ALL_ROLES: &str = "pin = '${A}'\nformula = '${B}'\ntopic = '${C}'\nlabel = '${D}'";

#[tokio::test]
async fn messages_show_only_the_values_of_names() {
    let loader = loader();
    read(&loader, ALL_ROLES, "").await.unwrap();
    assert_eq!(loader.secrets().scrub("4711x pepper orders blue-green hunter22"), "*** ${B} orders ${D} ***");
}

#[tokio::test]
async fn a_secret_that_is_spelled_out_is_masked_in_the_lines_around_a_mistake() {
    let shown = read(&loader(), "pin = '4711x'\ntries = 256", "").await.err().unwrap().to_string();
    assert!(shown.contains("`tries` is negative or too large") && shown.contains("pin = '***'"), "{shown}");
    assert!(!shown.contains("4711x"), "{shown}");
}

#[tokio::test]
async fn executors_get_neither_secrets_nor_variables_in_code_nor_what_only_the_driver_needs() {
    let sent = serde_json::to_value(read(&loader(), ALL_ROLES, "").await.unwrap().portable().unwrap()).unwrap();
    assert_eq!(sent["variables"], serde_json::json!({"A": null, "B": null, "C": "orders", "D": "blue-green"}));
    assert!(!sent.to_string().contains("ann"), "{sent}");

    let refusal = read(&loader(), "pin = '4711x'", "").await.unwrap().portable().err().unwrap();
    assert_eq!(refusal.to_string(), "source `raw`: `pin` spells out a password, which would be sent to the executors");
}

#[tokio::test]
async fn an_executor_makes_the_output_with_a_placeholder_of_the_same_scheme() {
    let sent: PortableJob = read(&loader(), "pin = ''", "sent").await.unwrap().portable().unwrap();
    assert_eq!(sent.load(&loader()).unwrap().name(), "j");
    let made = MADE_WITH.lock().unwrap().clone();
    let brokers: Vec<_> = made.into_iter().filter(|(tag, _)| tag == "sent").map(|(_, broker)| broker).collect();
    assert_eq!(brokers, ["amqp://ann:hunter22@host/x", "amqp://unused/unused"]);
}

#[tokio::test]
async fn a_path_must_lie_in_a_folder_that_the_executors_share() {
    let file = read(&loader(), ALL_ROLES, "").await.unwrap();
    file.check_shared(&["/jobs".into()]).unwrap();
    let refusal = file.check_shared(&["/jobs/.fanfold".into()]).unwrap_err();
    assert_eq!(refusal.iter().map(|error| error.setting()).collect::<Vec<_>>(), [Some("inbox")]);
}
