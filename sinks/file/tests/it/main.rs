//! The file sink, through its public API.
#![cfg(test)]

/// Makes two tests of each case: one in a folder, and one on S3.
macro_rules! in_both_places {
    ($($case:ident),* $(,)?) => {
        mod folder {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                super::$case(crate::support::Place::folder()).await;
            })*
        }
        mod s3 {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs MinIO; run scripts/test"]
            async fn $case() {
                super::$case(crate::support::Place::s3().await).await;
            })*
        }
    };
}

/// Makes a third test of each case, on Azure.
macro_rules! on_azure {
    ($($case:ident),* $(,)?) => {
        mod azure {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs Azurite; run scripts/test"]
            async fn $case() {
                super::$case(crate::support::Place::azure()).await;
            })*
        }
    };
}

mod conformance;
mod deletions;
mod delta;
mod faults;
mod marks;
mod modes;
mod readers;
mod relay;
mod settings;
mod support;
mod tiles;
mod writing;
