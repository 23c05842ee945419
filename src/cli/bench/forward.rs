//! A port-forward whose connections stay open, so that setting one up is no part of any measured time.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Context;
use reqwest::Url;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

use crate::cli::proxy::Tunnel;

/// Where the gateway can be reached until the command ends.
pub async fn start(tunnel: Tunnel) -> anyhow::Result<Url> {
    // Later failures show only as closed connections, so the cause is sought once, here.
    tunnel.open().await.context("cannot forward a port to the pool's gateway; --url needs none")?.1.abort();
    let (listener, tunnel) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, Arc::new(tunnel));
    let url = format!("http://{}", listener.local_addr()?).parse()?;
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(relay(connection, tunnel.clone()));
        }
    });
    Ok(url)
}

async fn relay(mut connection: TcpStream, tunnel: Arc<Tunnel>) -> anyhow::Result<()> {
    connection.set_nodelay(true)?;
    let (mut gateway, forward) = tunnel.open().await?;
    let outcome = copy_bidirectional(&mut connection, &mut gateway).await;
    forward.abort();
    Ok(outcome.map(drop)?)
}
