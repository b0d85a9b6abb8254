//! Accepts connections, but never so many that the job could run out of file descriptors.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const MOST_CONNECTIONS: usize = 64;

pub(super) async fn serve(listener: TcpListener, router: Router) {
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(cause) => {
                tracing::debug!("the monitor cannot accept a connection: {cause}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        open.retain(|connection| !connection.is_finished());
        // Closing the oldest, rather than refusing the newest, keeps idle clients from shutting out a health check.
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let service = TowerToHyperService::new(router.clone());
        open.push_back(tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service)));
    }
}
