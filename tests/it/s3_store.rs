//! The S3 store, on MinIO.

use std::time::Duration;

use bytes::Bytes;
use fanfold::ErrorKind;
use fanfold::store::{Completion, PendingUpload, Put, S3Settings, Store, Uploads};
use futures::future::try_join_all;

fn fresh_store() -> Store {
    let endpoint = std::env::var("FANFOLD_TEST_S3").expect("FANFOLD_TEST_S3 is not set; run scripts/test");
    let settings =
        S3Settings::from_env().endpoint(endpoint).region("us-east-1").credentials("testkey", "testsecret123");
    Store::open_with(&format!("s3://lake/store-{:x}/a b%/", fastrand::u64(..)), &settings).unwrap()
}

async fn keys(store: &Store) -> Vec<String> {
    store.list().await.unwrap().into_iter().map(|object| object.key).collect()
}

async fn pending(uploads: &Uploads, key: &str, content: &'static str) -> PendingUpload {
    let mut writer = uploads.writer(key, "run1");
    writer.write(content.into()).await.unwrap();
    writer.finish().await.unwrap()
}

#[test]
fn bad_locations_are_invalid_and_repeat_no_secret() {
    for location in ["s3://", "s3://key:hunter2@lake/x", "s3://lake/a//b", "s3://lake/../b", "gs://lake"] {
        let error = Store::open(location).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && !format!("{error:?}").contains("hunter2"), "{error:?}");
    }
    assert_eq!(Store::open("s3://lake/").unwrap().location(), "s3://lake");
    assert_eq!(Store::open("s3://lake/a%20b/").unwrap().child("c").location(), "s3://lake/a%20b/c");
}

#[tokio::test]
#[ignore = "needs MinIO; run scripts/test"]
async fn odd_keys_round_trip_exactly() {
    let store = fresh_store();
    let odd = [" lead", "100%", "a b+c&d<e>'\"", "k=a%2Fb/#?*[x]~", "trail ", "é 日本/ü"];
    for key in odd {
        store.put(key, key).await.unwrap();
        assert_eq!(store.get(key).await.unwrap().unwrap(), key);
    }
    assert_eq!(keys(&store).await, odd);
    assert_eq!(store.list_folders().await.unwrap(), ["k=a%2Fb", "é 日本"]);
    store.delete(odd[0]).await.unwrap();
    assert_eq!((store.get(odd[0]).await.unwrap(), store.head(odd[0]).await.unwrap()), (None, None));
    store.child("k=a%2F").delete_all().await.unwrap();
    assert_eq!(keys(&store).await, odd[1..]);
    store.delete_all().await.unwrap();
    assert_eq!(keys(&store).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs MinIO; run scripts/test"]
async fn one_of_many_puts_if_absent_wins() {
    let store = fresh_store();
    let puts = try_join_all((0..8).map(|writer| store.put_if_absent("key", writer.to_string()))).await.unwrap();
    let winners: Vec<_> = (0..8).filter(|&writer| puts[writer] == Put::Created).collect();
    assert_eq!(winners.len(), 1);
    assert_eq!(store.get("key").await.unwrap().unwrap(), winners[0].to_string());
}

#[tokio::test]
#[ignore = "needs MinIO; run scripts/test"]
async fn range_of_a_changed_or_shorter_object_is_an_error() {
    let store = fresh_store();
    store.put("key", "0123456789").await.unwrap();
    let stamp = store.list().await.unwrap().remove(0).stamp;
    assert_eq!(store.head("key").await.unwrap().unwrap().stamp, stamp);
    assert_eq!(store.get_range("key", &stamp, 2..5).await.unwrap(), "234");
    assert_eq!(store.get_range("key", &stamp, 8..12).await.unwrap_err().kind(), ErrorKind::Data);
    store.put("key", "9876543210").await.unwrap();
    assert_eq!(store.get_range("key", &stamp, 2..5).await.unwrap_err().kind(), ErrorKind::Data);
}

#[tokio::test]
#[ignore = "needs MinIO; run scripts/test"]
async fn created_object_is_whole_when_finished_and_leaves_no_upload_when_dropped() {
    let (store, piece) = (fresh_store(), Bytes::from_iter((0..3_000_001_u32).map(|byte| (byte % 251) as u8)));
    for (key, pieces) in [("empty", 0), ("small", 1), ("large", 4), ("dropped %", 2)] {
        let mut writer = store.create(key).await.unwrap();
        for _ in 0..pieces {
            writer.write(piece.clone()).await.unwrap();
        }
        if key != "dropped %" {
            writer.finish().await.unwrap();
            assert!(store.get(key).await.unwrap().unwrap() == piece.repeat(pieces));
        }
    }
    let uploads = store.uploads().unwrap();
    assert!(uploads.is_pending("dropped %").await.unwrap());
    store.delete_all().await.unwrap();
    assert!(!uploads.is_pending("dropped %").await.unwrap());
    assert_eq!(keys(&store).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs MinIO; run scripts/test"]
async fn delayed_upload_appears_once_completed_and_an_aborted_one_is_gone() {
    let store = fresh_store();
    let uploads = store.uploads().unwrap();
    let (kept, aborted) = (pending(&uploads, "k=é +/ab", "kept").await, pending(&uploads, "k=é +/a", "lost").await);
    assert_eq!(keys(&store).await, [""; 0]);
    uploads.abort(aborted.key()).await.unwrap();
    uploads.verify(&kept).await.unwrap();
    assert_eq!(uploads.verify(&aborted).await.unwrap_err().kind(), ErrorKind::Refused);

    for _ in 0..2 {
        assert_eq!(uploads.complete(&kept).await.unwrap(), Completion::Visible);
        uploads.abort(kept.key()).await.unwrap();
    }
    assert_eq!(store.get(kept.key()).await.unwrap().unwrap(), "kept");
    store.put(aborted.key(), "else").await.unwrap();
    assert_eq!(uploads.complete(&aborted).await.unwrap(), Completion::Gone);
}

#[tokio::test]
#[ignore = "needs MinIO; run scripts/test"]
async fn completion_whose_client_hangs_up_can_be_repeated() {
    let store = fresh_store();
    let uploads = store.uploads().unwrap();
    for round in 0..30 {
        let upload = pending(&uploads, &round.to_string(), "whole").await;
        let _ = tokio::time::timeout(Duration::from_millis(round % 4), uploads.complete(&upload)).await;
        assert_eq!(uploads.complete(&upload).await.unwrap(), Completion::Visible);
        assert_eq!(store.get(upload.key()).await.unwrap().unwrap(), "whole");
    }
}
