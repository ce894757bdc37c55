//! HTTP requests, and the rules that name some of them.

mod path;
mod request;
mod rule;
mod site;
mod url;

pub use path::{Fit, UrlPath};
pub use request::{Content, GitCall, HttpRequest, RefUpdate};
pub use rule::{Permit, PushRule, RequestRule};
pub use site::Site;
