//! The router on a socket, with a shutdown that leaves no upload half done.

use std::future::IntoFuture;
use std::time::Duration;

use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::Intake;

/// The time that abandoned requests get to abort their uploads.
const CLEANUP: Duration = Duration::from_secs(5);
/// The time that their answers then get to reach the socket.
const FLUSH: Duration = Duration::from_millis(200);

impl Intake {
    /// Serves until `stop`. Running requests then have `grace` to finish; those that are still
    /// receiving after that are answered 503, and their uploads aborted.
    pub async fn serve(
        &self,
        listener: TcpListener,
        other_routes: axum::Router,
        stop: impl Future<Output = ()>,
        grace: Duration,
    ) -> std::io::Result<()> {
        let listener = listener.tap_io(|socket| {
            // Without it answers are only slower.
            let _ = socket.set_nodelay(true);
        });
        let closing = CancellationToken::new();
        let server = axum::serve(listener, self.router().merge(other_routes))
            .with_graceful_shutdown(closing.clone().cancelled_owned());
        let mut server = std::pin::pin!(server.into_future());
        let intake = self.clone();
        tokio::spawn(async move { intake.warm_up().await });
        tokio::select! {
            ended = &mut server => return ended,
            () = stop => closing.cancel(),
        }
        let closed = timeout(grace, &mut server).await;
        self.0.abandon.cancel();
        if timeout(CLEANUP, self.0.running.write()).await.is_err() {
            tracing::warn!("stopping with requests still running; their senders will retry");
        }
        match closed {
            Ok(ended) => ended,
            Err(_) => timeout(FLUSH, server).await.unwrap_or(Ok(())),
        }
    }

    /// Spares the first request two round trips, and shows a bad setting in the log at once.
    async fn warm_up(&self) {
        let (_, lake) = tokio::join!(self.0.credentials.load(), self.0.services.lake.verify());
        if let Err(error) = lake {
            tracing::error!(%error, "the lake is not usable");
        }
    }
}
