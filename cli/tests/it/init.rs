//! `init` prints a job that runs as it is.

use crate::support::{Ended, Project};

/// Saves the job in another folder than the one it was printed in, and runs it, then again with JSON Lines for Parquet.
#[track_caller]
fn init_and_run(file: &str, content: &str, flags: &[&str]) -> (Project, Ended) {
    let project = Project::new("");
    project.write(file, content);
    let output = project.command("init").arg(format!("job/{file}")).args(flags).output().unwrap();
    let job = String::from_utf8(output.stdout.clone()).unwrap();
    let printed = project.ended(output).exits(0);
    project.write("job.toml", &job);
    project.fanfold("run").exits(0).never_says("warning");
    project.write("job.toml", job.replace("\"parquet\"", "\"jsonl\""));
    project.fanfold("run").exits(0);
    (project, printed)
}

#[test]
fn job_has_the_schema_a_parquet_output_and_a_quarantine() {
    let (project, printed) =
        init_and_run("Sales 2026.csv", "id;zip;day\n1;01234;2026-03-01\n2;99999;2026-03-02\n", &[]);
    printed.says(["zip text", "day date", "format = \"parquet\"", "[outputs.quarantine]"]);
    assert_eq!(project.column("Sales_2026", "zip"), ["01234", "99999"]);
}

#[test]
fn odd_file_and_column_names_survive() {
    let (project, _) = init_and_run("${a} [1]'.csv", "${B},\"say \"\"hi\"\"\",c\\d,e'''\n1,2,3,4\n", &[]);
    assert_eq!(
        ["${B}", "say \"hi\"", "c\\d", "e'''"].map(|name| project.column("a_1", name).concat()),
        ["1", "2", "3", "4"]
    );
}

#[test]
fn ambiguous_dates_stop_it_until_their_format_is_set() {
    let content = "id,day\n1,01/02/2026\n2,03/04/2026\n";
    let project = Project::new("");
    project.write("days.csv", content);
    let ended = project.fanfold("init job/days.csv").says(["--set date_format=VALUE"]);
    assert!(ended.status != Some(0) && ended.stdout.is_empty());
    project.fanfold("init job/days.csv --set date_fromat=x").exits(2).says(["did you mean `date_format`?"]);
    let (project, _) = init_and_run("days.csv", content, &["--set", "date_format=%d/%m/%Y"]);
    assert_eq!(project.column("days", "day"), ["2026-02-01", "2026-04-03"]);
}

#[test]
fn the_suggested_date_format_has_the_files_own_separator() {
    let project = Project::new("");
    project.write("days.csv", "id;day\n1;01.02.2026\n2;03.04.2026\n");
    project.fanfold("init job/days.csv").says(["%d.%m.%Y", "%m.%d.%Y"]);
}

#[test]
fn set_takes_one_null_value_or_a_list_and_names_a_key_that_is_wrong() {
    for set in ["null_values=N/A", "null_values=[\"N/A\", \"-\"]"] {
        let (project, printed) = init_and_run("a.csv", "id,amount\n1,N/A\n2,5\n", &["--set", set]);
        printed.says(["amount bigint"]);
        project.fanfold("init job/a.csv --set header=yes").exits(2).says(["`header`"]);
    }
}

#[test]
fn job_never_writes_where_it_reads() {
    let (project, printed) = init_and_run("out/sales/sales.csv", "id\n1\n", &[]);
    printed.says(["path = \"out2/sales\""]);
    assert_eq!(std::fs::read_to_string(project.path("out/sales/sales.csv")).unwrap(), "id\n1\n");

    let mut inside = project.command("init .");
    project.ended(inside.current_dir(project.path("out/sales")).output().unwrap()).exits(0).says(["path = \"_out/"]);
}

#[test]
fn missing_file_exits_1() {
    Project::new("").fanfold("init gone.csv").exits(1).says(["gone.csv"]);
}
