use std::process::ExitCode;

fn main() -> ExitCode {
    let outcome = match std::env::args_os().nth(1) {
        Some(word) if word == "draft" => vaultsudo_web::draft::serve_one(),
        _ => vaultsudo_web::run().map(drop),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("vaultsudo: {error:#}");
    ExitCode::FAILURE
}
