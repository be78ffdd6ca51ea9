//! A thread that starts when it is first called for.

use std::{
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread::{self, JoinHandle},
};

/// Dropping it waits for the thread, so that whatever the thread holds is free by then.
pub struct Helper {
    calls: Option<SyncSender<()>>,
    unstarted: Option<Box<dyn FnOnce() + Send>>,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    /// `work` must end when its calls do.
    pub fn new(work: impl FnOnce(Receiver<()>) + Send + 'static) -> Self {
        let (calls, called) = sync_channel(1);
        Self { calls: Some(calls), unstarted: Some(Box::new(move || work(called))), thread: None }
    }

    /// Never blocks. If no thread can be had, the caller just goes on alone.
    pub fn call(&mut self) {
        if let Some(work) = self.unstarted.take() {
            self.thread = thread::Builder::new().name("dns-helper".into()).spawn(work).ok();
        }
        if let Some(calls) = &self.calls {
            let _ = calls.try_send(());
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.calls = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
