//! Finding files, fetching them whole, and knowing them again.

use fanfold::source::Source;
use fanfold::store::{S3Settings, Store};
use fanfold::{ErrorKind, Event, Outcome};
use fanfold_source_file::{FileSource, Format};

use crate::harness::{Folder, Trial, block_on, declared, gzip, read, refusal, try_read, zstd};

fn numbers(count: usize) -> String {
    (0..count).fold("n,padding\n".to_owned(), |text, n| text + &format!("{n},{:100}x\n", ""))
}

#[test]
fn folders_and_globs_pass_over_hidden_names_and_take_extensions_in_any_case() {
    let folder = Folder::new();
    let names = ["a.csv", "B.CSV", "sub/c.csv", "_SUCCESS", ".d.csv", "_tmp/e.csv", "sub/.f/g.csv"];
    for name in names {
        folder.add(&format!("in [1]/{name}"), format!("name\n{name}\n"));
    }
    folder.add("in [1]/z.csv.GZ", gzip(b"name\nz\n"));
    let found = |pattern: &str| read(folder.source(&format!("in [1]/{pattern}"))).clean();
    assert_eq!(found(""), ["B.CSV", "a.csv", "sub/c.csv", "z"]);
    assert_eq!(found("*.csv"), ["B.CSV", "a.csv"]);
    assert_eq!(found("**/[a-g].csv"), ["a.csv", "sub/c.csv"]);
    assert_eq!(found("*/*"), ["sub/c.csv"]);
    assert_eq!(found(".d.csv"), [".d.csv"]);
}

#[cfg(unix)]
#[test]
fn a_link_back_to_the_folder_gives_no_file_twice() {
    let folder = Folder::new();
    folder.add("in/a.csv", "n\n1\n");
    std::os::unix::fs::symlink(folder.path("in"), folder.path("in/again")).unwrap();
    assert_eq!(read(folder.source("in")).clean(), ["1"]);
}

#[cfg(unix)]
#[test]
fn a_folder_that_is_listed_on_several_threads_gives_every_file_in_order_and_names_a_broken_link() {
    let (folder, numbers) = (Folder::new(), Vec::from_iter((1000..1601).map(|number| number.to_string())));
    numbers.iter().for_each(|number| folder.add(&format!("in/{number}.csv"), format!("n\n{number}\n")));
    assert_eq!(read(folder.source("in")).clean(), numbers);
    std::os::unix::fs::symlink(folder.path("gone.csv"), folder.path("in/link.csv")).unwrap();
    assert!(refusal(folder.source("in")).message().contains("link.csv"));
}

#[cfg(unix)]
#[test]
fn links_to_a_listed_file_or_folder_give_its_rows_once_under_its_real_path() {
    use std::os::unix::fs::symlink;
    let folder = Folder::new();
    folder.add("in/real/m.csv", "n\n1\n");
    folder.add("in/other.csv", "n\n3\n");
    folder.add("outside.csv", "n\n2\n");
    symlink(folder.path("in/real/m.csv"), folder.path("in/latest.csv")).unwrap();
    symlink(folder.path("in/real"), folder.path("in/current")).unwrap();
    std::fs::hard_link(folder.path("in/real/m.csv"), folder.path("in/z.csv")).unwrap();
    symlink(folder.path("outside.csv"), folder.path("in/y.csv")).unwrap();
    symlink(folder.path("outside.csv"), folder.path("in/x.csv")).unwrap();
    let found = block_on(folder.source("in").discover()).unwrap();
    let locations: Vec<_> = found.inputs().iter().map(|input| input.location()).collect();
    assert_eq!(locations, ["in/other.csv", "in/real/m.csv", "in/x.csv"].map(|name| folder.path(name)));
    assert_eq!(read(folder.source("in")).clean(), ["3", "1", "2"]);
}

