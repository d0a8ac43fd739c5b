fn main() -> std::process::ExitCode {
    vaultsudo_cli::run::main()
}
