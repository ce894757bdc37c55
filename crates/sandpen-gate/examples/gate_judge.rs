//! Puts one flagged line to a real judge: `gate_judge openai|anthropic URL MODEL LINE`, with any key in `JUDGE_KEY`.

use sandpen_gate::{Api, Gate, JudgeSettings, Request, Settings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [api, url, model, line] = args.as_slice() else { return Err("usage: openai|anthropic URL MODEL LINE".into()) };
    let api = match api.as_str() {
        "openai" => Api::OpenAi,
        "anthropic" => Api::Anthropic,
        _ => return Err("the API is openai or anthropic".into()),
    };
    let mut judge = JudgeSettings::new(api, url, model);
    judge.key = std::env::var("JUDGE_KEY").ok();
    let mut settings = Settings::new("/home/me", "/home/me/src/app");
    settings.judge = Some(judge);
    println!("{}", serde_json::to_string(&Gate::new(settings)?.check(&Request::line(line)))?);
    Ok(())
}
