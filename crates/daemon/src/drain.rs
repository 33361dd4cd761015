//! Stopping once the work at hand is done.

use std::{sync::Arc, time::Duration};

use cinnabar_protocol::{method::Empty, window::Finish};

use crate::Daemon;

impl Daemon {
    /// It goes through to the stop, whatever becomes of whoever asked.
    pub(crate) async fn drain(&self, patience: Duration) {
        self.state().is_draining = true;
        let finished = async {
            self.await_admissions().await;
            let runners: Vec<_> = self.state().hosted().map(|(_, live)| Arc::clone(&live.link)).collect();
            futures_util::future::join_all(runners.iter().map(|runner| runner.call::<Finish>(&Empty {}))).await;
        };
        if tokio::time::timeout(patience, finished).await.is_err() {
            tracing::debug!("some turns are interrupted");
        }
        self.stop.cancel();
    }

    /// Whether no runner may start, and no schedule fire.
    pub(crate) fn is_closing(&self) -> bool {
        self.stop.is_cancelled() || self.state().is_draining
    }
}
