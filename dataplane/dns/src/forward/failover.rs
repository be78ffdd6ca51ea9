use std::{sync::Arc, time::Instant};

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Context, Upstream,
    attempt::{Asker, Attempt},
};
use crate::{
    metrics::Exchange,
    wire::{Answer, Question, Rcode},
};

/// The first answer from any upstream, or else the code for the client.
///
/// Upstreams that are up go first, in the order configured. The next is asked when one fails or is slow; a slow one may
/// still win.
pub async fn resolve(
    context: &Arc<Context>,
    upstreams: &[Arc<Upstream>],
    question: Question,
    asker: Asker,
) -> Result<Answer, Rcode> {
    let (limits, question) = (&context.limits, Arc::new(question));
    let attempt = |upstream: &Arc<Upstream>| {
        Attempt { context: context.clone(), upstream: upstream.clone(), question: question.clone(), asker }.run()
    };
    let (up, down): (Vec<_>, Vec<_>) = upstreams.iter().partition(|upstream| upstream.health().up);
    let (probed, down): (Vec<_>, Vec<_>) =
        down.into_iter().partition(|upstream| upstream.take_probe(limits.probe, Instant::now()));
    let mut attempts: JoinSet<_> = probed.into_iter().map(attempt).collect();
    let mut unasked = up.into_iter().chain(down);

    let race = async {
        let mut all_refused = true;
        loop {
            if let Some(upstream) = unasked.next() {
                attempts.spawn(attempt(upstream));
            }
            tokio::select! {
                finished = attempts.join_next() => match finished {
                    Some(Ok(Ok(answer))) => return Ok(answer),
                    Some(failed) => all_refused &= matches!(failed, Ok(Err(Exchange::Refused))),
                    None => return Err(if all_refused { Rcode::Refused } else { Rcode::ServerFailure }),
                },
                () = sleep(limits.stagger) => {}
            }
        }
    };
    let result = timeout(limits.deadline, race).await.unwrap_or(Err(Rcode::ServerFailure));
    // The losers run on, since that is how we learn whether their upstreams are alive.
    attempts.detach_all();
    result
}