#[cfg(unix)]
#[test]
fn a_link_in_another_partition_gives_rows_of_its_own() {
    let folder = Folder::new();
    folder.add("land=de/a.csv", "n\n1\n");
    std::fs::hard_link(folder.path("land=de/a.csv"), folder.path("land=de/b.csv")).unwrap();
    std::os::unix::fs::symlink(folder.path("land=de"), folder.path("land=at")).unwrap();
    assert_eq!(read(folder.source("")).clean(), ["1|at", "1|de"]);
}

#[cfg(unix)]
#[test]
fn a_file_stays_the_same_when_moved_or_grown_and_a_copy_is_another() {
    use std::fs;
    let folder = Folder::new();
    let source = folder.write("a.csv", "n\n1\n");
    let listed = |name| block_on(folder.source(name).discover()).unwrap().inputs()[0].clone();
    let first = listed("a.csv");
    let is_same = |name| source.input_files().unwrap().is_same_file(first.stamp(), &listed(name));
    // A file's times move only with the system's ticks.
    std::thread::sleep(std::time::Duration::from_millis(20));

    fs::write(folder.path("copy.csv"), "n\n1\n").unwrap();
    assert_eq!(is_same("copy.csv"), Some(false));
    // As a move to another file system leaves it.
    let modified = fs::metadata(folder.path("a.csv")).unwrap().modified().unwrap();
    fs::File::open(folder.path("copy.csv")).unwrap().set_modified(modified).unwrap();
    assert_eq!(is_same("copy.csv"), Some(true));

    fs::rename(folder.path("a.csv"), folder.path("b.csv")).unwrap();
    assert_eq!(is_same("b.csv"), Some(true));
    fs::write(folder.path("b.csv"), "n\n1\n2\n").unwrap();
    assert_eq!(is_same("b.csv"), Some(true));
    fs::remove_file(folder.path("b.csv")).unwrap();
    fs::write(folder.path("c.csv"), "n\n1\n2\n").unwrap();
    assert_eq!(is_same("c.csv"), Some(false));

    let remote = fanfold::source::SourceInput::new("s3://lake/a.csv", 4, first.stamp());
    assert_eq!(source.input_files().unwrap().is_same_file(first.stamp(), &remote), None);
}

#[test]
fn a_path_that_matches_nothing_is_refused_unless_that_is_allowed() {
    let folder = Folder::new();
    for path in ["missing.csv", "missing/*.csv", ""] {
        let error = refusal(folder.source(path));
        assert_eq!((error.kind(), error.setting()), (ErrorKind::Refused, Some("path")));
        assert!(read(declared(folder.source(path), "n int").allow_empty(true)).clean().is_empty());
    }
}

#[test]
fn a_format_that_the_names_do_not_show_is_asked_for() {
    let folder = Folder::new();
    let source = folder.write("export.dat", "n\n1\n");
    assert!(refusal(source.clone()).help().unwrap().contains("`format`"));
    assert_eq!(read(source.format(Format::Csv)).clean(), ["1"]);
    assert!(refusal(folder.write("sheet.csv", b"PK\x03\x04\x14\0")).message().contains("spreadsheet"));
}

#[test]
fn a_compressed_file_that_is_cut_anywhere_is_an_error_and_never_a_short_input() {
    let (folder, content) = (Folder::new(), numbers(12_000));
    for (name, whole) in [("a.csv.gz", gzip(content.as_bytes())), ("a.csv.zst", zstd(content.as_bytes()))] {
        for length in [0, 1, 12, whole.len() / 2, whole.len() - 9, whole.len() - 1] {
            let trial = Trial::new();
            let error = trial.run(declared(folder.write(name, &whole[..length]), "n int"), 2).unwrap_err();
            assert!(error.message().contains("is cut short"), "{name} at {length}: {error}");
            assert_eq!((error.kind(), trial.rows.batches()), (ErrorKind::Data, vec![]));
        }
    }
}

