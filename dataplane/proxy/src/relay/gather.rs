//! Lets a fast stream's data gather in its socket, since waking up for each segment costs more than moving it.

use std::{pin::Pin, task::Context, time::Duration};

use tokio::{
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};
use tombolo_net::socket_options::set_receive_low_water;

/// What a flow splices before it gathers, so that ordinary requests and replies never wait.
const AFTER: usize = 4 << 20;
const AMOUNT: usize = 512 << 10;
/// A stream that brings less than `AMOUNT` in this time stops gathering. So its last bytes wait twice this at most.
const PERIOD: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub struct Gather {
    /// Since the last decision.
    spliced: usize,
    /// Set while the source reports no less than `AMOUNT`, or its end.
    period: Option<Pin<Box<Sleep>>>,
}

impl Gather {
    pub fn note(&mut self, spliced: usize) {
        self.spliced = self.spliced.saturating_add(spliced);
    }

    /// Call it whenever the flow is about to wait. Else a short tail could be left unread.
    pub fn before_waiting(&mut self, cx: &mut Context<'_>, source: &TcpStream) {
        if self.period.is_none() && self.spliced >= AFTER && set_receive_low_water(source, AMOUNT).is_ok() {
            *self = Self { spliced: 0, period: Some(Box::pin(sleep(PERIOD))) };
        }
        while let Some(period) = &mut self.period
            && period.as_mut().poll(cx).is_ready()
        {
            if std::mem::take(&mut self.spliced) >= AMOUNT {
                period.as_mut().reset(Instant::now() + PERIOD);
            } else {
                // This also reports what has arrived meanwhile.
                let _ = set_receive_low_water(source, 1);
                self.period = None;
            }
        }
    }
}
