//! Stands between the sink and the test's S3 server, to learn every key to which an upload was started.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone)]
pub(crate) struct Relay {
    pub(crate) endpoint: String,
    /// The keys, each with how often it has been found to have no upload.
    pub(crate) started: Arc<Mutex<BTreeMap<String, u32>>>,
}

impl Relay {
    pub(crate) async fn to(endpoint: &str) -> Self {
        let server = endpoint.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), started: Arc::default() };
        let accepting = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(accepting.clone().pass(client, server.clone()));
            }
        });
        relay
    }

    async fn pass(self, mut client: TcpStream, server: String) -> std::io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
        let requests = async {
            let mut buffer = vec![0; 64 << 10];
            loop {
                let read = from_client.read(&mut buffer).await?;
                if read == 0 {
                    return Ok(());
                }
                self.record(&buffer[..read]);
                to_server.write_all(&buffer[..read]).await?;
            }
        };
        tokio::select! {
            ended = requests => ended,
            ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
        }
    }

    /// A request is sent only after the answer to the last, so it starts a read.
    fn record(&self, request: &[u8]) {
        let Some(rest) = request.strip_prefix(b"POST /lake/") else { return };
        if let Some((key, query)) = String::from_utf8_lossy(rest).split_once('?')
            && query.starts_with("uploads")
        {
            self.started.lock().unwrap().insert(decode(key), 0);
        }
    }
}

pub(crate) fn decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into_owned()
}
