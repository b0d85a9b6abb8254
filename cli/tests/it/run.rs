//! `run`: its rows, its summary, its JSON and its exit statuses.

use serde_json::json;

use crate::support::{JOB, PEOPLE, Project, edited};

#[test]
fn summary_accounts_for_every_row() {
    let project = Project::new(JOB);
    let ended = project.fanfold("run").exits(0);
    assert_eq!(project.column("good", "name"), ["ada", "bo"]);
    assert_eq!(project.column("bad", "line"), ["5", "6"]);
    let (headline, rows) = ended.stderr.split_once('\n').unwrap();
    assert!(headline.starts_with("committed: run ") && ended.stdout.is_empty());
    insta::assert_snapshot!(format!("committed\n{rows}"), @"
    committed
      source `raw`       5 rows read from 1 file: 3 passed on, 1 rejected, 1 blank
                           rejected for: 1 invalid_value
      transform `clean`  3 rows read: 2 passed on, 1 rejected
                           rejected for: 1 positive
      output `good`      2 rows written to /TMP/job/out/good (append)
      output `bad`       2 rows written to /TMP/job/out/bad (append)
    ");
}

#[test]
fn json_has_one_line_with_flat_counters_and_nested_groups() {
    let runs = Project::new(JOB).fanfold("run --json --key monday").exits(0).runs();
    let [run] = &runs[..] else { panic!("{runs:?}") };
    assert_eq!([&run["job"], &run["outcome"], &run["key"]], ["people", "committed", "monday"]);
    assert_eq!([&run["outputs"]["good"]["rows"], &run["outputs"]["bad"]["rows"]], [2, 2]);
    assert_eq!(["rows", "rejected", "blank", "files"].map(|name| &run["counters"]["raw"][name]), [3, 1, 1, 1]);
    assert_eq!(run["counters"]["clean"], json!({"read": 3, "rows": 2, "rejected": 1, "reasons": {"positive": 1}}));
}

#[test]
fn failed_run_exits_1_with_a_json_line_and_the_state_of_the_data() {
    let project = Project::new(&edited([(", \"clean.rejected\"", "")]));
    let ended = project.fanfold("run --json").exits(1);
    assert_eq!(ended.outcomes(), ["aborted"]);
    assert!(ended.runs()[0]["error"].as_str().unwrap().starts_with("transform `clean`"));
    ended.says([
        "error: transform `clean`",
        "line 6",
        "\n  nothing was published; 2 outputs were rolled back\n  help: ",
    ]);
    assert!(project.column("good", "id").is_empty());
}

#[test]
fn missing_input_exits_1_and_is_named_although_a_variable_gave_it() {
    let project = Project::new(&edited([("people.csv", "${INPUT}")]));
    let ended = project.fanfold("INPUT=nowhere.csv run --json").exits(1).says(["source `raw`", "nowhere.csv"]);
    assert_eq!(ended.outcomes(), ["aborted"]);
}

#[test]
fn dry_run_counts_the_rows_and_publishes_none() {
    let project = Project::new(JOB);
    let ended = project.fanfold("run --dry-run --json").exits(0).says(["2 rows would be written"]);
    assert_eq!(ended.outcomes(), ["dry_run"]);
    assert!(!project.path("out/good").exists());
}

#[test]
fn bad_usage_exits_2() {
    for line in ["run --forse", "run --key=", "launch", "graph --format png"] {
        Project::new(JOB).fanfold(line).exits(2);
    }
}

#[test]
fn paths_start_at_the_job_files_folder_whatever_its_name() {
    let table = "[outputs.db]\ntype = \"sql\"\ninputs = [\"clean\"]\nurl = \"sqlite://out/a.db\"\ntable = \"t\"";
    for folder in ["a [1] {x,y}*?", "100%41 #é", "back\\slash", ".hidden/_private"] {
        for path in ["people.csv", "peo*.csv", "in", "in/../people.csv"] {
            let project = Project::in_folder(folder, &(edited([("people.csv", path)]) + table));
            project.write("in/people.csv", PEOPLE);
            project.fanfold("run").exits(0);
            assert_eq!(project.column("good", "id"), ["1", "2"]);
            assert!(project.path("out/a.db").exists() && project.path(".fanfold/people").exists());
        }
    }
}

#[test]
fn rules_and_outputs_keep_the_order_written() {
    let project = Project::new(&edited([("positive = \"id > 0\"", "z_first = \"id > 0\", a_second = \"id > -1\"")]));
    let ended = project.fanfold("run --json").exits(0);
    assert!(project.column("bad", "reason").contains(&"z_first".to_owned()));
    assert!(ended.stdout.find("\"good\"") < ended.stdout.find("\"bad\""));
}

#[test]
fn top_level_keys_and_numbers_from_variables_are_taken() {
    let keys = "\njournal = \"${STATE:-kept}\"\nparallelism = \"${TASKS:-2}\"\nmemory = \"64MiB\"\nmax_attempts = 1\n\
                lease = \"1m\"\nretry_for = \"500ms\"\n";
    let project = Project::new(&edited([("\n\n", keys)]));
    project.fanfold("TASKS=many run").exits(2).says(["must expand to a whole number"]);
    project.fanfold("run").exits(0);
    assert!(project.path("kept/people").exists() && !project.path(".fanfold").exists());
}

#[test]
fn closed_stdout_and_stderr_change_neither_the_commit_nor_the_exit_status() {
    let project = Project::new(JOB);
    for (line, status) in [("run --json -vv", 0), ("status", 0), ("check", 0), ("graph", 0), ("run --nothing", 2)] {
        let (_, pipe) = std::io::pipe().unwrap();
        let ended = project.command(line).stdout(pipe.try_clone().unwrap()).stderr(pipe).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{line}");
    }
    assert_eq!(project.column("good", "id"), ["1", "2"]);
}

#[test]
fn verbose_logs_each_step_and_a_pipe_gets_no_escape_codes() {
    Project::new(JOB).fanfold("run -v").exits(0).says(["preparing", "publishing"]).never_says("\x1b").never_says("\r");
}
