//! Mistakes in a job file are shown at their lines, all at once, and nothing runs.

use crate::support::{Ended, JOB, Project, edited};

#[track_caller]
fn refused(job: &str) -> Ended {
    let project = Project::new(job);
    let ended = project.fanfold("run --json").exits(2);
    assert!(!project.path("out").exists() && !project.path(".fanfold").exists());
    ended
}

#[test]
fn key_mistakes_and_dag_mistakes_come_in_one_go() {
    let job = edited([
        ("name = \"people\"\n", "name = \"people\"\nmax_attempts = \"three\"\n"),
        ("schema =", "shcema ="),
        ("id > 0", "di > 0"),
        ("format = \"jsonl\"", "format = \"${FORMAT}\""),
        ("\"clean.rejected\"", "\"claen.rejected\""),
    ]);
    let ended =
        refused(&job).says(["did you mean `schema`?", "did you mean `clean`?", "`FORMAT` is not set", "5 errors"]);
    assert_eq!(ended.lines(), [2, 7, 12, 18, 22]);
}

#[test]
fn mistake_shows_its_line_the_state_and_the_next_step() {
    insta::assert_snapshot!(refused(&edited([("path = \"out/good\"", "pth = \"out/good\"")])).stderr, @r#"
    error: output `good`: unknown key `pth`
        ,-[job/job.toml:16:1]
     15 | inputs = ["clean"]
     16 | pth = "out/good"
        : ^^^
     17 | format = "jsonl"
        `----
      nothing was run
      help: did you mean `path`?
    "#);
}

#[test]
fn each_mistake_is_one_error_at_its_line() {
    let top = "\n\n";
    for (from, to, line, message) in [
        ("\"validate\"", "\"validat\"", 9, "did you mean `validate`?"),
        ("\"validate\"", "\"pivot\"", 9, "the types are `validate`, `filter`"),
        ("type = \"validate\"\n", "", 8, "the key `type` is missing"),
        ("inputs = [\"raw\"]\n", "", 8, "the key `inputs` is missing"),
        ("inputs = [\"clean\"]\n", "", 13, "the key `inputs` is missing"),
        ("[\"raw\"]", "\"raw\"", 10, "`inputs` must be a list of strings"),
        ("[\"raw\"]", "[1]", 10, "each of `inputs` must be a string"),
        ("[\"raw\"]", "[]", 10, "`inputs` is empty"),
        ("[\"raw\"]", "[\"raw.rejects\"]", 10, "did you mean `raw.rejected`?"),
        ("[\"raw\"]", "[\"clean\"]", 10, "cycle"),
        ("\"id > 0\"", "true", 11, "`rules.positive` must be a string"),
        ("\"id > 0\"", "\"id >\"", 11, "transform `clean`"),
        ("\"id > 0\" }", "\"id > 0\" }\nmax_rejected = \"lots\"", 12, "neither a count nor a percentage"),
        ("id bigint", "id bigynt", 6, "bigynt"),
        ("\"id bigint, name text\"", "\"\"\"\nid bigint,\nname txt\"\"\"", 8, "did you mean `text`?"),
        ("\"people.csv\"", "\"\"", 5, "`path` is empty"),
        ("\"people.csv\"", "\"${OPEN\"", 5, "never closed"),
        ("path = \"out/good\"\n", "", 13, "the key `path` is missing"),
        ("\"out/good\"", "\"out/good\"\nmode = \"overwrite\"", 17, "`replace`"),
        ("\"out/good\"", "\"out/good\"\npartition_by = [\"nmae\"]", 17, "nmae"),
        ("\"out/good\"", "\"out/good\"\nfile_size = \"big\"", 17, "not a size"),
        ("\"people\"", "\"../up\"", 1, "cannot name its folder"),
        (top, "\nlease = \"soon\"\n", 2, "not a duration"),
        (top, "\nparallelism = -1\n", 2, "negative or too large"),
        (top, "\nparallelism = 0\n", 2, "above zero"),
        (top, "\njournal = \"ftp://host/x\"\n", 2, "ftp"),
        (top, "\nname = \"again\"\n", 2, "duplicate key"),
        ("[sources.raw]", "[source.raw]", 3, "did you mean `sources`?"),
    ] {
        let ended = refused(&edited([(from, to)])).says([message]);
        assert_eq!(ended.lines(), [line], "{}", ended.stderr);
    }
}

#[test]
fn syntax_errors_come_with_the_key_mistakes_of_other_lines() {
    let job = edited([("\"people.csv\"", "people.csv"), ("\"out/good\"", "\"out/good"), ("rules", "rulez")]);
    assert_eq!(refused(&job).says(["not valid TOML", "did you mean `rules`?"]).lines(), [5, 11, 16]);
}

#[test]
fn epoch_must_be_a_duration_above_zero_and_auto_is_the_cores_in_a_plain_run() {
    refused(&edited([("\n\n", "\nepoch = \"0s\"\n")])).says(["epoch must be above zero"]);
    refused(&edited([("\n\n", "\nepoch = \"soon\"\n")])).says(["is not a duration"]);
    let project = Project::new(&edited([("\n\n", "\nepoch = \"1s\"\nparallelism = \"auto\"\n")]));
    project.fanfold("run --engine local").exits(0);
}

#[test]
fn file_that_is_no_job_file_is_refused_briefly() {
    refused("").says(["the key `name` is missing", "no outputs"]);
    refused("name = \"x\"\n[sources]\ntype = \"file\"\n").says(["[sources.orders]"]);
    refused("name = \"x\"\n[[outputs]]\ntype = \"file\"\n").says(["[outputs.orders]"]);
    refused(&format!("name = \"é\" é {}", "x".repeat(100_000))).says(["job.toml:1"]).never_says("xxxx");
    assert!(refused(&"1,ada,2.5\n".repeat(5000)).says(["5000 errors"]).stderr.lines().count() < 400);

    let project = Project::new(JOB);
    project.write("job.toml", b"\xff\xfen\0a\0");
    project.fanfold("run").exits(2).says(["not UTF-8"]);
    std::fs::remove_file(project.path("job.toml")).unwrap();
    project.fanfold("run").exits(2).says(["cannot read the job file job/job.toml"]);
}

#[test]
fn job_file_cut_short_never_crashes() {
    let project = Project::new(JOB);
    let job = edited([("id > 0", "id > 0 or name = 'é'")]);
    for (end, _) in job.char_indices().step_by(7) {
        project.write("job.toml", &job[..end]);
        let ended = project.fanfold("check --offline").never_says("bug");
        assert!(matches!(ended.status, Some(0 | 2)), "{}", ended.stderr);
    }
}

#[test]
fn bom_and_crlf_change_neither_the_job_nor_its_line_numbers() {
    let windows = |job: &str| format!("\u{feff}{}", job.replace('\n', "\r\n"));
    Project::new(&windows(JOB)).fanfold("run").exits(0);
    assert_eq!(refused(&windows(&edited([("rules", "rulez")]))).lines(), [11]);
}
