//! Which function each tool is, and the shape of its failures. tools.json describes the tools to the model.

use rmcp::model::{CallToolResult, ContentBlock};
use sandpen::Answer;
use serde_json::{Value, json};

use super::call::Caller;
use super::commands::{self, Ran};
use super::current::Current;
use super::jobs::Jobs;
use super::using::Using;
use super::{access, files, history};

type Function<T> = fn(&Using, Value) -> anyhow::Result<T>;

/// By what it gives.
#[derive(Clone, Copy)]
pub enum Tool {
    Command(Function<Ran>),
    Request(Function<Value>),
    Object(Function<Value>),
    Content(Function<ContentBlock>),
}

pub fn named(name: &str) -> Option<Tool> {
    Some(match name {
        "run" => Tool::Command(commands::run),
        "start_job" => Tool::Command(commands::start_job),
        "job_output" => Tool::Command(commands::job_output),
        "stop_job" => Tool::Command(commands::stop_job),
        "list_jobs" => Tool::Object(commands::list_jobs),
        "read_file" => Tool::Content(files::read),
        "write_file" => Tool::Object(files::write),
        "edit_file" => Tool::Object(files::edit),
        "list_directory" => Tool::Content(files::list),
        "describe_policy" => Tool::Content(|using, _| Ok(ContentBlock::text(using.sandbox.describe()))),
        "request_access" => Tool::Request(access::request),
        "history" => Tool::Object(|using, _| history::steps(&using.sandbox)),
        "diff" => Tool::Object(|using, arguments| history::diff(&using.sandbox, arguments)),
        "undo" => Tool::Object(|using, arguments| history::undo(&using.sandbox, arguments)),
        _ => return None,
    })
}

/// A failure is a result too, and has the tool's usual shape, so that the model can act on it.
pub fn call(tool: Tool, (current, jobs): (&Current, &Jobs), arguments: Value, caller: &Caller) -> CallToolResult {
    let using = &Using { sandbox: current.get(), caller, jobs, current };
    match tool {
        Tool::Command(tool) => match tool(using, arguments).unwrap_or_else(|error| Ran::failed(&using.words(&error))) {
            ran if ran.is_failure => CallToolResult::structured_error(json!(ran)),
            ran => CallToolResult::structured(json!(ran)),
        },
        Tool::Request(tool) => match tool(using, arguments) {
            Ok(value) => CallToolResult::structured(value),
            Err(error) => CallToolResult::structured_error(access::answered(Answer::No, &using.words(&error))),
        },
        Tool::Object(tool) => match tool(using, arguments) {
            Ok(value) if value["undone"] == false => CallToolResult::structured_error(value),
            Ok(value) => CallToolResult::structured(value),
            Err(error) => using.failure(&error),
        },
        Tool::Content(tool) => match tool(using, arguments) {
            Ok(content) => CallToolResult::success(vec![content]),
            Err(error) => using.failure(&error),
        },
    }
}
