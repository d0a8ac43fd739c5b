fn main() {
    vaultsudo_cli::run::main()
}
