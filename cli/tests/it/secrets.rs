//! No message shows a secret, and an offline check needs none.

use std::net::TcpListener;

use crate::support::{JOB, Project, edited};

fn with_table(url: &str, more: &str) -> Project {
    Project::new(&format!(
        "{JOB}\n[outputs.db]\ntype = \"sql\"\ninputs = [\"clean\"]\nurl = \"{url}\"\n{more}\ntable = \"t\"\n"
    ))
}

#[test]
fn excerpts_mask_a_password_written_on_or_beside_their_line() {
    for (url, more) in [
        ("postgres://ann:hunter2@localhost/shop", "mod = \"append\""),
        ("postgress://ann:hunter2@localhost/shop", ""),
        ("postgres://ann:hunter2@localhost/shop\" oops \"", ""),
        ("${URL:-mysql://ann:hunter2@localhost/shop}", "mode = 1"),
        ("postgres://localhost/shop?password=hunter2", "mode = 1"),
        ("postgres://localhost/shop", "password = \"hunter2\""),
    ] {
        with_table(url, more).fanfold("check --offline").exits(2).says(["***"]).never_says("hunter2");
    }
}

#[test]
fn expanded_variables_are_shown_by_name_in_errors_and_json() {
    let project = Project::new(&edited([("id > 0", "name <> ${SALT}")]));
    project.fanfold("SALT=Hunter2 run --json -vv").exits(2).says(["${SALT}"]).never_says("unter2");
    for url in ["hunter2", "postgres://ann:hunter2@localhost:port/shop", "oracle://ann:hunter2@localhost"] {
        with_table("${URL}", "").fanfold(&format!("URL={url} run --json -vv")).exits(2).never_says("hunter2");
    }
}

#[test]
fn rejected_rows_show_a_rule_as_it_is_written() {
    let project = Project::new(&edited([("id > 0", "name = '${API_TOKEN}'")]));
    project.fanfold("API_TOKEN=hunter2 run").exits(0);
    let messages = project.column("bad", "message").concat();
    assert!(messages.contains("`name = '${API_TOKEN}'` is false") && !messages.contains("hunter2"), "{messages}");
}

#[test]
fn offline_check_needs_no_variable_and_makes_no_connection() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let address = server.local_addr().unwrap();
    let job = format!(
        r#"journal = "s3://lake/journal"
        {}
        [sources.remote]
        type = "sql"
        url = "postgres://{address}/shop"
        table = "people"

        [outputs.copy]
        type = "sql"
        inputs = ["remote"]
        url = "mysql://{address}/shop"
        table = "people"

        [outputs.db]
        type = "sql"
        inputs = ["clean"]
        url = "postgres://ann:${{PASSWORD}}@{address}/shop"
        table = "people"
        "#,
        edited([("people.csv", "${INPUT}"), ("out/good", "s3://lake/good")])
    );
    let line = format!("AWS_ENDPOINT_URL=http://{address} AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b check --offline");
    Project::new(&job).fanfold(&line).exits(0).says(["INPUT, PASSWORD", "not checked", "id bigint, name text"]);
    assert!(server.accept().is_err());
}

#[test]
fn offline_check_still_finds_mistakes_beside_an_unset_variable() {
    with_table("${URL}", "mode = \"upsert\"").fanfold("check --offline").exits(2).says(["key"]).never_says("not set");
    let project = Project::new(&edited([("schema =", "encoding = \"utf-9\"\nschema ="), ("out/good", "${OUT}")]));
    assert_eq!(project.fanfold("check --offline").exits(2).says(["utf-9"]).lines(), [6]);
    let project = Project::new(&edited([("people.csv", "${INPUT}"), ("id > 0", "age > 0")]));
    project.fanfold("check --offline").exits(2).says(["age"]).never_says("not set");
    let project = Project::new(&edited([("id > 0", "id > ${LEAST}")]));
    project.fanfold("check --offline").exits(0).says(["transform `clean`  not checked"]);
}

#[test]
fn remote_output_with_the_default_journal_gets_a_warning() {
    let project = with_table("postgres://localhost/shop", "");
    project.fanfold("check --offline").exits(0).says(["warning: output `db` is remote"]);
    let job = std::fs::read_to_string(project.path("job.toml")).unwrap();
    project.write("job.toml", format!("journal = \"kept\"\n{job}"));
    project.fanfold("check --offline").exits(0).never_says("warning");
    with_table("sqlite://local.db", "").fanfold("check --offline").exits(0).never_says("warning");
}
