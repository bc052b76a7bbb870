//! What the commands share of networking: the TLS provider, listening and stopping.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::Context;
use rustls::crypto::CryptoProvider;
use tokio::net::TcpListener;
use tokio::signal::ctrl_c;
use tokio::signal::unix::{SignalKind, signal};

#[expect(deprecated, reason = "ring lacks post-quantum key exchange; aws-lc-rs would add 400 C files to the build")]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Listens on both IP families, or on IPv4 where the kernel has no IPv6.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
            .await
            .with_context(|| format!("can't listen on port {port}")),
    }
}

/// Ends at SIGTERM or Ctrl-C.
pub async fn termination() -> anyhow::Result<()> {
    let mut sigterm = signal(SignalKind::terminate()).context("can't listen for SIGTERM")?;
    tokio::select! {
        _ = sigterm.recv() => Ok(()),
        interrupted = ctrl_c() => interrupted.context("can't listen for Ctrl-C"),
    }
}
