use axum::{
    Router,
    http::{HeaderValue, header::CONNECTION},
    middleware::map_response,
    response::Response,
};
use tombolo_runtime::process::Shutdown;

/// Once `signalled`, each response ends its connection.
///
/// The API server keeps its connections, whatever the Service's endpoints are. If we closed one unannounced, a review
/// could be on its way, and a POST is not retried. This moves the traffic away while there is still time.
pub fn shed_connections(app: Router, signalled: Shutdown) -> Router {
    app.layer(map_response(move |mut response: Response| {
        if signalled.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        std::future::ready(response)
    }))
}
