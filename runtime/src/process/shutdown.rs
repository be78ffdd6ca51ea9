use std::io;

use tokio::signal::unix::{SignalKind, signal};
/// Cancelled when the process should stop.
pub use tokio_util::sync::CancellationToken as Shutdown;

/// A token that the first SIGTERM or SIGINT cancels. A second signal ends the process at once.
pub fn on_signal() -> io::Result<Shutdown> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = Shutdown::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("shutting down");
            trigger.cancel();
        }
    });
    Ok(shutdown)
}
