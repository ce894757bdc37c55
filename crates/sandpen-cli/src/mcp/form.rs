//! The form in which the client puts a question to the person.

use rmcp::model::{
    CancelledNotificationParam, ClientResult, ElicitRequest, ElicitRequestParams, ElicitResult, RequestId,
    ServerRequest,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleServer};
use sandpen::Question;
use serde_json::json;

pub fn of(question: &Question) -> serde_json::Result<ElicitRequest> {
    let answer = json!({
        "type": "string",
        "title": "Allow",
        "enum": ["once", "sandbox", "always", "no"],
        "enumNames": ["Once", "For this sandbox", "Always in this workspace", "No"],
    });
    let schema = json!({ "type": "object", "properties": { "answer": answer }, "required": ["answer"] });
    let (message, requested_schema) = (question.to_string(), serde_json::from_value(schema)?);
    Ok(ElicitRequest::new(ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema }))
}

/// Dropping the future closes the form, whose answer would count for nothing.
pub async fn show(client: &Peer<RoleServer>, form: ElicitRequest) -> Option<ElicitResult> {
    let request = ServerRequest::ElicitRequest(form);
    let shown = client.send_cancellable_request(request, PeerRequestOptions::no_options()).await.ok()?;
    let mut open = Open { client, id: Some(shown.id.clone()) };
    let response = shown.await_response().await;
    open.id = None;
    if let Ok(ClientResult::ElicitResult(result)) = response { Some(result) } else { None }
}

struct Open<'a> {
    client: &'a Peer<RoleServer>,
    id: Option<RequestId>,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let client = self.client.clone();
            let closing = CancelledNotificationParam::new(Some(id), Some("its call was cancelled".into()));
            runtime.spawn(async move { client.notify_cancelled(closing).await });
        }
    }
}
