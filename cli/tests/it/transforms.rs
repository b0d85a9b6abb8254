//! Each type of vertex takes its keys from the job file.

use crate::support::{Project, edited};

/// The usual job, with other keys for its transform.
fn with_transform(keys: &str, good_input: &str) -> Project {
    Project::new(&edited([
        ("type = \"validate\"\n", ""),
        ("rules = { positive = \"id > 0\" }", keys),
        ("[\"clean\"]", good_input),
        (", \"clean.rejected\"", ""),
    ]))
}

#[test]
fn filter_counts_what_it_drops() {
    let project = with_transform("type = \"filter\"\nwhere = \"id > 1\"", "[\"clean\"]");
    project.fanfold("run").exits(0).says(["3 rows read: 1 passed on, 2 dropped"]);
    assert_eq!(project.column("good", "name"), ["bo"]);
}

#[test]
fn route_gives_a_row_to_its_first_match() {
    let keys = "type = \"route\"\nroutes = [\n{ port = \"one\", where = \"id = 1\" },\n{ port = \"more\", where = \"id > 0\" }]";
    let project = with_transform(keys, "[\"clean.more\", \"clean.unmatched\"]");
    project.fanfold("run").exits(0).says(["nothing reads `clean.one`", "by port: 1 more, 1 one, 1 unmatched"]);
    assert_eq!(project.column("good", "name"), ["bo", "di"]);

    for (from, to) in [("id > 0", "age > 0"), ("where = \"id > 0", "were = \"id > 0")] {
        assert_eq!(with_transform(&keys.replace(from, to), "[\"clean.more\"]").fanfold("run").exits(2).lines(), [13]);
    }
}

#[test]
fn row_id_takes_position_content_or_columns() {
    for from in ["\"position\"", "\"content\"", "[\"name\"]"] {
        let project = with_transform(&format!("type = \"row_id\"\ncolumn = \"uid\"\nfrom = {from}"), "[\"clean\"]");
        project.fanfold("run").exits(0);
        let mut ids = project.column("good", "uid");
        ids.dedup();
        assert_eq!(ids.len(), 3);
    }
}

#[test]
fn javascript_is_not_expanded_and_its_file_starts_at_the_jobs_folder() {
    let script = "function transform(row, emit) { emit({ tag: `${row.name}!` }, 'tags') }";
    for code in [format!("script = \"{script}\""), "file = \"code/tag.js\"".to_owned()] {
        let keys = format!("type = \"javascript\"\n{code}\nschema = \"tag text\"\nports = [\"tags\"]");
        let project = with_transform(&keys, "[\"clean.tags\"]");
        project.write("code/tag.js", script);
        project.fanfold("run").exits(0);
        assert_eq!(project.column("good", "tag"), ["ada!", "bo!", "di!"]);
    }
    with_transform("type = \"javascript\"", "[\"clean\"]").fanfold("run").exits(2).says(["`script` or `file`"]);
}

#[cfg(unix)]
#[test]
fn command_starts_in_the_jobs_folder() {
    let project = with_transform("type = \"command\"\nargv = [\"/bin/sh\", \"copy.sh\"]", "[\"clean\"]");
    project.write("copy.sh", "exec /bin/cat");
    project.fanfold("run").exits(0);
    assert_eq!(project.column("good", "name"), ["ada", "bo", "di"]);
}

#[test]
fn sql_source_reads_a_table_or_a_query_from_the_jobs_folder() {
    let table = "[outputs.db]\ntype = \"sql\"\ninputs = [\"clean\"]\nurl = \"sqlite://a.db\"\ntable = \"people\"";
    let project = Project::new(&(edited([("out/good", "out/first")]) + table));
    project.fanfold("run").exits(0);
    for (subject, names) in [("table = \"people\"", "ada,bo"), ("query = \"select * from people where id = 2\"", "bo")]
    {
        let file = "\"file\"\npath = \"people.csv\"\nschema = \"id bigint, name text\"";
        let replace = ("\"out/good\"", "\"out/good\"\nmode = \"replace\"");
        project.write("job.toml", edited([(file, &format!("\"sql\"\nurl = \"sqlite://a.db\"\n{subject}")), replace]));
        project.fanfold("run").exits(0);
        assert_eq!(project.column("good", "name").join(","), names);
    }
}
