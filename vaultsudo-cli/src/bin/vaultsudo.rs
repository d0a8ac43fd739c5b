fn main() -> std::process::ExitCode {
    vaultsudo_cli::commands::main()
}