#[test]
fn a_file_that_changes_during_the_run_is_an_error_and_never_a_short_input() {
    let content = numbers(40_000);
    for changed in [content[..content.len() / 2].to_owned(), content.replace('x', "y"), format!("{content}1,x\n")] {
        let (folder, trial) = (Folder::new(), Trial::new());
        let (source, path) = (declared(folder.write("a.csv", &content), "n int"), folder.path("a.csv"));
        let once = std::sync::Once::new();
        let job = trial.job(source, 1).on_event(move |event| {
            if matches!(event, Event::Read { .. }) {
                once.call_once(|| std::fs::write(&path, &changed).unwrap());
            }
        });
        let error = block_on(job.run()).unwrap_err();
        assert!(error.message().contains("changed while it was being read"), "{error}");
        assert_eq!(trial.rows.batches(), []);
    }
}

#[test]
fn a_touched_file_is_skipped_and_a_grown_one_refused_however_it_was_split() {
    let content = numbers(3000);
    for (name, stored) in [("a.csv", content.as_bytes()), ("a.csv.gz", &gzip(content.as_bytes()))] {
        let (folder, trial) = (Folder::new(), Trial::new());
        let run = |bytes: &[u8]| trial.run(declared(folder.write(name, bytes), "n int").min_split_size(1), 9);
        assert_eq!(run(stored).unwrap().outcome, Outcome::Committed);
        std::fs::remove_file(folder.path(name)).unwrap();
        assert_eq!(run(stored).unwrap().outcome, Outcome::Skipped);
        assert!(run(&stored.repeat(2)).unwrap_err().message().contains("has only grown"));
    }
}

#[test]
fn the_fingerprint_is_the_sum_of_the_seeded_hashes_of_64_kib_blocks() {
    let (folder, content) = (Folder::new(), numbers(1000));
    let source = folder.write("a.csv", &content);
    let hash = |seed, block: &str| twox_hash::XxHash3_128::oneshot_with_seed(seed, block.as_bytes());
    let found = block_on(async { source.fingerprint(&source.discover().await?.inputs()[0], 70_000).await });
    assert_eq!(found.unwrap(), hash(0, &content[..65_536]).wrapping_add(hash(1, &content[65_536..70_000])));
}

#[test]
fn splits_are_even_and_small_files_share_them() {
    let folder = Folder::new();
    folder.add("large.csv", numbers(2000));
    (0..20).for_each(|number| folder.add(&format!("small-{number}.csv"), numbers(100)));
    let source = folder.source("").min_split_size(1000);
    let discovery = block_on(source.discover()).unwrap();
    let sizes: Vec<u64> = block_on(source.splits(&discovery, 4)).unwrap().iter().map(|split| split.size()).collect();
    let total: u64 = discovery.inputs().iter().map(|input| input.size()).sum();
    assert_eq!((sizes.len(), sizes.iter().sum()), (4, total));
    assert!(sizes.iter().all(|size| size.abs_diff(total / 4) < 2000), "{sizes:?}");
    assert!(discovery.notes()[0].starts_with("large.csv and 20 more: UTF-8"));
}

#[test]
#[ignore = "needs S3; run scripts/test"]
fn an_object_a_prefix_and_a_glob_on_s3_read_as_local_files_do() {
    let endpoint = std::env::var("FANFOLD_TEST_S3").unwrap();
    let s3 = S3Settings::from_env().endpoint(endpoint).region("us-east-1").credentials("testkey", "testsecret123");
    let folder = Folder::new();
    let url = format!("s3://lake/source{}", folder.path("").trim_end_matches('/').rsplit('/').next().unwrap());
    let store = || Store::open_with(&url, &s3).unwrap();
    let objects = [
        ("in/a b.csv", (numbers(25_000) + "bad,x\n").into_bytes()),
        ("in/sub/c.csv.gz", gzip(numbers(3).as_bytes())),
        ("in/_SUCCESS", vec![]),
        ("input/d.csv", b"n,padding\n7,x\n".to_vec()),
    ];
    for (key, content) in objects {
        folder.add(key, &content);
        block_on(store().put(key, content)).unwrap();
    }
    for (path, count) in [("in/a b.csv", 25_000), ("in", 25_003), ("in*/*.csv", 25_001)] {
        let remote = FileSource::new(format!("{url}/{path}")).s3(s3.clone());
        let remote = try_read(declared(remote, "n int").min_split_size(1), 3).unwrap();
        assert!(remote.rows.len() == count && remote.rows == read(declared(folder.source(path), "n int")).rows);
        assert_eq!(remote.reasons(), [(25_002, "invalid_value")]);
        assert_eq!(remote.rejected[0].source, format!("{url}/in/a b.csv"));
    }
    block_on(store().delete_all()).unwrap();
}

