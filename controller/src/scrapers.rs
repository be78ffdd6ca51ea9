//! Who may read the secured `/metrics`: holders of a bearer token that the API server allows `get` on that URL.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::Request,
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, WWW_AUTHENTICATE},
    },
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout};

/// How long a token is let in before it is reviewed again.
const FRESH: Duration = Duration::from_secs(60);
/// The same while the API server does not answer, which is when the metrics matter most.
const STALE: Duration = Duration::from_secs(15 * 60);
const MAX_REMEMBERED: usize = 1024;
/// Half of the time that Prometheus gives a scrape.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

/// Puts `routes` behind the check.
pub fn guard(routes: Router, client: Client) -> Router {
    let scrapers = Arc::new(Scrapers { client, admitted: Mutex::default(), turn: Default::default() });
    routes.route_layer(from_fn(move |request: Request, next: Next| {
        let scrapers = scrapers.clone();
        async move {
            match scrapers.admit(request.headers()).await {
                Ok(()) => next.run(request).await,
                Err(refusal) => refusal.into_response(),
            }
        }
    }))
}

struct Scrapers {
    client: Client,
    admitted: Mutex<Admitted>,
    /// Strangers get one review at a time, so that they cannot flood the API server through us. A token that has passed
    /// does not queue behind them: its review would time out, which keeps a revoked one in and at last shuts a good one out.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("send a bearer token that the API server accepts")]
    Unauthenticated,
    #[error("{0} may not get the non-resource URL /metrics")]
    Forbidden(String),
    #[error("the API server did not review the token; the controller's log says why")]
    Unreviewed,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = format!("{self}\n");
        match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], body).into_response(),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, body).into_response(),
            Self::Unreviewed => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
        }
    }
}

impl Scrapers {
    async fn admit(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let token = bearer_token(headers).ok_or(Refusal::Unauthenticated)?;
        let hash = Sha256::digest(token).into();
        if self.admitted.lock().holds(&hash, FRESH, Instant::now()) {
            return Ok(());
        }
        let is_known = self.admitted.lock().holds(&hash, STALE, Instant::now());
        let review = async {
            let _turn = if is_known { None } else { Some(self.turn.lock().await) };
            self.review(token).await
        };
        let answer = match timeout(REVIEW_TIMEOUT, review).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer within {REVIEW_TIMEOUT:?}")),
        };
        let outcome = answer.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot review a scraper's token");
            Err(Refusal::Unreviewed)
        });
        self.admitted.lock().record(hash, outcome, Instant::now())
    }

    async fn review(&self, token: &str) -> Result<Result<(), Refusal>, kube::Error> {
        let params = PostParams::default();
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: None };
        let review = Api::all(self.client.clone()).create(&params, &TokenReview { spec, ..Default::default() }).await?;
        let Some(user) = review.status.filter(|it| it.authenticated == Some(true)).and_then(|it| it.user) else {
            return Ok(Err(Refusal::Unauthenticated));
        };
        let name = user.username.clone().unwrap_or_default();
        let url = NonResourceAttributes { path: Some("/metrics".to_owned()), verb: Some("get".to_owned()) };
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(url),
            resource_attributes: None,
        };
        let question = SubjectAccessReview { spec, ..Default::default() };
        let review = Api::all(self.client.clone()).create(&params, &question).await?;
        Ok(if review.status.is_some_and(|it| it.allowed) { Ok(()) } else { Err(Refusal::Forbidden(name)) })
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

type TokenHash = [u8; 32];

/// When each token last passed. Refusals are not kept: they could crowd these out, and a new right works at once.
#[derive(Default)]
struct Admitted(HashMap<TokenHash, Instant>);

impl Admitted {
    fn holds(&self, token: &TokenHash, within: Duration, now: Instant) -> bool {
        self.0.get(token).is_some_and(|passed| now.duration_since(*passed) < within)
    }

    /// Takes note of a review, and says whether the token gets in.
    fn record(&mut self, token: TokenHash, outcome: Result<(), Refusal>, now: Instant) -> Result<(), Refusal> {
        self.0.retain(|_, passed| now.duration_since(*passed) < STALE);
        if outcome == Err(Refusal::Unreviewed) && self.0.contains_key(&token) {
            return Ok(());
        }
        self.0.remove(&token);
        if outcome.is_ok() && self.0.len() < MAX_REMEMBERED {
            self.0.insert(token, now);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_revoked_token_is_found_out_while_strangers_fill_the_queue() {
        let refusal = r#"{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "metadata": {}, "spec": {}, "status": {}}"#;
        let api_server: Router = Router::new().fallback(move || std::future::ready(refusal));
        let admitted = Admitted([(Sha256::digest("old").into(), Instant::now() - FRESH)].into());
        let scrapers = Scrapers {
            client: Client::new(api_server, "default"),
            admitted: admitted.into(),
            turn: Default::default(),
        };
        let _stranger = scrapers.turn.lock().await;
        let headers = HeaderMap::from_iter([(AUTHORIZATION, "Bearer old".parse().unwrap())]);
        assert_eq!(scrapers.admit(&headers).await, Err(Refusal::Unauthenticated));
    }

    #[test]
    fn a_token_outlasts_an_outage_for_a_while_but_never_a_refusal() {
        let (mut admitted, start, token) = (Admitted::default(), Instant::now(), [1; 32]);
        let outage = || Err(Refusal::Unreviewed);
        assert_eq!(admitted.record(token, outage(), start), outage());
        assert_eq!(admitted.record(token, Ok(()), start), Ok(()));
        assert!(admitted.holds(&token, FRESH, start + FRESH / 2) && !admitted.holds(&token, FRESH, start + FRESH));
        assert_eq!(admitted.record(token, outage(), start + STALE / 2), Ok(()));
        assert_eq!(admitted.record(token, outage(), start + STALE), outage());

        let now = start + STALE;
        assert_eq!(admitted.record(token, Ok(()), now), Ok(()));
        assert_eq!(admitted.record(token, Err(Refusal::Unauthenticated), now), Err(Refusal::Unauthenticated));
        assert_eq!(admitted.record(token, outage(), now), outage());
    }
}
