use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = vaultsudo_web::run();
    eprintln!("vaultsudo: {error:#}");
    ExitCode::FAILURE
}
