//! Answers an agent that renews a lent login. The request that goes out is the gateway's own, with nothing of the
//! agent's but its name, and the agent gets its stand-ins back.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, USER_AGENT};
use hyper::{Request, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sandpen_policy::profiles::Renewal;
use serde_json::{Value, json};

use super::Body;
use super::link::{Links, Origin};
use super::reply::Reply;
use super::send::is_fit_for_secrets;
use super::sender::body_of;
use crate::context::Context;
use crate::limits;
use crate::secret::{Login, Masks};
use crate::upload::fields;

const PATIENCE: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

/// What the agent has said.
struct Asked {
    fields: Value,
    is_json: bool,
    user_agent: Option<HeaderValue>,
}

pub(super) async fn renew(
    context: Arc<Context>,
    origin: Origin,
    logins: Vec<Arc<Login>>,
    request: Request<Body>,
) -> Result<Response<Body>, Reply> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, limits::HEAD_BYTES).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let json = serde_json::from_slice::<Value>(&body).ok();
    let (is_json, user_agent) = (json.is_some(), head.headers.get(USER_AGENT).cloned());
    let asked = Asked { fields: json.unwrap_or_else(|| fields(&body).collect()), is_json, user_agent };
    let destination = origin.destination.clone();
    let login = logins.into_iter().find(|login| asked.fields["refresh_token"] == login.lent.renewal_stand_in);
    let Some(login) = login.filter(|_| is_fit_for_secrets(&origin)) else {
        let rule = "the agent has your own login, so it can make no other in here; log in outside the sandbox";
        return Err(context.deny(&destination, rule.into(), None).into());
    };
    // Once the server has answered, the old refresh token is spent. So this goes on if the agent hangs up.
    let done = tokio::spawn(async move { carry_out(&context, &origin, &login, &asked).await }).await;
    let failed =
        |cause| Reply::new(StatusCode::BAD_GATEWAY, format!("can't renew the login at {destination}: {cause}"));
    let (status, answer) = done.map_err(io::Error::other).flatten().map_err(failed)?;
    let mut response = Response::new(body_of(answer));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    Ok(response)
}

async fn carry_out(
    context: &Arc<Context>,
    origin: &Origin,
    login: &Login,
    asked: &Asked,
) -> io::Result<(StatusCode, Vec<u8>)> {
    let lent = &login.lent;
    let renewal = lent.token.renewal.as_ref().ok_or(io::ErrorKind::Unsupported)?;
    let _turn = login.take_turn(renewal).await?;
    let _renewing = context.logins.renewing.lock().await;
    let file = login.read()?;
    let mut scope = asked.fields["scope"].clone();
    let life = match login.good_for(&file, renewal) {
        Some(life) => life,
        None => {
            let token = file.pointer(&lent.beside(&renewal.token)).and_then(Value::as_str);
            let token = token.filter(|token| !token.is_empty()).ok_or_else(|| login.gone())?;
            // No token is spent whose successor can't be stored.
            login.open()?;
            let (status, mut bytes) =
                tokio::time::timeout(PATIENCE, ask(context, origin, renewal, token, asked)).await??;
            if !status.is_success() {
                let mut masks = Masks::default();
                masks.add(token, "");
                masks.add(&in_form(token), "");
                masks.apply(&mut bytes);
                return Ok((status, bytes));
            }
            let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            scope = answer.get("scope").cloned().unwrap_or(scope);
            login.store(file, renewal, &answer)?
        }
    };
    let mut answer = json!({
        "access_token": lent.stand_in, "refresh_token": lent.renewal_stand_in,
        "expires_in": life.as_secs(), "token_type": "Bearer",
    });
    if scope.is_string() {
        answer["scope"] = scope;
    }
    Ok((StatusCode::OK, answer.to_string().into()))
}

/// It names no scope, by which a command could narrow or widen the user's login.
async fn ask(
    context: &Arc<Context>,
    origin: &Origin,
    renewal: &Renewal,
    token: &str,
    asked: &Asked,
) -> io::Result<(StatusCode, Vec<u8>)> {
    let client = ["client_id", "client_secret"].map(|name| Some((name, asked.fields[name].as_str()?)));
    let pairs =
        [("grant_type", "refresh_token"), ("refresh_token", token)].into_iter().chain(client.into_iter().flatten());
    let (kind, body) = if asked.is_json {
        (JSON, pairs.collect::<Value>().to_string())
    } else {
        let pairs = pairs.map(|(name, value)| format!("{name}={}", in_form(value)));
        ("application/x-www-form-urlencoded", pairs.collect::<Vec<_>>().join("&"))
    };
    let site = origin.destination.to_string();
    let request = Request::post(&renewal.path).header(HOST, site.trim_end_matches(":443")).header(CONTENT_TYPE, kind);
    let request = asked.user_agent.iter().fold(request, |request, name| request.header(USER_AGENT, name));
    let request = request.body(body_of(body)).map_err(io::Error::other)?;
    let mut link = Links::new(None).take(context, origin, false).await?;
    let (head, body) = link.sender.send(request).await.map_err(io::Error::other)?.into_parts();
    let body = Limited::new(body, limits::HEAD_BYTES).collect().await.map_err(io::Error::other)?;
    Ok((head.status, body.to_bytes().into()))
}

fn in_form(value: &str) -> String {
    utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
}
