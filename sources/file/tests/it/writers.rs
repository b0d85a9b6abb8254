//! Telling a file that is being written from a finished one.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use fanfold::source::{Since, Source};

use crate::harness::{Folder, block_on, declared, gzip, read};
use crate::parquet;

#[test]
fn a_file_that_this_program_holds_open_is_read() {
    let folder = Folder::new();
    let mut file = File::create(folder.path("a.csv")).unwrap();
    file.write_all(b"n\n1\n").unwrap();
    assert_eq!(read(folder.source("a.csv")).clean(), ["1"]);
}

#[test]
fn a_fresh_file_without_a_last_line_end_is_read() {
    let folder = Folder::new();
    fs::write(folder.path("a.csv"), "n\n12").unwrap();
    assert_eq!(read(folder.source("a.csv")).clean(), ["12"]);
}

#[test]
fn a_file_that_breaks_off_and_then_grows_is_being_written_though_nobody_holds_it() {
    let (compressed, parquet) = (gzip(b"id\n1\n"), parquet::file(vec![parquet::ids(0..5)]));
    let starts: [(&str, &[u8]); 7] = [
        ("a.csv", b"id\n12"),
        ("a.csv", b"id,note\n1,\"a\n"),
        ("a.csv", b""),
        ("a.csv.gz", &compressed[..compressed.len() - 3]),
        ("a.jsonl", b"{\"id\":1}\n{\"id\":{\"a\":2}"),
        ("a.json", b"[\n{\"id\":1},\n"),
        ("a.parquet", &parquet[..parquet.len() - 10]),
    ];
    for (name, start) in starts {
        let folder = Folder::new();
        let source = declared(folder.source(name), "id bigint").allow_empty(true);
        fs::write(folder.path(name), start).unwrap();
        let listing = block_on(source.discover_since(&Since::start())).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(300));
                File::options().append(true).open(folder.path(name)).unwrap().write_all(b"3").unwrap();
            });
            let found = block_on(source.input_files().unwrap().being_written(&[&listing.inputs()[0]]));
            assert_eq!(found.unwrap(), [true], "{name}: {}", start.escape_ascii());
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_another_process_holds_open_stays_listed_and_gives_no_schema_until_it_is_closed() {
    use std::process::{Command, Stdio};
    let folder = Folder::new();
    folder.add("b.csv.gz", &gzip(b"n\n2\n")[..15]);
    let held = File::options().append(true).open(folder.path("b.csv.gz")).unwrap();
    let mut writer = Command::new("cat").stdin(Stdio::piped()).stdout(held).spawn().unwrap();
    let source = folder.source("");
    let list = || block_on(source.discover_since(&Since::start())).unwrap();
    assert!(list().schema().fields().is_empty());

    folder.add("a.csv", "n\n1\n");
    let listing = list();
    assert_eq!(fanfold::schema::format(listing.schema()), "n bigint");
    let inputs = Vec::from_iter(listing.inputs());
    let being_written = || block_on(source.input_files().unwrap().being_written(&inputs)).unwrap();
    assert_eq!(being_written(), [false, true]);
    drop(writer.stdin.take());
    writer.wait().unwrap();
    assert_eq!(being_written(), [false, false]);
}
