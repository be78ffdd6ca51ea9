use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Instant};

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
    wire::{Answer, Credibility, Question, Rcode},
};

/// The first answer from any upstream, or else the code for the client.
///
/// Upstreams that are up go first, in the order configured. The next is asked when one fails or is slow; a slow one may
/// still win. A negative answer waits for the upstreams that are configured before its own, since a site's slow server may
/// have a name that a public one denies.
pub async fn resolve(
    context: &Arc<Context>,
    upstreams: &[Arc<Upstream>],
    question: Question,
    asker: Asker,
) -> Result<Answer, Rcode> {
    let (limits, question) = (&context.limits, Arc::new(question));
    let attempt = |(rank, upstream): (usize, &Arc<Upstream>)| {
        let attempt =
            Attempt { context: context.clone(), upstream: upstream.clone(), question: question.clone(), asker };
        async move { (rank, attempt.run().await) }
    };
    let (now, ranked) = (Instant::now(), upstreams.iter().enumerate());
    let mut awaited: BTreeSet<usize> =
        ranked.clone().filter(|(_, it)| !it.has_been_silent(limits.negative_hold, now)).map(|(rank, _)| rank).collect();
    let (mut unasked, down): (Vec<_>, Vec<_>) = ranked.partition(|(_, upstream)| upstream.health().up);
    let (probed, down): (Vec<_>, Vec<_>) = down.into_iter().partition(|(_, it)| it.take_probe(limits.probe, now));
    let mut attempts: JoinSet<_> = probed.into_iter().map(attempt).collect();
    unasked.extend(down);

    let (mut negative, mut lame, mut has_failed) = (None::<(usize, Answer)>, None, false);
    let race = async {
        let mut hold = pin!(sleep(limits.negative_hold));
        loop {
            let before = negative.as_ref().map(|(rank, _)| *rank);
            let matters = |rank: &usize| before.is_none_or(|before| *rank < before && awaited.contains(rank));
            if before.is_some() && !awaited.iter().any(matters) {
                return None;
            }
            if let Some(next) = unasked.iter().position(|(rank, _)| matters(rank)) {
                attempts.spawn(attempt(unasked.remove(next)));
            }
            let finished = tokio::select! {
                finished = attempts.join_next() => finished?,
                () = &mut hold, if before.is_some() => return None,
                () = sleep(limits.stagger) => continue,
            };
            let Ok((rank, result)) = finished else {
                has_failed = true;
                continue;
            };
            awaited.remove(&rank);
            match result {
                Ok(answer) if answer.credibility == Credibility::Lame => lame = Some(answer),
                Ok(answer) if !answer.is_negative() => return Some(answer),
                Ok(answer) if before.is_none_or(|before| rank < before) => negative = Some((rank, answer)),
                Ok(_) | Err(Exchange::Refused) => {}
                Err(_) => has_failed = true,
            }
        }
    };
    let raced = timeout(limits.deadline, race).await;
    let otherwise = if has_failed || raced.is_err() { Err(Rcode::ServerFailure) } else { lame.ok_or(Rcode::Refused) };
    let result = raced.ok().flatten().or(negative.map(|(_, answer)| answer)).map_or(otherwise, Ok);
    // The losers run on, since that is how we learn whether their upstreams are alive.
    attempts.detach_all();
    result
}
