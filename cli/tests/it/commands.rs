//! `check`, `status` and `graph`, which change nothing.

use crate::support::{Project, edited};

#[test]
fn check_shows_what_was_detected_the_schemas_and_the_destinations() {
    let project = Project::new(&edited([("schema = \"id bigint, name text\"\n", "")]));
    project.write("people.csv", "id;name\n1;ada\n");
    project.fanfold("check").exits(0).says([";", "name text", "/TMP/job/out/good", "ok: job `people` is ready"]);
    assert!(!project.path("out").exists() && !project.path(".fanfold").exists());
}

#[test]
fn check_of_a_missing_input_exits_1() {
    Project::new(&edited([("people.csv", "gone.csv")])).fanfold("check").exits(1).says(["source `raw`", "gone.csv"]);
}

#[test]
fn status_lists_runs_oldest_first_and_needs_no_output_variable() {
    let project = Project::new(&edited([("out/good", "${OUT}/good")]));
    project.fanfold("status").exits(0).says(["no runs yet"]);
    project.fanfold("OUT=out run --dry-run").exits(0);
    project.fanfold("OUT=out run --key monday").exits(0);
    project.fanfold("status").exits(0).says(["key `monday`", "2 rows written to /TMP/job/out/good (append)"]);
    assert_eq!(project.fanfold("status --json").exits(0).outcomes(), ["dry_run", "committed"]);
}

#[test]
fn graph_is_drawn_in_each_format_and_needs_only_the_variables_that_shape_it() {
    let project = Project::new(&edited([("out/good", "${OUT}"), ("people.csv", "${INPUT}")]));
    project.fanfold("graph --stages").exits(0).says(["stage", "raw", "clean", "rejected", "good"]);
    assert!(project.fanfold("graph --format mermaid").exits(0).stdout.starts_with("flowchart"));
    assert!(project.fanfold("graph --format dot").exits(0).stdout.starts_with("digraph"));
    Project::new(&edited([("id > 0", "id > ${LEAST}")])).fanfold("graph").exits(2).says(["not set: LEAST"]);
}