#[test]
fn files_that_all_have_no_bytes_are_refused_unless_that_is_allowed() {
    for (extension, content) in [("csv", "n\n1\n"), ("jsonl", "{\"n\":1}\n")] {
        let folder = Folder::new();
        folder.add(&format!("a.{extension}"), "");
        let source = declared(folder.source(""), "n int");
        assert_eq!(refusal(source.clone()).setting(), Some("allow_empty"));
        assert!(read(source.clone().allow_empty(true)).clean().is_empty());
        folder.add(&format!("b.{extension}"), content);
        assert_eq!(read(source).clean(), ["1"]);
    }
}

#[test]
fn partition_folders_are_columns_of_csv_and_json() {
    for (extension, content) in [("csv", "n\n1\n"), ("jsonl", "{\"n\":1}\n")] {
        let folder = Folder::new();
        folder.add(&format!("year=2023/land=a%2Fb/a.{extension}"), content);
        folder.add(&format!("year=2024/land=__HIVE_DEFAULT_PARTITION__/a.{extension}"), content);
        let inferred = read(folder.source(""));
        assert_eq!(inferred.schema, "n bigint, year bigint, land text");
        assert_eq!(inferred.clean(), ["1|2023|a/b", "1|2024|∅"]);
        let schema = "land text, n int, year int not null";
        assert_eq!(read(declared(folder.source(""), schema)).clean(), ["a/b|1|2023", "∅|1|2024"]);
        assert_eq!(read(declared(folder.source("year=2023"), schema)).clean(), ["a/b|1|2023"]);
        assert_eq!(read(folder.source("year=2023")).clean(), ["1|a/b"]);
    }
}

#[test]
fn a_stored_column_wins_over_its_partition_folder() {
    for (extension, content) in [("csv", "n,a\n1,own\n"), ("jsonl", "{\"n\":1,\"a\":\"own\"}\n")] {
        let folder = Folder::new();
        folder.add(&format!("a=x/b=y/f.{extension}"), content);
        assert_eq!(read(folder.source("")).clean(), ["1|own|y"]);
        assert_eq!(read(declared(folder.source(""), "n int, a text, b text")).clean(), ["1|own|y"]);
    }
}

#[test]
fn a_csv_partition_that_does_not_fit_its_type_is_refused() {
    let folder = Folder::new();
    folder.add("year=old/a.csv", "n\n1\n");
    assert!(refusal(declared(folder.source(""), "n int, year int")).message().contains("the value `old`"));
}

#[test]
fn a_misspelled_json_column_is_refused_and_an_absent_one_is_null() {
    let folder = Folder::new();
    let source = folder.write("a.jsonl", "{\"id\":1,\"amount\":2,\"line1\":\"x\"}\n");
    let error = refusal(declared(source.clone(), "id int, amont int"));
    assert!(error.help().unwrap().starts_with("did you mean `amount`?"), "{error}");
    let sparse = declared(source.clone(), "id int, note text, line2 text");
    assert!(refusal(sparse.clone()).help().unwrap().starts_with("if it was renamed"));
    assert_eq!(read(sparse.optional(["note", "line2"])).clean(), ["1|∅|∅"]);
    assert_eq!(read(declared(source, "id int, amount int, line1 text, amont int")).clean(), ["1|2|x|∅"]);
}
